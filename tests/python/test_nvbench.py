"""NVBench's JSON, and pytest-benchmark's. The times are made up."""

import json
from pathlib import Path

import pytest

from allocbench.results.run import load_run

SAMPLE = Path(__file__).with_name("data") / "nvbench.json"
COLD, HOT = (f"scale/T:F32/Elements:1024/Ratio:0.5/cache:{cache}" for cache in ("cold", "hot"))


@pytest.fixture
def changed(cli):
    """Compares the sample with itself after `change`, which gets its first state and the whole."""

    def run(change):
        document = json.loads(SAMPLE.read_text())
        change(document["benchmarks"][0]["states"][0], document)
        Path("new.json").write_text(json.dumps(document))
        return cli("compare", SAMPLE, "new.json", "--format=json")

    return run


def test_each_measurement_is_a_row_and_each_axis_a_parameter():
    run = load_run(SAMPLE)
    assert run.context["gpu_name"] == "Made-up GPU"
    assert {name: (round(row.time), row.clock) for name, row in run.rows.items()} == {
        COLD: (100_000, "device"),
        HOT: (80_000, "total"),
        "parse/cache:hot": (2_000, "host"),
    }
    cold = run.rows[COLD]
    assert cold.record.group == "scale"
    assert cold.record.parameters == {"T": "F32", "Elements": 1024, "Ratio": 0.5, "cache": "cold"}
    assert cold.counters == {"samples": 500, "noise": 0.004, "bytes_per_second": 8.192e7}


@pytest.mark.parametrize(
    ("tag", "seconds", "row"),
    [("nv/cold/time/gpu/mean", "0.00011", COLD), ("nv/batch/time/gpu/mean", "0.00016", HOT)],
)
def test_either_time_can_be_slower(changed, tag, seconds, row):
    def slow(state, _):
        next(one for one in state["summaries"] if one["tag"] == tag)["data"][0]["value"] = seconds

    outcome = changed(slow)
    assert outcome.status == 1
    assert [name for name, status in outcome.statuses.items() if status != "ok"] == [row]


@pytest.mark.parametrize(
    ("fields", "status", "verdict"),
    [
        ({}, 0, "ok"),
        ({"is_skipped": True, "skip_reason": "Unexpected error: out of memory"}, 1, "failed"),
        ({"is_skipped": True, "skip_reason": "too small", "summaries": None}, 1, "missing"),
        ({"summaries": None}, 1, "missing"),
    ],
)
def test_a_state_that_lost_its_time_does_not_pass(changed, fields, status, verdict):
    outcome = changed(lambda state, _: state.update(fields))
    assert outcome.status == status
    assert outcome.statuses[COLD] == outcome.statuses[HOT] == verdict


def test_several_gpus_are_an_axis(changed):
    changed(lambda state, all_: all_["benchmarks"][0]["states"].append(state | {"device": 1}))
    rows = load_run(Path("new.json")).rows.values()
    assert [row.record.parameters["device"] for row in rows] == [0, 0, 1, 1, 0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda _, whole: whole["devices"][0].update(name="Other"), "another GPU"),
        (lambda _, whole: whole["meta"]["version"]["json"].update(major=2), "of version 2"),
        (lambda _, whole: whole.pop("meta"), "it has no 'meta'"),
        (lambda state, _: state.update(summaries=[1]), "not NVBench's JSON as it writes it"),
    ],
)
def test_what_cannot_be_compared_is_refused(changed, change, message):
    outcome = changed(change)
    assert (outcome.status, message in outcome.err) == (2, True)


def test_a_second_run_in_the_file_is_refused(cli):
    Path("two.json").write_text(2 * SAMPLE.read_text())
    assert "more than one run" in cli("compare", SAMPLE, "two.json").err


def test_a_report_has_the_rows(cli):
    assert cli("report", SAMPLE, "-o", "report.html").status == 0
    assert "Elements" in Path("report.html").read_text()


def test_pytest_benchmarks_file_is_named(cli):
    tests = [{"name": "test_step", "stats": {"mean": 1}}]
    Path("run.json").write_text(json.dumps({"machine_info": {}, "benchmarks": tests}))
    outcome = cli("compare", "run.json", "run.json")
    assert (outcome.status, "run.json: pytest-benchmark's JSON" in outcome.err) == (2, True)
