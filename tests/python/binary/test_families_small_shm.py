"""Rows in shared memory, with a /dev/shm as small as Docker's."""

import shutil
import subprocess

import pytest
from programs import NO_GPU, Run, path_of


def with_shm(size, *command):
    """Runs a command in a mount namespace of its own, whose /dev/shm has this size."""
    script = f'mount -t tmpfs -o size={size} tmpfs /dev/shm && exec "$@"'
    unshare = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh"]
    done = subprocess.run(
        [*unshare, *command], capture_output=True, text=True, timeout=300, check=False
    )
    return Run(done.returncode, done.stdout, done.stderr)


@pytest.fixture(autouse=True, scope="module")
def _may_mount():
    if not shutil.which("unshare") or with_shm("1m", "true").status != 0:
        pytest.skip("this user may not have a private mount namespace")


def measure(size, pattern, *flags):
    environment = [f"{name}={value}" for name, value in NO_GPU.items()]
    quickly = ["--benchmark_format=json", "--benchmark_min_time=0.001"]
    program = [path_of("bench_alloc"), f"--benchmark_filter={pattern}", *quickly, *flags]
    return with_shm(size, "env", *environment, *program)


def test_rows_that_fit_run_and_the_others_are_left_out_naming_the_flag():
    result = measure("64m", "^copy/shared_to_(pageable|shared)/memcpy/")
    assert (result.status, result.errors) == (0, {})
    assert list(result.rows) == [
        f"copy/shared_to_{to}/memcpy/{size}"
        for to in ("pageable", "shared")
        for size in ("4KiB", "1MiB", "16MiB")
    ]
    for name, row in result.rows.items():
        note = "not rotated" if name.endswith("16MiB") else "through only 16MiB"
        assert note in row["label"]
        assert "/dev/shm" in row["label"]
    [reason] = [line for line in result.err.splitlines() if "left out" in line]
    assert "2 rows" in reason
    assert "--shm-size" in reason


def test_a_source_is_left_out_if_its_destination_took_the_room():
    result = measure("3m", "^copy/shared_to_shared/memcpy/", "--sizes=2MiB,1001")
    assert (result.status, list(result.rows)) == (0, ["copy/shared_to_shared/memcpy/1001B"])
    assert "--shm-size" in result.err


def test_first_touch_is_left_out_likewise():
    result = measure("32m", "^alloc/first_touch/shared/")
    assert (result.status, list(result.rows)) == (0, ["alloc/first_touch/shared/4MiB"])
    assert "--shm-size" in result.err


def test_a_size_beyond_the_hosts_memory_still_fails():
    result = measure("64m", "^copy/shared_to_shared/memcpy/", "--sizes=64TiB")
    assert result.status == 1
    assert "out of host memory" in result.errors["copy/shared_to_shared/memcpy/64TiB"]


@pytest.mark.parametrize("size", ["2g", "0"], ids=["large", "unlimited"])
def test_with_room_the_source_is_rotated_in_full(size):
    [row] = measure(size, "^copy/shared_to_pageable/memcpy/4KiB").rows.values()
    assert row["label"].endswith("host source rotated")
