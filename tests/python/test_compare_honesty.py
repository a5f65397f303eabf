"""Inputs that can fool a comparison into passing a slowdown, or into failing equal code."""

import json
import math
from pathlib import Path
from types import SimpleNamespace

import pytest

from allocbench.compare.evidence import Evidence, estimate_changes
from allocbench.results.run import Result
from builders import DEVICE, TOTAL, document, entry, repeated, write_run

DATA = Path(__file__).with_name("data")
SAMPLED = {"noise": 0.003, "samples": 30}


def case(name):
    return [DATA / name / f"{side}.json" for side in ("baseline", "contender")]


def noted(name, time, *notes, **fields):
    facts = {"clock": "device", "cache": "hot", "notes": notes}
    return entry(name, time, allocbench=facts, **SAMPLED, **fields)


@pytest.mark.parametrize(
    ("name", "changes"),
    [("gpu_bound_total", [0.49, 0.47]), ("outlier_repetition", [0.3]), ("foreign_counters", [1])],
)
def test_recorded_slowdowns_fail(cli, name, changes):
    outcome = cli("compare", *case(name), "--format=json")
    assert (outcome.status, set(outcome.statuses.values())) == (1, {"slower"})
    assert [row["change"] for row in outcome.rows.values()] == pytest.approx(changes, abs=0.01)


@pytest.mark.parametrize(
    ("counters", "growth", "status"),
    [
        ({"host_ns": 4e3}, 1.6, "slower"),
        ({"host_ns": 4e3}, 1.1, "slower"),
        ({"host_ns": 2e6, "device_ns": 4.9e6}, 1.1, "slower"),
        ({"host_ns": 4.9e6, "device_ns": 1e6}, 1.1, "inconclusive"),
        ({"host_ns": 4.9e6, "device_ns": 4.9e6}, 1.1, "inconclusive"),
    ],
)
def test_the_total_clock_is_held_tightly_where_the_host_only_waits(
    compare, counters, growth, status
):
    sides = ([entry("a", 5e6 * k, label=TOTAL, **SAMPLED, **counters)] for k in (1, growth))
    assert compare(*sides).statuses == {"a": status}


@pytest.mark.parametrize("noise", [0.06, 0.2])
@pytest.mark.parametrize("clock", ["device", "graph"])
def test_a_noisy_row_of_the_gpus_still_fails(compare, clock, noise):
    facts = {"clock": clock, "cache": "hot", "notes": ["noisy"]}
    sides = ([entry("a", t, allocbench=facts, noise=noise, samples=30)] for t in (1e5, 1.6e5))
    assert compare(*sides).statuses == {"a": "slower"}


@pytest.mark.parametrize("growth", [1, 1.04, 1.25])
def test_no_regression_is_never_said_of_rows_that_are_not_guarded(compare, growth):
    steady = [entry(f"gpu{index}", 1e5, label=DEVICE, **SAMPLED) for index in range(47)]
    sides = [
        steady + [entry(f"host{index}", time, label=TOTAL, **SAMPLED) for index in range(516)]
        for time in (1000, 1000 * growth)
    ]
    outcome = compare(*sides, "--markdown=c.md")
    result = json.loads(outcome.out)
    assert (outcome.status, result["verdict"]) == (0, "inconclusive")
    assert compare(*sides, "--fail-inconclusive").status == 1
    assert (result["guarded"], result["compared"]) == (47, 563)
    assert outcome.rows["host0"]["detectable"] >= 0.7 - 1e-9
    for text in (Path("c.md").read_text(), compare(*sides, "--format=table").out):
        assert "No regression" not in text
        assert "a regression could hide in 516 rows" in text
        assert "Guarded: 47 of 563 rows" in text
    assert json.loads(compare(steady, steady).out)["verdict"] == "no regression"
    assert compare(steady, steady, "--fail-inconclusive").status == 0


@pytest.mark.parametrize(
    ("time", "flags", "status"),
    [
        (1250, [], 0),
        (1260, [], 2),
        (1600, [], 2),
        (1600, ["--force"], 2),
        (1600, ["--allow-inconclusive"], 0),
        (1600, ["--threshold=65"], 0),
    ],
)
def test_a_file_that_reads_much_slower_does_not_pass_unsettled(compare, time, flags, status):
    sides = ([entry("a", one, label=TOTAL, **SAMPLED)] for one in (1000, time))
    outcome = compare(*sides, *flags)
    assert outcome.status == status
    assert json.loads(outcome.out)["summary"].startswith("Cannot tell") == (status == 2)


def test_rows_with_uneven_turns_go_by_their_means_and_lend_no_spread_to_others():
    recorded = {  # on a GPU: each pair's change in the median and in the mean
        "slow every 2nd call": [(1.445, 0.886), (0.274, 0.818), (1.08, 0.812)],
        "slow every 4th call": [(1.203, 0.876), (1.231, 1.049), (1.222, 0.976)],
        "slow every 100th call": [(-0.002, 1.179), (0.002, 0.491), (0.004, 0.725)],
        "equal": [(-0.001, 0.0), (-0.001, -0.001)],
        "equal and periodic": [(0.001, 0.06), (0.0, 0.001)],
    }
    results, rows = [Result("a", 7e4, clock="total")], {}
    for name, pairs in recorded.items():
        logs = (map(math.log1p, pair) for pair in pairs)
        turns = [SimpleNamespace(change=a, mean_change=b, baseline=[7e4]) for a, b in logs]
        rows[name] = Evidence(results, results, turns)
    changes = estimate_changes(rows, 0.05)
    assert math.expm1(changes["slow every 2nd call"].size) == pytest.approx(0.84, abs=0.01)
    assert math.expm1(changes["slow every 100th call"].size) == pytest.approx(0.78, abs=0.01)
    assert changes["equal"].margin(0.01) < 0.05


def test_a_time_that_was_zero_does_not_pass_unsettled(compare):
    assert compare([entry("a", 0)], [entry("a", 1000)]).status == 2


def test_repetitions_whose_mean_has_grown_are_not_guarded_by_their_median(compare):
    usual = [100 + index / 10 for index in range(10)]
    row = compare(repeated("a", usual), repeated("a", [1200, *usual])).rows["a"]
    assert (row["guarded"], row["detectable"]) == (False, pytest.approx(1, abs=0.01))


def test_rows_of_one_name_are_not_paired_by_their_order_once_their_number_changes(compare):
    after = [entry("a", 100, family_index=0), entry("a", 300, family_index=1)]
    assert compare(after[:1], after).status == 2
    assert compare(after, after).status == 0


@pytest.mark.parametrize(("conv", "status"), [(100, "ok"), (300, "slower")])
def test_files_pair_tests_by_path_when_a_name_stops_being_unique(compare, conv, status):
    names = "attention/test_a.py/test_f[x/y.py/]", "conv/test_a.py/test_f[x/y.py/]"
    before = document([entry("test_a/test_f[x/y.py/]", 100)], python_tests=names[1])
    after = [entry(names[0], 400 - conv), entry(names[1], conv)]
    assert compare(before, after).statuses == {names[0]: "new", names[1]: status}


def test_one_time_against_one_time_guards_nothing(compare):
    outcome = compare([entry("a", 1000)], [entry("a", 1000)])
    assert (outcome.status, json.loads(outcome.out)["verdict"]) == (0, "inconclusive")
    assert (outcome.rows["a"]["status"], outcome.rows["a"]["detectable"]) == ("ok", None)


@pytest.mark.parametrize("fields", [{"label": TOTAL}, {"label": DEVICE, "host_ns": 4000}])
def test_a_row_fails_just_past_what_it_says_that_it_detects(compare, fields):
    def row(growth):
        sides = ([entry("a", 3000 * k, **SAMPLED, **fields)] for k in (1, growth))
        return compare(*sides).rows["a"]

    limit = 1 + row(1)["detectable"]
    assert [row(limit * k)["status"] for k in (0.99, 1.01)] == ["inconclusive", "slower"]


@pytest.mark.parametrize("outliers", [[480], [20], [480, 900]])
def test_outlying_repetitions_neither_hide_a_slowdown_nor_make_one(compare, outliers):
    usual = [100 + index / 10 for index in range(10)]
    disturbed, slower = repeated("a", outliers + usual), [1.3 * time for time in usual]
    assert compare(disturbed, repeated("a", slower)).statuses == {"a": "slower"}
    assert compare(repeated("a", usual), repeated("a", outliers + slower)).status == 1
    assert compare(repeated("a", usual), disturbed).statuses == {"a": "ok"}


def test_threads_across_versions_are_refused_and_never_given_a_change(cli):
    files = case("threads_across_versions")
    outcome = cli("compare", *files)
    assert outcome.status == 2
    assert "1.8.3 or earlier and from 1.9.5" in outcome.out
    forced = cli("compare", *files, "--force", "--format=json")
    row = forced.rows["op/iterations:5/manual_time/threads:4"]
    assert (row["status"], row["change"]) == ("inconclusive", None)
    assert cli("compare", *files, "--filter=threads:1$").status == 0


@pytest.mark.parametrize("name", ["a/real_time/threads:4", "a/manual_time/threads:4"])
@pytest.mark.parametrize(
    ("old", "new", "status"),
    [("v1.8.5", "v1.9.0", 2), ("v1.9.1", None, 2), (None, "v1.8.5", 1), ("v1.9.1", "1.9.1", 1)],
)
def test_threaded_rows_compare_on_one_side_of_version_1_9(compare, name, old, new, status):
    sides = (
        document([entry(name, time, threads=4)], **({"library_version": stated} if stated else {}))
        for time, stated in ((100, old), (300, new))
    )
    assert compare(*sides).status == status


def test_old_aggregates_are_one_row(cli):
    outcome = cli("compare", *case("old_aggregates"), "--format=json")
    assert (outcome.status, outcome.statuses) == (0, {"copy/20/manual_time": "ok"})


def test_another_projects_counters_do_not_guard_a_row(compare):
    rows = [entry("a", 1000, noise=0.0001, samples=1000, host_ns=1, cpu_probe_ns=5)]
    assert compare(rows, rows).rows["a"]["evidence"] == "threshold"


@pytest.mark.parametrize("order", [("fleet", "one.json"), ("one.json", "fleet"), ("fleet",) * 2])
def test_a_folder_of_many_hosts_is_not_one_machine(cli, order):
    Path("fleet").mkdir()
    for index in range(20):
        rows = [entry("a", 2000 if index == 7 else 1000, label=TOTAL)]
        write_run(f"fleet/{index}.json", document(rows, host_name=f"node{index}"))
    write_run("one.json", document([entry("a", 1000, label=TOTAL)], host_name="node0"))
    outcome = cli("compare", *order)
    assert (outcome.status, outcome.out) == (2, "")
    assert "the hosts differ" in outcome.err
    assert "allocbench fleet" in outcome.err


def test_containers_on_one_gpu_are_one_machine(cli):
    Path("runs").mkdir()
    for index in range(3):
        run = document([entry("a", 1000)], host_name=f"container{index}", gpu_uuid="GPU-1")
        write_run(f"runs/{index}.json", run)
    assert cli("compare", "runs", "runs").status == 0


@pytest.mark.parametrize(("cpus", "warnings"), [(16.0, 0), ("16", 0), (32, 1)])
def test_the_spelling_of_a_number_is_no_difference(compare, cpus, warnings):
    sides = (document([entry("a", 1)], num_cpus=number) for number in (16, cpus))
    assert len(json.loads(compare(*sides).out)["warnings"]) == warnings


@pytest.mark.parametrize("time", [1e5, 4e5])
@pytest.mark.parametrize(
    ("note", "cause"), [("shared GPU", "the GPU was shared"), ("instrumented: x", "a tool slowed")]
)
def test_a_disturbed_row_neither_passes_nor_fails(compare, time, note, cause):
    outcome = compare([noted("a", 1e5)], [noted("a", time, note)])
    result = json.loads(outcome.out)
    assert (outcome.status, result["verdict"]) == (2, "inconclusive")
    assert result["summary"].startswith(f"Cannot tell: {cause}")
    assert cause in outcome.rows["a"]["reason"]
    forced = compare([noted("a", 1e5)], [noted("a", time, note)], "--force")
    assert forced.status == int(time > 1e5)


def test_a_shared_gpu_excuses_neither_other_rows_nor_memory(compare):
    before = [noted("a", 1e5, peak_reserved_bytes=1), noted("b", 1e5)]
    after = [noted("a", 4e5, "shared GPU", peak_reserved_bytes=2), noted("b", 2e5)]
    outcome = compare(before, after)
    assert (outcome.status, outcome.statuses) == (1, {"a": "more memory", "b": "slower"})


@pytest.mark.parametrize(("median", "status"), [(1e5, 0), (2e5, 2)])
def test_pauses_in_a_baseline_do_not_hide_a_slower_call(compare, median, status):
    paused = noted("a", 2e5, median_ns=1e5)
    outcome = compare([paused], [noted("a", median, median_ns=median)])
    assert outcome.status == status
    assert ("its median rose by 100%" in outcome.rows["a"]["reason"]) == bool(status)
