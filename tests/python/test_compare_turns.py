"""Two executables in turns, with fake_paired.py standing in for both."""

import json
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import allocbench
from allocbench.compare import conversation, measurer
from builders import TOTAL, entry, fake_paired, fake_program


def events(kind=None):
    """Each is the program, its process, the kind, and what the kind needs."""
    log = Path("events.log")
    lines = log.read_text().split("\n")[:-1] if log.exists() else []
    return [event for event in map(json.loads, lines) if kind in (None, event[2])]


def survivors():
    return {event[1] for event in events() if Path(f"/proc/{event[1]}").exists()}


@pytest.fixture
def in_turns(cli, monkeypatch):
    monkeypatch.setattr(measurer, "_pairs_at_once", lambda *_: 1)  # whatever the machine

    def run(old, new, *flags):
        programs = fake_paired("old", **old), fake_paired("new", **new)
        return cli("compare", *programs, "--format=json", *flags)

    return run


@pytest.fixture
def three_pairs(in_turns, monkeypatch):
    monkeypatch.setattr(measurer, "_pairs_at_once", lambda *_: 3)


def test_the_events_do_not_dilute_a_change_in_a_cold_time(in_turns):
    old, new = ({"a": {"ns": ns, "counters": {"events_ns": 2500}}} for ns in (3800, 3930))
    row = in_turns(old, new).rows["a"]
    assert (row["status"], row["change"]) == ("slower", pytest.approx(0.1))


def test_a_planted_slowdown_fails_its_row_alone(in_turns):
    outcome = in_turns({"a": 1000, "b": 1000, "c": 1000}, {"a": 1000, "b": 1100, "c": 800})
    assert (outcome.status, outcome.statuses) == (1, {"a": "ok", "b": "slower", "c": "faster"})
    row = outcome.rows["b"]
    assert (row["evidence"], row["change"]) == ("pairs", pytest.approx(0.1))
    assert [pair["first"] for pair in row["pairs"]] == ["baseline", "contender", "baseline"]
    assert len(outcome.rows["a"]["pairs"]) == 2


def test_equal_programs_alternate_strictly_in_fresh_processes_and_are_guarded(in_turns):
    outcome = in_turns({"a": 1000}, {"a": 1000})
    assert (outcome.status, json.loads(outcome.out)["verdict"]) == (0, "no regression")
    turns = events("turn")
    assert len({turn[1] for turn in turns}) == 4
    for one, other in zip(turns[::2], turns[1::2], strict=True):
        assert {one[0], other[0]} == {"old", "new"}
        assert one[3:] == other[3:]  # the row, the operations, the warm-up and the CPU
    assert {event[3] for event in events("go")} == {"1"}


def test_a_slow_path_that_only_some_turns_take_is_caught(in_turns):
    row = in_turns({"a": 1000}, {"a": {"ns": 1000, "fault": "stalls"}}).rows["a"]
    assert row["status"] == "slower"
    assert "occasional long turns" in row["reason"]


@pytest.mark.parametrize(
    ("period", "row"),
    [
        (4, {"ns": 160e3}),
        (50, {"ns": 160e3}),
        (100, {"ns": 500e3}),
        (2, {"ns": 250e3, "one call a sample": True}),
    ],
)
def test_a_periodic_slow_path_is_caught_and_is_no_alarm_if_both_have_it(in_turns, period, row):
    random.seed(period)
    periodic = row | {"period": period}
    outcome = in_turns(
        {"a": row | {"period": 10**9}, "b": periodic}, {"a": periodic, "b": periodic}
    )
    assert outcome.statuses == {"a": "slower", "b": "ok"}


def test_one_pair_does_not_hide_long_turns(in_turns):
    stalls = ON_DEVICE | {"fault": "stalls"}
    outcome = in_turns({"a": ON_DEVICE}, {"a": stalls}, "--rounds=0")
    assert outcome.statuses == {"a": "slower"}


@pytest.mark.parametrize(("flags", "status"), [([], 2), (["--allow-inconclusive"], 0)])
def test_a_row_that_reads_slower_does_not_pass_unsettled(in_turns, flags, status):
    outcome = in_turns({"a": 1000}, {"a": 1080}, "--rounds=0", *flags)
    assert (outcome.status, outcome.statuses) == (status, {"a": "inconclusive"})


def test_rows_are_paired_by_name_when_the_sides_differ(in_turns):
    old = {"gone": 10, "a": 1000, "b": 2000, "c": 3000}
    new = {"b": 2000, "added": 20, "a": 1000, "c": 3600}
    outcome = in_turns(old, new)
    expected = {"gone": "missing", "added": "new", "a": "ok", "b": "ok", "c": "slower"}
    assert outcome.statuses == expected
    assert [outcome.rows[name]["change"] for name in "abc"] == pytest.approx([0, 0, 0.2])


@pytest.mark.parametrize("fault", ["fails", "fails in a turn"])
def test_a_row_that_fails_leaves_the_others_in_step(in_turns, fault):
    outcome = in_turns({"a": 1000, "b": 5000}, {"a": {"ns": 1000, "fault": fault}, "b": 5000})
    assert outcome.statuses == {"a": "failed" if fault == "fails" else "ok", "b": "ok"}
    assert (outcome.rows["b"]["evidence"], outcome.rows["b"]["change"]) == ("pairs", 0)


def test_a_row_that_fails_only_beside_the_other_process_is_measured_alone(in_turns):
    outcome = in_turns(
        {"big": 1000, "b": 9}, {"big": {"ns": 3000, "fault": "needs the whole GPU"}, "b": 9}
    )
    assert (outcome.statuses, outcome.rows["big"]["pairs"]) == ({"big": "slower", "b": "ok"}, [])
    assert "big failed beside the other process" in json.loads(outcome.out)["warnings"][0]
    assert {event[3] for event in events("alone")} == {"big"}


@pytest.mark.parametrize("counter", ["peak_reserved_bytes", "peak_bytes"])
def test_more_memory_fails(in_turns, counter):
    outcome = in_turns(*({"a": {"ns": 9, "counters": {counter: peak}}} for peak in (1e-9, 2)))
    assert (outcome.statuses, outcome.rows["a"][counter]) == ({"a": "more memory"}, [0, 2])


def test_a_peak_that_is_no_longer_given_leaves_the_row_unguarded(in_turns):
    outcome = in_turns({"a": {"ns": 9, "counters": {"peak_bytes": 1}}}, {"a": 9})
    assert "gives no peak memory for 1 row" in json.loads(outcome.out)["warnings"][0]
    assert (outcome.status, outcome.rows["a"]["guarded"]) == (0, False)


BLOCKS = {"ns": 1000, "notes": ["ungated: the call blocks the host"]}
ON_DEVICE = {"ns": 1000, "clock": "device"}


def test_a_row_that_starts_to_block_is_a_finding_and_hides_no_other(in_turns):
    outcome = in_turns({"a": ON_DEVICE, "b": 1000, "c": 9}, {"a": BLOCKS, "b": 1500, "c": 9})
    assert (outcome.status, outcome.statuses) == (1, {"a": "lost clock", "b": "slower", "c": "ok"})
    assert outcome.rows["a"]["reason"].endswith("total clock: ungated: the call blocks the host")
    assert outcome.rows["a"]["processes"] == [3, 3]


def test_a_row_that_stops_blocking_passes_but_is_not_guarded(in_turns):
    outcome = in_turns({"a": BLOCKS}, {"a": ON_DEVICE})
    assert (outcome.status, outcome.statuses) == (0, {"a": "fixed"})
    assert json.loads(outcome.out)["verdict"] == "inconclusive"


@pytest.mark.parametrize(("other", "status"), [(1000, 2), (1500, 1)])
def test_a_row_that_chooses_another_clock_cannot_be_compared(in_turns, other, status):
    outcome = in_turns({"a": ON_DEVICE, "b": 1000}, {"a": 1000, "b": other})
    assert (outcome.status, outcome.statuses["a"]) == (status, "inconclusive")
    assert "device clock, hot cache in the baseline" in outcome.rows["a"]["reason"]


def test_each_round_names_its_rows(in_turns):
    outcome = in_turns({"a": 1000, "b": 1000}, {"a": 1000, "b": 1100})
    assert "(round 2): a, b\n" in outcome.err
    assert "(round 3): b\n" in outcome.err


def test_pairs_that_start_together_run_one_at_a_time_and_know_their_partners(in_turns, three_pairs):
    outcome = in_turns({"a": 1000, "b": 1000}, {"a": 1000, "b": 1100})
    assert outcome.statuses == {"a": "ok", "b": "slower"}
    assert [event[3] for event in events("go")] == ["1", "1", "5", "5", "3", "3"]
    assert [len(outcome.rows[name]["pairs"]) for name in "ab"] == [2, 3]
    firsts = [pair["first"] for pair in outcome.rows["b"]["pairs"]]
    assert firsts == ["baseline", "contender", "baseline"]
    assert len({event[1] for event in events("started")}) == 8
    assert not survivors()


@pytest.mark.parametrize("fault", ["fails in a crowd", "crashes in a crowd"])
def test_what_fails_beside_waiting_pairs_is_run_without_them(in_turns, three_pairs, fault):
    outcome = in_turns({"a": 1000}, {"a": {"ns": 1100, "fault": fault}})
    assert (outcome.statuses, outcome.rows["a"]["evidence"]) == ({"a": "slower"}, "pairs")
    assert json.loads(outcome.out)["warnings"] == []
    assert not survivors()


def test_a_row_runs_alone_only_when_no_pair_is_waiting(in_turns, three_pairs):
    outcome = in_turns({"a": ON_DEVICE, "b": 1000}, {"a": BLOCKS, "b": 1100})
    assert outcome.statuses == {"a": "lost clock", "b": "slower"}
    assert {event[3] for event in events("go")} == {"1"}


def test_a_crash_in_a_later_round_leaves_the_verdict_so_far(in_turns):
    outcome = in_turns({"a": 1000}, {"a": {"ns": 1000, "fault": "crashes in round 2"}})
    result = json.loads(outcome.out)
    assert (outcome.status, result["verdict"], result["stopped"]) == (2, "inconclusive", True)
    assert result["summary"] == "Cannot tell: it was stopped after 1 round"
    assert "new was killed by signal 9" in outcome.err


def test_a_shared_gpu_is_the_verdict(in_turns):
    outcome = in_turns({"a": 1000}, {"a": {"ns": 4000, "notes": ["shared GPU"]}})
    assert (outcome.status, outcome.statuses) == (2, {"a": "inconclusive"})
    assert json.loads(outcome.out)["summary"] == "Cannot tell: the GPU was shared in 1 of 1 row"


@pytest.mark.parametrize(
    ("fault", "flags", "cause"),
    [
        ("crash", [], "new was killed by signal 9 (Killed) in b\n  its last words"),
        ("hang", [], "new hung: no answer for 1 s (--timeout sets the limit) in b"),
        ("hang", ["--timeout=2"], "new ran past --timeout=2 in b"),
        ("babble", [], "new said 'what?' out of turn in b"),
    ],
)
def test_a_side_that_breaks_down_ends_the_comparison(in_turns, monkeypatch, fault, flags, cause):
    if fault == "hang":
        monkeypatch.setattr(conversation, "TURN_SECONDS", 1)
    outcome = in_turns({"a": 9, "b": 9}, {"a": 9, "b": {"ns": 9, "fault": fault}}, *flags)
    assert (outcome.status, outcome.out) == (2, "")
    assert cause in outcome.err
    assert not survivors()


def test_whole_processes_alternate_if_one_side_takes_no_turns(cli):
    programs = fake_program("old", [entry("a", 1000, label=TOTAL)]), fake_paired("new", a=1200)
    outcome = cli("compare", *programs, "--format=json")
    assert (outcome.statuses, outcome.rows["a"]["evidence"]) == ({"a": "slower"}, "processes")
    assert not events("turn")


def test_the_filter_runs_and_save_work_in_turns(in_turns):
    outcome = in_turns(
        {"a": 9, "b": 9}, {"a": 9, "b": 99}, "--filter=a", "--runs=4", "--save=s.json"
    )
    assert (outcome.statuses, outcome.rows["a"]["processes"]) == ({"a": "ok"}, [4, 4])
    assert [row["name"] for row in json.loads(Path("s.json").read_text())["benchmarks"]] == ["a"]


def test_one_pair_of_processes_guards_no_host_row(in_turns):
    outcome = in_turns({"a": 1000}, {"a": 1000}, "--rounds=0")
    assert (outcome.status, json.loads(outcome.out)["verdict"]) == (0, "inconclusive")


def signalled(words, number):
    """Signals the command once a side hangs, and returns its standard output."""
    Path("tmp").mkdir()
    paths = {
        "TMPDIR": str(Path("tmp").absolute()),
        "PYTHONPATH": str(Path(allocbench.__path__[0]).parent),
    }
    with subprocess.Popen(
        [sys.executable, "-m", "allocbench", *words.split()],
        env=os.environ | paths,
        stdout=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),  # the tests may run under nohup
    ) as command:
        deadline = time.monotonic() + 30
        while not events("hanging") and time.monotonic() < deadline:
            time.sleep(0.02)
        assert survivors()
        command.send_signal(number)
        printed = command.communicate(timeout=20)[0]
    assert command.returncode == 128 + number
    assert not survivors()
    assert not list(Path("tmp").iterdir())
    return printed


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_leaves_the_verdict_so_far(tmp_path, monkeypatch, number):
    monkeypatch.chdir(tmp_path)
    fake_paired("old", a=1000, b=9)
    fake_paired("new", a={"ns": 3000, "fault": "hangs in round 2"}, b=9)
    printed = signalled("compare ./old ./new --json=so_far.json", number)
    assert b"1 regression so far: it was stopped after 1 round" in printed
    assert json.loads(Path("so_far.json").read_text())["rows"][0]["status"] == "slower"


@pytest.mark.parametrize(
    ("words", "number"),
    [
        ("compare ./old ./new", signal.SIGTERM),
        ("compare ./old ./new", signal.SIGHUP),
        ("compare ./plain ./new", signal.SIGTERM),
        ("baseline ./new -o out.json", signal.SIGTERM),
    ],
)
def test_a_signal_leaves_no_child_and_no_temporary_folder(tmp_path, monkeypatch, words, number):
    monkeypatch.chdir(tmp_path)
    fake_paired("old", a=9)
    fake_program("plain", [entry("a", 9)])
    fake_paired("new", a={"ns": 9, "fault": "hang"})
    assert signalled(words, number) == b""
    assert not Path("out.json").exists()
