"""`allocbench compare` and `baseline` with the built programs, on rows that need no GPU."""

import json
from pathlib import Path

import pytest
from programs import NO_GPU, path_of

STEADY = "host/steady/manual_time"


@pytest.fixture(autouse=True)
def no_gpu(monkeypatch):
    """So that another user of the GPU cannot change a verdict."""
    for name, value in NO_GPU.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def against_itself(cli):
    def run(program, pattern, *flags):
        sides = [path_of(program)] * 2
        # The threshold is out of a busy machine's reach.
        quickly = ["--format=json", "--threshold=1000", "--runs=2", "--rounds=0"]
        return cli("compare", *sides, f"--filter={pattern}", *quickly, *flags)

    return run


@pytest.mark.parametrize("main", ["ours", "stock"])
def test_rows_take_turns_under_either_main(against_itself, monkeypatch, main):
    if main == "stock":
        monkeypatch.setenv("PROBE_STOCK_MAIN", "1")
    outcome = against_itself("probe_rows", "^host/(steady|fixed|owner)")
    assert (outcome.status, len(outcome.rows)) == (0, 4)
    for row in outcome.rows.values():
        assert row["evidence"] == "pairs"
        assert [pair["first"] for pair in row["pairs"]] == ["baseline", "contender"]
    assert outcome.rows[STEADY]["baseline_ns"] >= 50_000  # it waits for that long


def test_rows_that_fail_or_cannot_run_leave_the_others_in_step(against_itself):
    outcome = against_itself("probe_rows", "^(host/steady|bad/(prepare|operation)|absent/)")
    assert outcome.statuses == {
        STEADY: "ok",
        "bad/prepare/manual_time": "still failing",
        "bad/operation/manual_time": "still failing",
        "absent/row/manual_time": "left out",
    }
    assert outcome.rows[STEADY]["evidence"] == "pairs"


def test_flags_reach_both_sides_and_a_run_can_be_saved(against_itself):
    pattern = "^copy/pageable_to_pageable/memcpy/"
    outcome = against_itself("bench_alloc", pattern, "--sizes=8KiB", "--save=run.json")
    name = "copy/pageable_to_pageable/memcpy/8KiB/manual_time"
    assert {key: row["evidence"] for key, row in outcome.rows.items()} == {name: "pairs"}
    assert [row["name"] for row in json.loads(Path("run.json").read_text())["benchmarks"]] == [name]


def test_a_program_fails_against_a_baseline_that_it_cannot_match(cli):
    flags = "--benchmark_filter=^host/steady", "--benchmark_min_time=0.01"
    assert cli("baseline", path_of("probe_rows"), "-o", "base.json", "--runs=3", *flags).status == 0
    recorded = json.loads(Path("base.json").read_text())
    assert [row["allocbench_process"] for row in recorded["benchmarks"]] == [0, 1, 2]
    for row in recorded["benchmarks"]:
        row["real_time"] /= 1000
    Path("base.json").write_text(json.dumps(recorded))
    outcome = cli("compare", "base.json", path_of("probe_rows"), "--format=json", *flags)
    assert (outcome.status, outcome.statuses) == (1, {STEADY: "slower"})
