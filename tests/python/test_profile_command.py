"""What `allocbench profile` refuses, and what it passes through."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from builders import ours, write_run
from test_profile_savings import uploads, write_folder

LEAVES_A_MARK = ("--", "touch", "ran")


@pytest.fixture(autouse=True)
def a_library(monkeypatch):
    """No program here starts CUDA, so any file will do."""
    monkeypatch.setenv("ALLOCBENCH_PROFILER", __file__)
    monkeypatch.delenv("CUDA_INJECTION64_PATH", raising=False)


def test_arguments_output_and_status_pass_through(cli):
    program = "import sys; print(sys.argv[1:3]); print('mine', file=sys.stderr); sys.exit(42)"
    outcome = cli("profile", "--", sys.executable, "-c", program, "--json", "--", "é" * 300)
    assert (outcome.status, outcome.out) == (42, "['--json', '--']\n")
    mine, ours_ = outcome.err.splitlines()
    assert mine == "mine"
    assert "did not use CUDA" in ours_


def test_the_program_does_not_inherit_pythons_signal_settings(cli):
    assert cli("profile", "--", "sh", "-c", "kill -PIPE $$").status == 141
    assert cli("profile", "--", "sh", "-c", "kill -TERM $$").status == 143


COUNTS_SIGNALS = """
import os, signal, sys
number = int(sys.argv[1])
if sys.argv[2] == "apart":
    os.setpgid(0, 0)
signal.pthread_sigmask(signal.SIG_BLOCK, [number, signal.SIGALRM])
print(flush=True)
seen = 0
while (got := signal.sigwait([number, signal.SIGALRM])) == number:
    seen += 1
    print(flush=True)
sys.exit(40 + seen)
"""


@pytest.mark.parametrize(
    ("number", "send", "group"),
    [
        (signal.SIGTERM, os.killpg, "shared"),
        (signal.SIGINT, os.killpg, "shared"),
        (signal.SIGTERM, os.killpg, "apart"),
        (signal.SIGUSR1, os.kill, "shared"),
        (signal.SIGUSR2, os.killpg, "shared"),
    ],
)
def test_a_signal_reaches_the_program_once(number, send, group):
    program = [sys.executable, "-c", COUNTS_SIGNALS, str(int(number)), group]
    with subprocess.Popen(
        [sys.executable, "-m", "allocbench", "profile", "--", *program],
        cwd=Path(__file__).parents[2] / "lib/python",
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ) as wrapper:
        wrapper.stdout.readline()
        send(wrapper.pid, number)
        wrapper.stdout.readline()
        wrapper.send_signal(signal.SIGALRM)  # passed on after any second one of the other
        assert wrapper.wait(30) == 41


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ((), "give either a command"),
        (("--", "./missing"), "./missing: cannot run it"),
        (("--jsn=a", *LEAVES_A_MARK), "--jsn=a is not an option"),
        (("--load=.", *LEAVES_A_MARK), "give either a command"),
        (("--load=.",), "not a folder from allocbench profile --save"),
        (("--save=.", *LEAVES_A_MARK), "needs a new or empty folder"),
        (("--json=no/a.json", *LEAVES_A_MARK), "the folder no does not exist"),
        (("--json=a", "--html=a", *LEAVES_A_MARK), "named for two outputs"),
        (("--json=other.json", *LEAVES_A_MARK, "other.json"), "is also an input"),
        (("--baseline=other.json", *LEAVES_A_MARK), "has no copy or alloc rows"),
        (("--region=", *LEAVES_A_MARK), "--region needs a range's name"),
        (("--bench=./missing", *LEAVES_A_MARK), "cannot find ./missing"),
    ],
)
def test_bad_arguments_are_refused_before_the_program_runs(cli, words, cause):
    write_run("other.json", [ours("fill/zero/memset/4KiB", 1000)])
    outcome = cli("profile", *words)
    assert outcome.status == 2
    assert cause in outcome.err
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("variable", "cause"),
    [("CUDA_INJECTION64_PATH", "another profiler"), ("ALLOCBENCH_PROFILER", "install CUPTI")],
)
def test_nothing_runs_under_another_profiler_or_without_ours(cli, monkeypatch, variable, cause):
    monkeypatch.setenv(variable, "/no/such.so")
    outcome = cli("profile", *LEAVES_A_MARK)
    (line,) = outcome.err.splitlines()
    assert (outcome.status, cause in line, Path("ran").exists()) == (2, True, False)


@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        ("0.calls", lambda data: data[:8] + b"\2" + data[9:], "has log format 2"),
        ("0.calls", lambda data: data[:-1], "cut short: it should hold 200 calls"),
        ("0.calls", lambda data: b"text" + data, "not a log of allocbench profile"),
        ("0.sites", lambda data: data.split(b"\n")[0], "lacks site 1"),
        ("0.sites", lambda data: data.replace(b"wait", b"rest"), "line 2 is damaged"),
        ("run.json", lambda data: data.replace(b'log": 1', b'log": 2'), "has log format 2"),
        ("run.json", lambda data: data.replace(b"{}", b"[]"), "run.json: damaged"),
    ],
)
def test_a_damaged_or_newer_log_is_refused(cli, name, damage, cause):
    write_folder(uploads())
    path = Path("kept", name)
    path.write_bytes(damage(path.read_bytes()))
    outcome = cli("profile", "--load=kept", "--baseline=rows.json")
    assert outcome.status == 2
    assert cause in outcome.err


@pytest.mark.parametrize("name", ["1.calls", "1.ranges"])
def test_a_fifo_among_the_logs_is_refused(cli, name):
    write_folder(uploads(), region="step")
    os.mkfifo(f"kept/{name}")
    outcome = cli("profile", "--load=kept", "--baseline=rows.json")
    assert (outcome.status, f"{name}: not a regular file" in outcome.err) == (2, True)


def test_a_region_must_have_been_recorded(cli):
    write_folder(uploads())
    outcome = cli("profile", "--load=kept", "--region=step")
    assert (outcome.status, "was not recorded with that --region" in outcome.err) == (2, True)
