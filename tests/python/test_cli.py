"""Exit status 1 means a finding, so nothing else may cause it."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import allocbench
from allocbench.compare import command
from builders import entry, fake_program, write_run


def test_a_fault_of_our_own_cannot_tell(compare, monkeypatch):
    monkeypatch.setattr(command, "compare", lambda *_, **__: 1 / 0)
    outcome = compare([entry("a", 1)], [entry("a", 1)])
    assert outcome.status == 2
    assert "a fault in allocbench itself" in outcome.err
    assert "ZeroDivisionError" in outcome.err


@pytest.mark.parametrize(
    ("words", "status"),
    [
        ("baseline ./program -o out.json --runs=2 2>/dev/full", 0),
        ("compare run.json ./program 2>/dev/full", 0),
        ("compare run.json ./program 2>&-", 0),
        ("compare run.json absent.json 2>/dev/full", 2),
        ("compare run.json run.json >/dev/full", 2),
    ],
)
def test_a_stream_that_cannot_be_written_is_no_finding(tmp_path, monkeypatch, words, status):
    monkeypatch.chdir(tmp_path)
    write_run("run.json", [entry("a", 1)])
    fake_program("program", [entry("a", 1)])
    environment = os.environ | {"PYTHONPATH": str(Path(allocbench.__path__[0]).parent)}
    environment.pop("PYTHONUNBUFFERED", None)
    line = f'"{sys.executable}" -m allocbench {words}'
    done = subprocess.run(line, shell=True, env=environment, capture_output=True, check=False)
    assert done.returncode == status
    assert b"allocbench:" not in done.stdout


@pytest.mark.parametrize("words", [["report"], ["summary"], ["compare", "old.json"]])
def test_a_verdict_is_not_taken_for_a_run(cli, compare, words):
    compare([entry("a", 1)], [entry("a", 2)], "--json=verdict.json")
    outcome = cli(*words, "verdict.json")
    assert outcome.status == 2
    assert "verdict.json: is the verdict of allocbench compare (1 regression)" in outcome.err
