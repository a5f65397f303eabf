"""The released baseline and trace open whole."""

import json

import pytest
from released import BASELINE, ENTRIES, TRACE, measure, run

PEAK_LIVE_BYTES = 7_160_942_224


@pytest.fixture
def baseline(tmp_path):
    (tmp_path / "h100.json").write_bytes(BASELINE)
    return tmp_path / "h100.json"


@pytest.fixture
def trace(tmp_path):
    (tmp_path / "released.csv").write_bytes(TRACE)
    return tmp_path / "released.csv"


def test_every_row_of_the_baseline_is_compared_and_a_slow_one_fails(baseline, tmp_path):
    planted = "fill/value/kernel/1GiB/manual_time"
    document = json.loads(BASELINE)
    for entry in document["benchmarks"]:
        if entry["name"] == planted:
            entry["real_time"] *= 1.5
            entry["device_ns"] *= 1.5
    slower = tmp_path / "slower.json"
    slower.write_text(json.dumps(document))

    output = run("allocbench", "compare", baseline, slower, "--format=json", status=1)
    rows = json.loads(output)["rows"]
    assert len(rows) == 563
    times = {entry["name"]: entry["real_time"] for entry in ENTRIES}
    assert {row["name"]: row["baseline_ns"] for row in rows} == pytest.approx(times)
    assert {row["name"]: row["status"] for row in rows if row["status"] != "ok"} == {
        planted: "slower"
    }


def test_the_baseline_passes_against_itself(baseline):
    output = run("allocbench", "compare", baseline, baseline, "--format=json")
    assert json.loads(output)["counts"] == {"ok": 563}


def test_the_baseline_is_reported(baseline, tmp_path):
    run("allocbench", "report", baseline, "-o", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "NVIDIA H100 80GB HBM3" in page
    assert not {
        part for entry in ENTRIES for part in entry["name"].split("/")[:3] if part not in page
    }


def test_the_trace_replays_from_a_file_as_it_does_built_in(trace):
    entries = measure("^replay/.*/pool_offline/", f"--trace={trace}")["benchmarks"]
    assert {entry["name"]: entry["peak_live_bytes"] for entry in entries} == {
        f"replay/{stem}/pool_offline/all/manual_time": PEAK_LIVE_BYTES
        for stem in ("released", "resnet50_train")
    }


def test_the_trace_is_ranked(trace):
    assert "pool_offline" in run("allocbench", "replay", trace)
