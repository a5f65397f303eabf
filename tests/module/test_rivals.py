"""Under pytest the strategies of a point take turns, are checked, and close the run as a table."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from allocbench.results.run import load_run

SUITE = """
import time, pytest
def logged(name, result):
    def call():
        with open("calls", "a") as file:
            file.write(name[0])
        time.sleep(2e-4)
        return result()
    return call
NAMES = ["a", "b", "wrong", "raises", "left_out", pytest.param("skipped", marks=pytest.mark.skip)]
@pytest.mark.parametrize("n", [1, 2])
@pytest.mark.parametrize("strategy", [*NAMES, "own_settings"])
def test_race(gpu_benchmark, strategy, n):
    ran = []
    results = dict.fromkeys(["a", "b", "skipped", "own_settings"], lambda: ran.append(1) or n)
    results |= {"wrong": lambda: -n, "raises": lambda: 1 / 0}
    strategies = {name: logged(name, result) for name, result in results.items()}
    note = "mine" * (strategy == "own_settings")
    gpu_benchmark(strategies | {"left_out": None}, reference=REFERENCE, note=note)
    assert ran
def test_no_parameter(gpu_benchmark):
    gpu_benchmark({"a": int})
def test_called_too_early(gpu_benchmark):
    gpu_benchmark(print())
REFERENCE = "a"
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*words, suite=SUITE):
        Path("test_m.py").write_text(suite)
        command = [sys.executable, "-m", "pytest", "--allocbench-without-gpu", *words]
        env = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
        return subprocess.run(command, env=env, capture_output=True, text=True, check=False)

    return run


def test_the_strategies_take_turns_and_each_test_keeps_its_own_fate(run):
    closing = run("--allocbench-out=out.json").stdout.partition("= allocbench =")[2]
    rows = load_run(Path("out.json")).rows
    at_two = {
        row.record.strategy: row for row in rows.values() if row.record.parameters == {"n": 2}
    }
    assert {name for name, row in at_two.items() if row.measured} == {"a", "b", "own_settings"}
    assert "is -2, not 2" in at_two["wrong"].error
    assert "ZeroDivisionError" in at_two["raises"].error
    assert at_two["left_out"].skipped
    assert ("mine" in at_two["own_settings"].notes, "mine" in at_two["b"].notes) == (True, False)
    assert "`strategy` must name one of a" in rows["test_m/test_no_parameter"].error
    assert "must be callable" in rows["test_m/test_called_too_early"].error
    calls = Path("calls").read_text()
    assert "s" not in calls
    assert calls.count("ab") + calls.count("ba") >= 8
    assert any({"n", "a", "b"} <= set(line.split()) for line in closing.splitlines())


def test_a_strategy_that_is_not_selected_does_not_run(run):
    assert run("--allocbench-filter=race.b-", suite=SUITE + "REFERENCE = None").returncode == 0
    assert set(Path("calls").read_text()) == {"b"}


def test_profiling_takes_one_sample_names_no_winner_and_writes_no_results(run):
    suite = """
import pytest
@pytest.mark.parametrize("strategy", "ab")
def test_a(gpu_benchmark, strategy):
    assert gpu_benchmark({"a": int, "b": int}).samples == 1
"""
    done = run("--allocbench-profile", suite=suite)
    assert (done.returncode, "fastest" in done.stdout) == (0, False)
    assert "no measurement" in run("--allocbench-profile", "--allocbench-out=a.json").stderr
