"""bench_alloc's contract: names, streams, exit statuses and the output file."""

import csv
import json
import os
import pty
import re
import resource
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from programs import HOST_ROW, NO_GPU, measure, path_of, run


def test_names_have_four_parts_and_include_the_documented_ones():
    names = run("bench_alloc", "--benchmark_list_tests").out.split()
    assert len(names) == len(set(names))
    assert all(re.fullmatch(r"([\w.]+/){4}manual_time", name) for name in names)
    assert {
        "create/empty/cuda_malloc/2048x2048",
        "create/zeros/pool/2048x2048",
        "create/upload/pool/2048x2048",
        "copy/pinned_to_device/memcpy/256MiB",
        "copy/pageable_to_device/staged/256MiB",
        "copy/shared_to_pageable/memcpy/16MiB",
        "fill/zero/memset/4KiB",
        "fill/value/thrust/1GiB",
        "alloc/reuse/pool/4MiB",
        "alloc/churn/malloc_async/10000",
        "alloc/reuse/cub_caching/4MiB",
        "replay/resnet50_train/pool/all",
    } <= {name.removesuffix("/manual_time") for name in names}


def test_listing_never_loads_the_driver():
    traced = {"LD_DEBUG": "libs"}
    assert "libcuda.so" in run("bench_alloc", HOST_ROW, env=traced).err
    assert "libcuda.so" not in run("bench_alloc", "--benchmark_list_tests", env=traced).err


def test_sizes_replace_the_defaults():
    flags = "--benchmark_list_tests", "--benchmark_filter=^fill/zero/memset", "--sizes=4 kib,3x5"
    names = run("bench_alloc", *flags).out.split()
    assert [name.split("/")[3] for name in names] == ["4KiB", "3x5"]


def test_help_explains_every_flag():
    result = run("bench_alloc", "--help")
    assert result.status == 0
    for flag in ["device", "sizes", "dtype", "cache", "clock", "trace", "benchmark_filter"]:
        assert f"--{flag}=" in result.out


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--benchmark_filter=nothing_is_called_this", "no row matches"),
        ("--benchmark_filter=(", "not a regular expression"),
        ("--benchmark_filter=^fill", "no usable GPU"),
        ("--device=cuda:0", "no usable GPU"),
        ("--sizes=big", "not a size"),
        ("--size=4KiB", "cannot use the argument"),
        ("--benchmark_format=yaml", "console json csv"),
        ("--benchmark_min_time=soon", "seconds"),
        ("--benchmark_repetitions=0", "positive"),
        ("--trace=missing.csv", "missing.csv"),
        ("--layout=4x4", "SHAPE:AXES"),
        ("--layout=4x4:0,0", "each axis"),
        ("--layout=4by4:1,0", "whole numbers with 'x'"),
        ("--layout=4x0:1,0", "no elements"),
        ("--layout=4x4:1,0:float:complex", "one of bool"),
    ],
)
def test_unusable_arguments_exit_2_and_keep_the_baseline(flag, cause, tmp_path):
    baseline = tmp_path / "baseline.json"
    baseline.write_text("precious")
    result = run("bench_alloc", HOST_ROW, f"--benchmark_out={baseline}", flag, env=NO_GPU)
    assert (result.status, result.out) == (2, "")
    assert cause in result.err
    assert baseline.read_text() == "precious"
    assert list(tmp_path.iterdir()) == [baseline]


def test_listing_keeps_the_baseline_and_a_run_replaces_it_through_a_link(tmp_path):
    baseline, link = tmp_path / "baseline.json", tmp_path / "link.json"
    baseline.write_text("precious")
    link.symlink_to(baseline)
    assert run("bench_alloc", "--benchmark_list_tests", f"--benchmark_out={link}").status == 0
    assert baseline.read_text() == "precious"
    assert run("bench_alloc", HOST_ROW, f"--benchmark_out={link}").status == 0
    assert len(json.loads(baseline.read_text())["benchmarks"]) == 1


@pytest.mark.parametrize("target", ["missing/run.json", ".", "/dev/full"])
def test_an_output_that_cannot_be_written_exits_2(target, tmp_path):
    result = run("bench_alloc", HOST_ROW, f"--benchmark_out={target}", cwd=tmp_path)
    assert result.status == 2
    assert "--benchmark_out" in result.err


def test_with_no_gpu_host_rows_run_and_one_line_counts_the_rest():
    result = measure("bench_alloc", "^index", "--benchmark_repetitions=2", env=NO_GPU)
    assert result.status == 0
    assert {name.split("/")[1] for name in result.rows} == {"host"}
    assert re.findall(r"left out (\d+) rows: there is no usable GPU", result.err) == ["2"]
    row = result.rows["index/host/flat/1000x1000"]
    assert row["time_unit"] == "ns"
    assert row["real_time"] == pytest.approx(row["host_ns"]) == pytest.approx(row["cpu_time"])
    assert row["label"].startswith("clock=host cache=hot")
    assert not {"device_ns", "total_ns"} & row.keys()
    context = result.document["context"]
    assert (context["gpu_name"], context["gpu_count"]) == ("none", "0")
    assert {"cuda_driver", "cuda_runtime", "allocbench_version"} <= context.keys()


@pytest.mark.parametrize("kind", ["pageable", "shared"])
def test_a_size_that_cannot_fit_fails_its_row_alone(kind):
    result = measure("bench_alloc", f"^copy/{kind}_to_{kind}/memcpy", "--sizes=64TiB,1001")
    assert result.status == 1
    assert list(result.errors) == [f"copy/{kind}_to_{kind}/memcpy/64TiB"]
    assert "out of host memory" in next(iter(result.errors.values()))
    assert result.rows[f"copy/{kind}_to_{kind}/memcpy/1001B"]["bytes_per_second"] > 0
    assert not list(Path("/dev/shm").glob("allocbench-*"))


def test_shared_memory_that_is_refused_is_an_error_and_not_a_signal():
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))

    options = {"preexec_fn": limit_file_size, "restore_signals": False}
    result = measure("bench_alloc", "^alloc/first_touch/shared/4MiB", **options)
    assert result.status == 1
    assert "/dev/shm" in result.errors["alloc/first_touch/shared/4MiB"]


def test_csv_has_the_counters_of_later_rows():
    result = measure("bench_alloc", "^index/host/flat|pool_offline", "--benchmark_format=csv")
    rows = list(csv.DictReader(result.out.splitlines()))
    assert [bool(row["peak_live_bytes"]) for row in rows] == [False, True]


def test_progress_shows_on_a_terminal_only():
    assert "[1/1]" not in run("bench_alloc", HOST_ROW).err
    screen, terminal = pty.openpty()
    command = [path_of("bench_alloc"), HOST_ROW]
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=terminal, check=True)
    assert b"[1/1] index/host/flat" in os.read(screen, 1 << 16)


def test_google_benchmarks_compare_py_reads_our_output(tmp_path):
    script = os.environ.get("ALLOCBENCH_COMPARE_PY")
    if not script:
        pytest.skip("compare.py is not installed")
    files = [tmp_path / "old.json", tmp_path / "new.json"]
    for file in files:
        assert measure("bench_alloc", "^index/host", f"--benchmark_out={file}").status == 0

    def compare(*words):
        command = [sys.executable, script, "--no-color", *words]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    assert len(re.findall(r"index/host/\S+ +[+-]\d", compare("benchmarks", *files))) == 4
    assert re.search(r"vs\..* +[+-]\d", compare("filters", files[0], "/checked/", "/view/"))


def test_a_trace_is_not_overwritten_under_any_name(tmp_path):
    log = "Thread,Time,Action,Pointer,Size,Stream\n1,00:00:00.0,allocate,0x100,512,0\n"
    (tmp_path / "t.csv").write_text(log)
    (tmp_path / "link").symlink_to("t.csv")
    for name in "t.csv", "./t.csv", "link":
        result = run(
            "bench_alloc", HOST_ROW, "--trace=t.csv", f"--benchmark_out={name}", cwd=tmp_path
        )
        assert (result.status, "also a --trace" in result.err) == (2, True)
    assert (tmp_path / "t.csv").read_text() == log


@pytest.mark.parametrize("flag", ["--benchmark_format=json", "--benchmark_list_tests", "--v=0"])
def test_a_full_standard_output_exits_2(flag):
    with Path("/dev/full").open("w") as full:
        command = [path_of("bench_alloc"), HOST_ROW, flag]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True, check=False)
    assert (done.returncode, "standard output" in done.stderr) == (2, True)


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP", "SIGPIPE", "SIGKILL"])
def test_a_signal_leaves_the_baseline_and_nothing_else(name, tmp_path):
    baseline = tmp_path / "baseline.json"
    baseline.write_text("precious")
    flags = (
        "--benchmark_filter=^index/host",
        "--benchmark_min_time=0.3",
        f"--benchmark_out={baseline}",
    )
    with subprocess.Popen(
        [path_of("bench_alloc"), *flags],
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        # A shell's background jobs ignore SIGINT, and nohup's SIGHUP.
        preexec_fn=lambda: [
            signal.signal(s, signal.SIG_DFL) for s in (signal.SIGINT, signal.SIGHUP)
        ],
    ) as process:
        process.stdout.readline()
        process.send_signal(signal.Signals[name])
        assert process.wait() == -signal.Signals[name]
    assert list(tmp_path.iterdir()) == [baseline]
    assert baseline.read_text() == "precious"


def test_a_private_baseline_stays_private_and_whole_when_the_disk_is_full(tmp_path):
    (baseline := tmp_path / ("b" * 250)).write_text("precious")
    baseline.chmod(0o600)

    def fill_the_disk():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    flags = HOST_ROW, "--benchmark_min_time=0.01", f"--benchmark_out={baseline}"
    result = run("bench_alloc", *flags, preexec_fn=fill_the_disk)
    assert (result.status, "File too large" in result.err) == (2, True)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["precious"]
    assert run("bench_alloc", *flags).status == 0
    assert json.loads(baseline.read_text())["benchmarks"]
    assert baseline.stat().st_mode & 0o777 == 0o600


def test_a_dangling_link_is_followed_and_a_loop_is_refused(tmp_path):
    (tmp_path / "runs").mkdir()
    link, loop = tmp_path / "latest.json", tmp_path / "loop.json"
    link.symlink_to("runs/today.json")
    loop.symlink_to(loop.name)
    assert run("bench_alloc", HOST_ROW, f"--benchmark_out={link}").status == 0
    assert link.is_symlink()
    assert json.loads((tmp_path / "runs/today.json").read_text())["benchmarks"]
    assert run("bench_alloc", HOST_ROW, f"--benchmark_out={loop}").status == 2


def test_google_benchmarks_flags_act_once_as_under_its_own_main():
    flags = ["--benchmark_context=k=v"]
    if "--benchmark_dry_run" in run("bench_alloc", "--help").out:
        flags.append("--benchmark_dry_run")
    result = measure("bench_alloc", "^index/host/flat", *flags)
    assert (result.status, result.document["context"]["k"]) == (0, "v")
    assert "Failed" not in result.err
    listing = "--benchmark_list_tests", "--benchmark_format=json", "--benchmark_filter=^host/steady"
    stock = run("probe_rows", *listing, env={"PROBE_STOCK_MAIN": "1"})
    assert run("probe_rows", *listing).out == stock.out != ""
