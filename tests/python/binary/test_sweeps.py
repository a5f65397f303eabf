"""C++ sweeps in a whole program, under our main and under Google Benchmark's."""

import json
import os
import statistics
import subprocess
import sys

import pytest
from programs import NO_GPU, has_gpu, measure, path_of, run

from allocbench.results.record import RowRecord
from allocbench.results.run import load_run

NO_ROOM = "out of turn: the strategies' buffers do not fit together"


@pytest.fixture(params=["ours", "stock"])
def main(request, monkeypatch):
    if request.param == "stock":
        monkeypatch.setenv("PROBE_STOCK_MAIN", "1")
    return request.param


def sweep(pattern, *flags):
    return measure("sweep_rows", pattern, *flags, env=NO_GPU)


def listed(pattern, *flags):
    result = run("sweep_rows", "--benchmark_list_tests", f"--benchmark_filter={pattern}", *flags)
    assert result.status == 0, result.err
    return [name.removesuffix("/manual_time") for name in result.out.split()]


def test_each_point_of_each_strategy_is_a_row_and_a_points_rows_are_together(main):
    assert listed("^grid/") == [
        f"grid/{strategy}/dtype:{dtype}/n:{n}"
        for dtype in ("float32", "int64")
        for n in (256, 1024)
        for strategy in ("naive", "tiled", "floor")
    ]


def test_a_row_gets_its_point_and_has_its_record(main, tmp_path):
    sweep("^(grid|kinds)/", f"--benchmark_out={tmp_path / 'run.json'}")
    rows = {name[:-12]: row for name, row in load_run(tmp_path / "run.json").rows.items()}
    for row in rows.values():
        if row.record.group == "grid":
            point = row.record.parameters
            assert row.counters["n"] == point["n"]
            assert row.counters["width"] == {"float32": 4, "int64": 8}[point["dtype"]]
    assert rows["grid/floor/dtype:int64/n:256"].record == RowRecord(
        "grid", "floor", "limit", {"dtype": "int64", "n": 256}
    )
    mode = "a/b" if main == "ours" else "a_b"
    assert rows["kinds/all/128/load:0.5/mode:a_b/cache:cold"].record == RowRecord(
        "kinds/all", "128", "candidate", {"load": 0.5, "mode": mode, "cache": "cold"}
    )


def test_a_condition_leaves_points_out_and_judges_new_values():
    def loads(*flags):
        return [name.split("/")[3] for name in listed("^kinds/.*plain/cache:hot", *flags)]

    assert loads() == ["load:0.5"]
    assert loads("--axis", "load=0,0.25,2") == ["load:0", "load:0.25"]


@pytest.mark.parametrize(
    ("flags", "points"),
    [
        (["--axis", "n=7, -1,7", "--axis=dtype=float"], ["float32/n:7", "float32/n:-1"]),
        (["--axis", "n=1,2", "--axis", "n=3"], ["float32/n:3", "int64/n:3"]),
        (["--axis=n=1,2,3", "--axis=dtype=int64"], ["int64/n:1", "int64/n:2", "int64/n:3"]),
    ],
)
def test_an_axis_is_replaced_or_narrowed(flags, points):
    rows = sweep("^grid/", *flags, "--axis=strategy=tiled").rows
    assert list(rows) == [f"grid/tiled/dtype:{point}" for point in points]
    for name, row in rows.items():
        assert (row["n"], row["width"]) == (int(name.split(":")[-1]), 8 if "int" in name else 4)


def test_an_axis_flag_leaves_the_sweeps_without_that_axis_alone():
    assert listed("^race/", "--axis=n=1", "--axis=cache=cold") == listed("^race/")


@pytest.mark.parametrize(
    ("value", "words"),
    [
        ("m=1", ["no axis 'm'", "dtype, n, strategy, point"]),
        ("n=1,1.5", ["'n' cannot be '1.5'", "256, 1024, or any integer"]),
        ("n=99999999999999999999", ["any integer"]),
        ("n=1,,2", ["cannot be ''"]),
        ("load=nan", ["0.5, 1, or any number"]),
        ("dtype=double", ["float32, int64"]),
        ("mode=fancy", ["a_b, plain"]),
        ("strategy=best", ["naive, tiled, floor; a, b, c"]),
        ("n", ["NAME=VALUES"]),
        ("n=", ["NAME=VALUES"]),
    ],
)
def test_a_bad_axis_is_refused_with_what_exists(value, words):
    result = run("sweep_rows", "--axis", value)
    assert (result.status, result.out) == (2, "")
    assert all(word in result.err for word in ["--axis: ", *words]), result.err


def test_a_points_strategies_take_turns_and_its_buffers_go_before_the_next(main):
    rows = sweep("^race/").rows
    assert [(row["alive"], row["made"]) for row in rows.values()] == [(3, 3)] * 3 + [(3, 6)] * 3
    assert all(row["turns"] > 3 for row in rows.values())


@pytest.mark.parametrize("pattern", ["^race/[bc]/point:1", "-^([^r]|race/a|.*:2)"])
def test_a_strategy_that_is_not_selected_is_not_prepared(main, pattern):
    assert [row["made"] for row in sweep(pattern).rows.values()] == [2, 2]


@pytest.mark.parametrize("interleaved", [False, True])
def test_each_repetition_is_a_race_of_its_own(main, interleaved):
    flags = "--benchmark_repetitions=3", f"--benchmark_enable_random_interleaving={interleaved}"
    entries = sweep("^race/", *flags).document["benchmarks"]
    entries = [entry for entry in entries if entry["run_type"] == "iteration"]
    assert len({(entry["name"], entry["made"], entry["calls"]) for entry in entries}) == 18
    assert all(entry["alive"] == 3 and entry["turns"] > 3 for entry in entries)


def test_strategies_that_do_not_fit_together_run_one_after_another_and_say_so():
    result = sweep("^crowded/")
    assert (result.status, len(result.rows)) == (0, 12)
    for name, row in result.rows.items():
        fits = name.endswith("room:3/scratch:0")
        assert (row["alive"], NO_ROOM in row["allocbench"]["notes"]) == (3 if fits else 1, not fits)


def test_a_sweep_may_ask_for_one_strategy_at_a_time():
    for row in sweep("^apart/").rows.values():
        assert row["alive"] == 1
        assert "out of turn: the sweep runs one strategy at a time" in row["allocbench"]["notes"]


def test_a_strategy_that_fails_spoils_only_its_row():
    result = sweep("^fails/", "--benchmark_repetitions=2")
    steps = "prepare", "operation", "verify", "repetition", "the_end"
    assert result.errors == {
        **{f"fails/bad/in:{step}": f"failed in {step}" for step in steps},
        "fails/bad/in:0": "the strategy did not call measure()",
        "fails/bad/in:2": "call measure() once: a row has one operation",
    }
    assert len([name for name in result.rows if name.endswith("_mean")]) == 16
    assert result.status == 1
    assert "left out 1 row: it needs a unicorn" in result.err


def test_compare_py_pairs_two_strategies(tmp_path):
    if not (script := os.environ.get("ALLOCBENCH_COMPARE_PY")):
        pytest.skip("ALLOCBENCH_COMPARE_PY does not name compare.py")
    sweep("^grid/", f"--benchmark_out={tmp_path / 'run.json'}")
    words = [sys.executable, script, "filters", tmp_path / "run.json", "naive", "tiled"]
    printed = subprocess.run(words, capture_output=True, text=True, check=True).stdout
    assert printed.count("grid/[naive vs. tiled]/dtype:") == 4


def test_two_programs_are_compared_in_turns(cli, main, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    flags = ["--format=json", "--threshold=1000", "--runs=2", "--rounds=0"]
    flags += ["--filter=^(race/[ab]|fails/.*prepare)", *(["--axis=point=7"] * (main == "ours"))]
    outcome = cli("compare", *[path_of("sweep_rows")] * 2, *flags)
    assert (outcome.status, len(outcome.rows)) == (0, 5 if main == "ours" else 7)
    assert outcome.statuses.pop("fails/bad/in:prepare/manual_time") == "still failing"
    assert (
        sum(row.get("evidence") == "pairs" for row in outcome.rows.values())
        == len(outcome.rows) - 1
    )


def test_a_profile_calls_each_row_alone_and_once_after_its_warm_up():
    result = sweep("^race/", "--profile", "--benchmark_repetitions=2")
    assert "a tool was slowing" not in result.err
    entries = [entry for entry in result.document["benchmarks"] if entry["run_type"] == "iteration"]
    assert {(entry["alive"], entry["samples"]) for entry in entries} == {(1, 1)}
    assert len({entry["calls"] for entry in entries}) == 1
    assert entries[0]["calls"] < 10


@pytest.mark.parametrize(("program", "rows"), [("sweep_rows", "^race/"), ("probe_rows", "/steady")])
def test_samples_are_those_of_each_repetition(program, rows):
    flags = "--samples", "--benchmark_repetitions=2"
    for entry in measure(program, rows, *flags, env=NO_GPU).document["benchmarks"]:
        assert "allocbench_samples" not in entry
        if entry["run_type"] == "aggregate":
            assert "samples_ns" not in entry["allocbench"]
            continue
        samples = entry["allocbench"]["samples_ns"]
        assert len(samples) == entry["samples"]
        assert statistics.fmean(samples) == pytest.approx(entry["real_time"])
    assert "samples_ns" not in json.dumps(measure(program, rows, env=NO_GPU).document)


@pytest.mark.parametrize(
    ("flag", "cause"), [("--samples", "only JSON"), ("--profile=no", "takes no value")]
)
def test_a_flag_that_would_mislead_is_refused(flag, cause):
    result = run("sweep_rows", flag)
    assert (result.status, cause in result.err) == (2, True)


def test_help_has_the_programs_sweeps_and_only_its_flags():
    text = run("sweep_rows", "--help").out
    assert text.startswith("Usage: sweep_rows ")
    assert "  grid\n    dtype     float32, int64\n    n         256, 1024, or any integer\n" in text
    assert all(flag in text for flag in ("--axis ", "--profile", "--benchmark_filter"))
    assert not any(word in text for word in ("--sizes", "--dtype", "--trace", "--layout", "^copy"))
    assert "--axis" not in run("bench_alloc", "--help").out


def test_the_version_is_that_of_the_results():
    context = sweep("^apart/a").document["context"]
    wanted = f"allocbench {context['allocbench_version']}, CUDA {context['cuda_runtime']}\n"
    assert run("sweep_rows", "--version").out == wanted


def test_on_a_gpu_the_cache_and_the_memory_are_real():
    if not has_gpu():
        pytest.skip("needs a GPU")
    result = measure("sweep_rows", "^gpu/")
    assert (result.status, len(result.rows)) == (0, 8)
    for name, row in result.rows.items():
        assert (NO_ROOM in row["allocbench"]["notes"]) == name.endswith("share:0.6")
        assert row["allocbench"]["cache"] == ("cold" if name.endswith("cold") else "hot")
