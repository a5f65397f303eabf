"""The released results, baselines, saved checks and traces open whole."""

import gzip
import json
import re
import statistics
from collections import defaultdict

import pytest
from released import command, for_each, measure, pinned, read_json, run, write_json

PEAK_LIVE_BYTES = 7_160_942_224


def unpacked(path, folder):
    """The file as the release wrote it."""
    (folder / path.stem).write_bytes(gzip.decompress(path.read_bytes()))
    return folder / path.stem


def by_row(path):
    rows = defaultdict(list)
    for entry in read_json(path)["benchmarks"]:
        if entry["run_type"] == "iteration":
            rows[entry["name"]].append(entry)
    return rows


def compared_with_one_row_slower(path, planted, factor, folder):
    """The rows of a comparison, in which that row alone must fail."""
    document = read_json(path)
    for entry in document["benchmarks"]:
        if entry["name"] == planted:
            for key in entry.keys() & {"real_time", "host_ns", "device_ns"}:
                entry[key] *= factor
    files = unpacked(path, folder), write_json(folder / "slower.json", document)
    output = command("compare", *files, "--format=json", status=1)
    rows = {row["name"]: row for row in json.loads(output)["rows"]}
    assert {name: row["status"] for name, row in rows.items()} == {
        name: "slower" if name == planted else "ok" for name in by_row(path)
    }
    assert rows[planted]["change"] == pytest.approx(factor - 1)
    return rows


@for_each("result", "result.json.gz")
def test_every_row_of_a_result_is_compared(result, tmp_path):
    planted = "fill/value/kernel/1GiB/manual_time"
    rows = compared_with_one_row_slower(result, planted, 1.5, tmp_path)
    for name, [entry] in by_row(result).items():
        assert rows[name]["baseline_ns"] == pytest.approx(entry["real_time"]), name
        if "peak_reserved_bytes" in entry:
            assert rows[name]["peak_reserved_bytes"] == [entry["peak_reserved_bytes"]] * 2, name


@for_each("result", "result.json.gz")
def test_a_result_passes_against_itself(result):
    output = command("compare", result, result, "--format=json")
    assert json.loads(output)["counts"] == {"ok": len(by_row(result))}


@for_each("result", "result.json.gz")
def test_every_row_of_a_result_is_summarised(result):
    rows = by_row(result)
    text = command("summary", result, "--tables")
    assert f"NVIDIA H100 80GB HBM3: {len(rows)} rows measured" in text
    allocators = {name.split("/")[2] for name in rows if name.startswith(("alloc/", "replay/"))}
    assert allocators <= set(re.findall(r"\w+", text))


def test_the_results_are_reported_together(tmp_path):
    # Charts are slow to draw, so this takes one case of each result.
    files, strategies = [], set()
    for result in pinned("result.json.gz"):
        document = read_json(result)
        case = [e for e in document["benchmarks"] if e["name"].startswith("copy/pinned_to_device/")]
        strategies |= {entry["name"].split("/")[2] for entry in case}
        file = tmp_path / f"{result.parent.name}.json"
        files.append(write_json(file, document | {"benchmarks": case}))
    command("report", *files, "-o", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    wanted = ["NVIDIA H100 80GB HBM3", *strategies, *(file.name for file in files)]
    assert not [text for text in wanted if text not in page]


@for_each("result", "pytest.json.gz")
def test_every_row_of_a_pytest_result_is_compared_and_reported(result, tmp_path):
    rows = compared_with_one_row_slower(result, "test_ops/test_product", 1.5, tmp_path)
    command("report", result, "-o", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    for name, [entry] in by_row(result).items():
        assert rows[name]["baseline_ns"] == pytest.approx(entry["real_time"]), name
        assert rows[name]["peak_bytes"] == [entry["peak_bytes"]] * 2, name
        assert name.removeprefix("test_ops/") in page


@for_each("baseline", "baseline.json.gz")
def test_every_process_of_a_baseline_is_compared(baseline, tmp_path):
    planted = "copy/pageable_to_pageable/memcpy/4KiB/manual_time"
    rows = compared_with_one_row_slower(baseline, planted, 2, tmp_path)
    for name, entries in by_row(baseline).items():
        assert rows[name]["evidence"] == "processes", name
        assert rows[name]["processes"] == [len(entries)] * 2, name
        median = statistics.median(entry["real_time"] for entry in entries)
        assert rows[name]["baseline_ns"] == pytest.approx(median, rel=0.05), name


def assert_has_every_figure(gpu, check):
    """`gpu` is what `check` or `fleet` says of that file."""
    context = read_json(check)["context"]
    assert (gpu["host"], gpu["gpu"]) == (context["host_name"], context["gpu_uuid"])
    for key in ("gpu_name", "gpu_pci_address", "gpu_driver_release", "date"):
        assert gpu[key] == context[key]
    expected = {}
    for name, entries in by_row(check).items():
        best = min(entries, key=lambda entry: entry["real_time"])
        if name.startswith("latency/"):
            figure = {"ns": best["real_time"]}
        else:
            figure = {"bytes_per_second": best["bytes_per_second"]}
        expected[name.removesuffix("/manual_time")] = pytest.approx(figure)
    assert gpu["rows"] == expected


@for_each("check", "check.json.gz")
def test_a_saved_check_is_judged_on_all_that_it_holds(check, tmp_path):
    output = command("check", "--from", unpacked(check, tmp_path), "--format=json")
    gpu = json.loads(output)
    assert_has_every_figure(gpu, check)
    assert gpu["verdict"] == "healthy"
    judged = """PCIe, upload, download, both at once, replays, fill, device copy, ECC errors,
        remapped rows, data, throttling, other processes"""
    healthy = {item["name"] for item in gpu["items"] if item["status"] == "healthy"}
    assert healthy >= set(re.split(r",\s+", judged))


@for_each("check", "check.json.gz")
def test_a_saved_check_joins_a_fleet(check):
    [group] = json.loads(command("fleet", check, "--format=json"))["groups"]
    [gpu] = group["gpus"]
    assert_has_every_figure(gpu, check)
    assert (gpu["verdict"], gpu["not_seen"]) == ("no finding", [])


@pytest.fixture(params=pinned("resnet50_train.csv.gz"), ids=lambda path: path.parent.name)
def trace(request, tmp_path):
    return unpacked(request.param, tmp_path).rename(tmp_path / "released.csv")


def test_the_trace_replays_from_a_file_as_it_does_built_in(trace):
    entries = measure("^replay/.*/pool_offline/", f"--trace={trace}")["benchmarks"]
    assert {entry["name"]: entry["peak_live_bytes"] for entry in entries} == {
        f"replay/{stem}/pool_offline/all/manual_time": PEAK_LIVE_BYTES
        for stem in ("released", "resnet50_train")
    }


def test_the_trace_is_ranked(trace):
    assert "pool_offline" in run("allocbench", "replay", trace)
