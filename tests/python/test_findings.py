import subprocess
import sys
from pathlib import Path

import pytest

import allocbench
from allocbench.names import Name, parse_name, size_value
from builders import DEVICE, GPU, document, entry, failure, ours, replayed, write_run

UPLOAD = "copy/pageable_to_device"
SIZES = ["4KiB", "1MiB", "16MiB", "1GiB"]


@pytest.fixture
def summary(cli):
    def run(rows, *flags, context=GPU):
        outcome = cli("summary", write_run("run.json", document(rows, **context)), *flags)
        assert outcome.status == 0
        return " ".join(outcome.out.split())

    return run


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("fill/zero/memset/4KiB/manual_time", ("fill", "zero", "memset", "4KiB")),
        ("F/fill/zero/memset/4KiB/repeats:3/manual_time", ("F/fill", "zero", "memset", "4KiB")),
        ("CudaFixture/scale/1024/manual_time", ("CudaFixture", "", "scale", "1024")),
        ("BM_x/8/16/32/real_time/threads:4", ("BM_x", "", "8/16/threads:4", "32")),
        ("BM_plain", ("BM_plain", "", "", "")),
    ],
)
def test_names(name, parts):
    assert parse_name(name) == Name(*parts)


def test_sizes():
    sizes = ["4KiB", "1MB", "1001B", "2x3x4", "100us", "n:7", "all"]
    assert list(map(size_value, sizes)) == [4096, 1e6, 1001, 24, 1e5, 7, None]


def test_the_fastest_way_to_create_each_size(summary):
    times = {"pool": [100, 100, 900], "arena": [105, 300, 300], "cuda_malloc": [900, 5000, 9000]}
    rows = [
        ours(f"create/empty/{strategy}/{size}", time)
        for strategy, series in times.items()
        for size, time in zip(["8x8", "64x64", "512x512"], series, strict=True)
    ]
    text = summary(rows[::-1], "--tables")
    assert "empty: pool from 8x8 to 64x64; arena at 512x512." in text
    assert "At 64x64, pool takes 100 ns and cuda_malloc 50× as long." in text
    assert "empty 8x8 pool ≈ arena 100 ns cuda_malloc 9×" in text


def test_a_winner_that_is_only_tied_at_some_size_says_so(summary):
    rows = [
        ours(f"create/empty/{strategy}/{size}", time)
        for strategy, series in {"pool": [100, 300], "arena": [105, 200]}.items()
        for size, time in zip(["8x8", "64x64"], series, strict=True)
    ]
    assert "empty: arena from 8x8 to 64x64, at times tied with others." in summary(rows)


@pytest.mark.parametrize(
    ("staged", "answer"),
    [
        ([200, 97, 50, 25], "from 16MiB; 4× as fast as memcpy at 1GiB"),
        ([50, 200, 50, 80], "from 16MiB; 2× as fast as memcpy at 16MiB"),
        ([50, 50, 50, 50], "from 4KiB, the smallest size measured"),
        ([200, 50, 200, 200], "only at 1MiB, not at 1GiB"),
        ([200, 200, 100, 95], "at no size measured, up to 1GiB"),
    ],
)
def test_from_which_size_staging_pays(summary, staged, answer):
    rows = [ours(f"{UPLOAD}/memcpy/{size}", 100) for size in SIZES]
    rows += [ours(f"{UPLOAD}/staged/{size}", t) for size, t in zip(SIZES, staged, strict=True)]
    assert f"pageable to device: {answer}" in summary(rows)


def test_after_how_many_copies_pinning_pays(summary):
    times = {"memcpy": 400, "staged": 104, "registered": 100, "register_each": 1100}
    text = summary([ours(f"{UPLOAD}/{route}/1GiB", time) for route, time in times.items()])
    assert "costs 1 µs. Against memcpy: pays after 4 copies. Against staged: no clear gain" in text


def test_nearness_to_the_limits(summary):
    rows = [
        ours("copy/pinned_to_device/memcpy/4KiB", 1000, 4096),
        ours("copy/pinned_to_device/memcpy/1GB", 25e6, 1e9),
        ours("copy/device_to_device/memcpy/1GB", 2e6, 1e9, DEVICE),
        ours("fill/zero/memset/1GB", 2e6, 1e9, DEVICE),
        ours("fill/zero/cached/1MB", 100, 1e6, DEVICE),
        ours("copy/device_to_pinned/memcpy/1GB", 2000, 1e9, "clock=host cache=hot"),
        ours("copy/pageable_to_pinned/memcpy/1GB", 1e8, 1e9),
    ]
    text = summary(rows).split("limit?")[1]
    assert "pinned to device: memcpy 80% of the link limit, 50 GB/s" in text
    assert "device to device: memcpy 50% of the memory limit, 1,000 GB/s" in text
    assert "fill/zero: memset 25% of the memory limit" in text
    assert text.count("% of the") == 3
    assert "limit" not in summary(rows, context={"pcie_peak_bytes_per_second": "unknown"})


def test_the_offline_pool_is_never_ranked(summary):
    offline = replayed("t", "pool_offline", 1, 1 << 30)
    text = summary([offline, replayed("t", "a", 50, 2 << 30), replayed("t", "b", 500, 3 << 29)])
    assert "t: fastest is a (50 ns an event, reserving 2.000× the live peak); leanest is b" in text
    assert "fastest" not in summary([offline])


@pytest.mark.parametrize(("time", "tied"), [(2000, True), (200000, False)])
def test_launch_bound_rows_a_few_percent_apart_are_tied(summary, time, tied):
    rows = [
        ours(f"fill/value/{strategy}/4KiB", time * factor, label=DEVICE, host_ns=4000)
        for strategy, factor in (("thrust", 1), ("kernel", 1.06), ("memset", 2))
    ]
    assert ("thrust ≈ kernel" in summary(rows, "--tables")) == tied


def test_only_alternatives_on_one_clock_are_ranked(summary):
    rows = [ours(f"mine/case/{name}/8", time) for name, time in (("a", 100), ("b", 300))]
    rows.append(ours("mine/case/c/8", 1, label=DEVICE))
    rows += [ours(f"timer/case/{name}/8", time) for name, time in (("a", 1), ("b", 99))]
    text = summary(rows)
    assert "mine/case: at 8, a takes 100 ns and b 3× as long" in text
    assert "timer" not in text


def test_failed_rows_and_other_projects(summary):
    text = summary([entry("BM_a", 5), entry("BM_b/8", 2500), failure("BM_c", "no\x1binput")])
    assert "2 rows measured, 1 failed" in text
    assert r"BM_c: no\x1binput" in text
    assert "BM_b/8: 2.5 µs - BM_a: 5 ns" in text


def test_summary_runs_as_a_module_without_the_slow_imports(tmp_path):
    run = write_run(tmp_path / "run.json", [entry("BM_a", 5)])
    command = [sys.executable, "-X", "importtime", "-m", "allocbench", "summary", run]
    folder = Path(allocbench.__file__).parents[1]
    process = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True)
    assert "BM_a: 5 ns" in process.stdout
    assert "scipy" not in process.stderr
    assert "matplotlib" not in process.stderr
