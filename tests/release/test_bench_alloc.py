"""The rows, flags, counters, context keys and exit statuses of the released bench_alloc."""

import os
from collections import Counter

import pytest
from released import ENTRIES, measure, run

HOST_ROW = "^copy/pageable_to_pageable/"
# The baseline's machine had one GPU, and the trace is too large for the arena.
NOT_IN_BASELINE = {"replay/resnet50_train/arena/all/manual_time"} | {
    f"copy/device_to_peer/{route}/{size}/manual_time"
    for route in ("memcpy", "peer_access")
    for size in ("4KiB", "1MiB", "16MiB", "256MiB")
}
ROWS = {entry["name"] for entry in ENTRIES} | NOT_IN_BASELINE


def test_every_row_is_listed_once():
    assert len(ROWS) == 572
    listed = Counter(run("bench_alloc", "--benchmark_list_tests").split())
    has_rmm = os.environ.get("ALLOCBENCH_HAS_RMM") == "1"
    lacking = set() if has_rmm else {name for name in ROWS if "/rmm_pool/" in name}
    assert ROWS - set(listed) == lacking
    assert max(listed.values()) == 1


@pytest.mark.parametrize(
    ("flag", "values"),
    [
        ("device", "cpu"),
        ("dtype", "uint8 int8 int16 half bfloat16 int32 float int64 double"),
        ("cache", "hot cold"),
        ("clock", "host device total"),
    ],
)
def test_a_flag_takes_its_values_and_is_recorded(flag, values):
    for value in values.split():
        assert (
            measure(HOST_ROW, "--sizes=64", f"--{flag}={value}")["context"][f"option_{flag}"]
            == value
        )


def test_types_keep_their_other_names():
    aliases = "u8=uint8 i8=int8 i16=int16 float16=half bf16=bfloat16 int=int32 float32=float"
    for pair in f"{aliases} i64=int64 float64=double".split():
        alias, name = pair.split("=")
        assert measure(HOST_ROW, "--sizes=64", "--dtype", alias)["context"]["option_dtype"] == name


def test_sizes_keep_their_names():
    flags = ["--benchmark_list_tests", f"--benchmark_filter={HOST_ROW}"]
    names = run("bench_alloc", *flags, "--sizes=4096,1MB,1.5GiB,500000x1000").split()
    assert {name.split("/")[3] for name in names} == {"4KiB", "1MB", "1536MiB", "500000x1000"}


def test_context_keys_and_counters_remain():
    document = measure("^index/host/flat/")
    keys = """allocbench_format allocbench_version copy_threads cuda_driver cuda_runtime gpu_count
        gpu_name huge_pages option_cache option_clock option_device option_dtype option_filter
        option_min_time option_sizes"""
    assert set(document["context"]) >= set(keys.split())
    [entry] = document["benchmarks"]
    assert set(entry) >= {"bytes_per_second", "cpu_probe_ns", "host_ns", "noise", "samples"}
    assert entry["label"].startswith("clock=host cache=hot")


def test_exit_statuses_remain():
    assert "--trace=FILE" in run("bench_alloc", "--help")
    run("bench_alloc", f"--benchmark_filter={HOST_ROW}", "--sizes=1000TiB", status=1)
    assert run("bench_alloc", "--dtype=none", status=2) == ""
