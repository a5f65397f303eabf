"""Rows that need a GPU."""

import pytest
from programs import has_gpu, measure, run


@pytest.fixture(autouse=True)
def _needs_gpu():
    if not has_gpu():
        pytest.skip("no GPU")


@pytest.mark.parametrize("env", [{}, {"PROBE_STOCK_MAIN": "1"}], ids=["ours", "stock"])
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


def test_wrong_copies_and_allocators_fail_their_own_rows():
    pattern = "^mine/(copy/device_to_device|alloc/churn/overlapping/1000/|replay/.*/tiny)"
    result = measure("probe_rows", pattern)
    assert result.status == 1
    assert len(result.errors) == 3
    assert "offset 4095" in result.errors["mine/copy/device_to_device/short/4KiB"]
    assert "overlaps" in result.errors["mine/alloc/churn/overlapping/1000"]
    assert "at event" in result.errors["mine/replay/resnet50_train/tiny/all"]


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


def test_the_offline_pool_has_the_real_pools_footprint():
    rows = measure("bench_alloc", "^replay/.*/pool(_offline)?/").rows.values()
    assert len(rows) == 2
    assert len({row["peak_reserved_bytes"] for row in rows}) == 1


def test_a_gpu_that_does_not_exist_exits_2():
    result = run("bench_alloc", "--device=cuda:99")
    assert result.status == 2
    assert "CUDA_VISIBLE_DEVICES" in result.err
