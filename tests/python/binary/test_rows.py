"""How rows behave under Google Benchmark's calibration, repetitions and failures."""

import json
import time

import pytest
from programs import NO_GPU, measure

from allocbench.results.run import run_from

MAINS = pytest.mark.parametrize("env", [{}, {"PROBE_STOCK_MAIN": "1"}], ids=["ours", "stock"])


@MAINS
def test_the_time_is_for_one_operation_even_after_a_slow_first_call(env):
    rows = measure("probe_rows", "^host/(steady|slow_start)", env=env).rows
    assert len(rows) == 2
    for row in rows.values():
        assert 50e3 <= row["real_time"] < 2e6
        assert row["iterations"] > 1
        assert row["cpu_probe_ns"] > 1000  # the compiler kept the loop


@pytest.mark.parametrize("name", ["host/slow_setup", "host/nothing"])
def test_tiny_times_do_not_run_for_ever(name):
    start = time.monotonic()
    row = measure("probe_rows", f"^{name}", "--benchmark_min_time=0.05", env=NO_GPU).rows[name]
    # Run as Google Benchmark asks, the first would take a quarter of an hour.
    assert time.monotonic() - start < 20
    assert 0 < row["real_time"] < 1e6


def test_small_pageable_blocks_are_recycled_in_a_new_process_and_say_so():
    rows = measure("bench_alloc", "^alloc/first_touch/(pageable|shared)/", env=NO_GPU).rows
    recycled = [name for name, row in rows.items() if "pages recycled" in row["label"]]
    assert (len(rows), recycled) == (4, ["alloc/first_touch/pageable/4MiB"])


def test_a_fixed_count_is_run_in_full():
    assert measure("probe_rows", "^host/fixed").rows["host/fixed/iterations:50"]["samples"] == 50


def test_a_rows_objects_are_made_once_and_gone_before_the_next_row():
    rows = measure("probe_rows", "^host/owner", "--benchmark_repetitions=3").rows
    counts = [
        (rows[name]["alive"], rows[name]["made"]) for name in ("host/owner_a", "host/owner_b")
    ]
    assert counts == [(1, 1), (1, 2)]


def test_interleaved_repetitions_are_separate_measurements():
    flags = "--benchmark_repetitions=3", "--benchmark_enable_random_interleaving=true"
    entries = measure("probe_rows", "^host/(steady|owner_a)", *flags).document["benchmarks"]
    assert len({entry["real_time"] for entry in entries if entry["run_type"] == "iteration"}) == 6


@MAINS
@pytest.mark.parametrize("repetitions", [1, 4])
def test_a_failure_stays_in_its_row(env, repetitions):
    flag = f"--benchmark_repetitions={repetitions}"
    result = measure("probe_rows", "^bad/|^host/steady", flag, env=env)
    assert result.status == (0 if env else 1)
    expected = {
        "bad/prepare": 'a "quoted",   cause',
        "bad/operation": "in the operation",
        "bad/threads/threads:2": "a row runs on one benchmark thread",
    }
    if repetitions > 1:
        expected["bad/only_once/iterations:20"] = "in the second repetition"
    assert result.errors == expected
    assert result.rows["host/steady"]["real_time"] > 0


@pytest.mark.parametrize(
    "flags",
    [[], ["--benchmark_repetitions=2", "--benchmark_enable_random_interleaving=true"]],
    ids=["in order", "interleaved"],
)
def test_an_exception_from_any_benchmark_fails_its_row_and_keeps_the_rest(tmp_path, flags):
    saved = tmp_path / "saved.json"
    result = measure("probe_rows", "^throws/|^host/steady", f"--benchmark_out={saved}", *flags)
    function = r"throws/f<(a|b)*>[0].{+?^$\}"
    assert result.status == 1
    assert result.errors == {
        f"{function}/2": "too long",
        f"{function}/4": "an exception that is not a std::exception",
        "throws/fixture/7": "in SetUp",
    }
    for name in (f"{function}/1", f"{function}/3", f"{function}/6", "host/steady"):
        assert result.rows[name]["real_time"] > 0
    assert "left out 1 row: it needs a dragon" in result.err
    entries = json.loads(saved.read_text())["benchmarks"]
    assert entries == result.document["benchmarks"]
    places = {(entry["family_index"], entry["per_family_instance_index"]) for entry in entries}
    assert len(places) == len({entry["run_name"] for entry in entries}) == 7


def test_a_row_that_cannot_run_is_left_out_and_is_no_failure():
    result = measure("probe_rows", "^absent|^host/steady|CudaFixture/spin", env=NO_GPU)
    assert (result.status, list(result.rows)) == (0, ["host/steady"])
    assert "left out 1 row: it needs a unicorn" in result.err
    assert "left out 2 rows: there is no usable GPU" in result.err


@MAINS
def test_arguments_reach_the_function(env):
    result = measure("probe_rows", "^host/arguments|^wrong/argument", env=env)
    assert [result.rows[f"host/arguments/{pair}"]["product"] for pair in ("2/3", "4/5")] == [6, 20]
    assert "a row with 0 arguments" in result.errors["wrong/argument"]


@pytest.mark.parametrize("only_aggregates", ["true", "false"])
def test_every_entry_carries_its_facts_as_data(only_aggregates):
    flags = "--benchmark_repetitions=2", f"--benchmark_report_aggregates_only={only_aggregates}"
    document = measure("probe_rows", "^host/arguments/2", *flags).document
    assert document["context"]["allocbench_format"] == "2"
    assert len(document["benchmarks"]) >= 4
    for entry in document["benchmarks"]:
        facts = entry["allocbench"]
        assert (facts["clock"], facts["cache"]) == ("host", "hot")
        assert facts["notes"][-1] == 'a "quoted" \\ note'
        assert not [key for key in entry if key.startswith("allocbench_")]


def test_every_row_states_its_record_even_if_it_fails():
    entries = measure("probe_rows", "^gemm/").document["benchmarks"]
    keys = "group", "strategy", "role", "parameters"
    stated = '["gemm/square", "a \\"limit\\"", "limit", {"type": "half", "scale": 2.0, "n": %d}]'
    assert [json.dumps([entry["allocbench"][key] for key in keys]) for entry in entries] == [
        '["gemm/square", "naive", "candidate", {"m": 128, "n": 256}]',
        '["gemm/square", "tiled", "candidate", {"m": 128, "n": 256}]',
        stated % 8,
        stated % 0,
    ]


@MAINS
def test_the_role_and_a_counter_of_zero_survive_either_main(env):
    document = measure(
        "probe_rows", "^gemm/stated/n:8", "--benchmark_repetitions=2", env=env
    ).document
    assert document["benchmarks"][0]["spilled_bytes"] == 0
    [row] = run_from(document, "run").rows.values()
    assert (row.record.role, row.record.parameters["n"]) == ("limit", 8)


@MAINS
def test_the_whole_payload_given_for_each_item_is_flagged(env):
    result = measure("probe_rows", "^rate/", env=env)
    flagged = [name for name, row in result.rows.items() if "impossible rate" in row["label"]]
    assert (len(result.rows), flagged) == (2, ["rate/bytes/4194304"])
    assert "do not trust 1 row noted 'impossible rate'" in result.err


def test_under_another_main_the_facts_are_a_counter():
    row = measure("probe_rows", "^host/steady", env={"PROBE_STOCK_MAIN": "1"}).rows["host/steady"]
    assert int(row["allocbench_facts"]) & 15 == 1
    assert row["label"].startswith("clock=host cache=hot")


def test_a_plain_function_is_left_out_where_there_is_no_gpu():
    result = measure("probe_rows", "^own/plain|^sized|^host/steady", env=NO_GPU)
    assert (result.status, list(result.rows)) == (0, ["host/steady"])
    assert "left out 5 rows: there is no usable GPU" in result.err
