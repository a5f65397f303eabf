"""Rows that need a GPU."""

import re
import shutil
import subprocess

import pytest
from programs import busy_neighbour, has_gpu, measure, path_of, run

MAINS = pytest.mark.parametrize("env", [{}, {"PROBE_STOCK_MAIN": "1"}], ids=["ours", "stock"])


@pytest.fixture(autouse=True)
def _needs_gpu():
    if not has_gpu():
        pytest.skip("no GPU")


@MAINS
def test_the_fixture_measures_and_contains_failures(env):
    result = measure("probe_rows", "CudaFixture|SkipsInSetUp", env=env)
    for made, microseconds in enumerate([100, 200], start=1):
        row = result.rows[f"CudaFixture/spin/{microseconds}"]
        assert row["real_time"] == pytest.approx(row["device_ns"])
        assert row["host_ns"] < microseconds * 1e3 <= min(row["device_ns"], row["total_ns"])
        assert (row["alive"], row["made"]) == (1, made)
    assert len(result.errors) == 3
    assert "out of memory" in result.errors["CudaFixture/bad_exhausts"]
    assert "measure()" in result.errors["CudaFixture/bad_forgets_to_measure"]
    assert result.errors["SkipsInSetUp/bad_skips"] == "in SetUp"


def test_a_plain_function_that_runs_out_of_memory_fails_alone():
    result = measure("probe_rows", "^sized/")
    assert (result.status, list(result.errors)) == (1, ["sized/45"])
    assert "out of memory" in result.errors["sized/45"]
    assert result.rows["sized/10"]["device_ns"] > 0


def test_wrong_copies_and_allocators_fail_their_own_rows():
    pattern = "^mine/(copy/device_to_device|alloc/churn/overlapping/1000/|replay/.*/tiny)"
    result = measure("probe_rows", pattern)
    assert result.status == 1
    assert len(result.errors) == 3
    assert "offset 4095" in result.errors["mine/copy/device_to_device/short/4KiB"]
    assert "overlaps" in result.errors["mine/alloc/churn/overlapping/1000"]
    assert "at event" in result.errors["mine/replay/resnet50_train/tiny/all"]


def test_an_allocator_that_gives_a_busy_block_to_another_stream_fails_its_rows():
    result = measure("probe_rows", "^mine/alloc/(streams|threads)/cache_.*/2/")
    assert len(result.rows) == 8
    assert set(result.errors) == {
        "mine/alloc/streams/cache_for_all/2",
        "mine/alloc/streams/cache_small_for_all/2",
        "mine/alloc/streams/cache_by_first/2",  # wrong only where another stream frees
        "mine/alloc/threads/cache_for_all/2",
        "mine/alloc/threads/cache_small_for_all/2",
    }
    assert all("still busy" in message for message in result.errors.values())


def test_blocking_launches_fall_back_and_say_so():
    result = measure("bench_alloc", "^fill/zero/kernel/4KiB", env={"CUDA_LAUNCH_BLOCKING": "1"})
    row = result.rows["fill/zero/kernel/4KiB"]
    assert row["label"].startswith("clock=total")
    assert "CUDA_LAUNCH_BLOCKING" in row["label"]
    assert "device_ns" not in row


def test_clock_cache_and_dtype_flags_take_effect():
    flags = "--clock=host", "--cache=cold", "--dtype=bfloat16", "--sizes=33x3"
    result = measure("bench_alloc", "^fill|^create/.*/pool/", *flags)
    assert (result.status, len(result.rows)) == (0, 11)
    row = result.rows["fill/value/kernel/33x3"]
    assert row["label"].startswith("clock=host cache=cold")
    assert row["real_time"] == pytest.approx(row["host_ns"])
    assert row["bytes_per_second"] * row["real_time"] / 1e9 == pytest.approx(198)
    context = result.document["context"]
    assert float(context["gpu_memory_peak_bytes_per_second"]) > 0
    assert int(context["gpu_sm_clock_mhz"]) > 0
    assert re.fullmatch(r"GPU-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", context["gpu_uuid"])


def test_the_offline_pool_has_the_real_pools_footprint():
    rows = measure("bench_alloc", "^replay/.*/pool(_offline)?/").rows.values()
    assert len(rows) == 2
    assert len({row["peak_reserved_bytes"] for row in rows}) == 1


def test_a_gpu_that_does_not_exist_exits_2():
    result = run("bench_alloc", "--device=cuda:99")
    assert result.status == 2
    assert "CUDA_VISIBLE_DEVICES" in result.err


@MAINS
def test_any_benchmark_is_timed_on_its_own_stream_and_keeps_its_label(env):
    result = measure("probe_rows", "^own/", env=env)
    assert (len(result.rows), result.errors) == (6, {})
    for name, row in result.rows.items():
        assert 200e3 <= row["real_time"] < 400e3, name
        assert row["device_ns"] >= 200e3, name
    assert result.rows["own/plain/1"]["label"].endswith("before")
    assert result.rows["own/plain/2"]["label"].endswith("after")
    assert "undeclared streams" in result.rows["own/no_stream"]["label"]


def test_long_kernels_in_a_row_with_no_stream_are_not_queued_by_the_thousand():
    result = measure("probe_rows", "^long/")
    assert result.errors == {}
    assert result.rows["long/no_stream"]["real_time"] >= 10e6


@MAINS
def test_the_usual_mistakes_are_named(env):
    errors = measure("probe_rows", "^mistake/", env=env).errors
    assert "UseManualTime()" in errors["mistake/no_manual_time/0"]
    assert "in place of the loop" in errors["mistake/usual_loop"]


def test_rows_after_a_fault_name_the_row_that_faulted():
    result = measure("faulting_rows", ".")
    assert (result.status, list(result.errors)) == (1, ["culprit", "after"])
    assert "illegal memory access" in result.errors["culprit"]
    assert "'culprit" in result.errors["after"]


def test_a_second_process_is_noted_and_the_run_ends_with_a_notice():
    pattern = "^fill/zero/memset/4KiB"
    alone = measure("bench_alloc", pattern)
    if alone.document["context"]["gpu_sharing_check"] != "nvml" or "shared GPU" in alone.err:
        pytest.skip("NVML cannot tell, or the GPU is shared already")
    with busy_neighbour("kernels"):
        beside = measure("bench_alloc", pattern)
    assert "shared GPU" in beside.rows["fill/zero/memset/4KiB"]["allocbench"]["notes"]
    assert "shared GPU" in beside.err.splitlines()[-1]


def test_compute_sanitizer_is_noted():
    if not shutil.which("compute-sanitizer"):
        pytest.skip("compute-sanitizer is not on the PATH")
    flags = "--benchmark_filter=^timer/kernel/spin/100us", "--benchmark_format=json"
    command = ["compute-sanitizer", path_of("bench_alloc"), *flags]
    printed = subprocess.run(command, capture_output=True, text=True, check=False).stdout
    assert "instrumented: compute-sanitizer" in printed
