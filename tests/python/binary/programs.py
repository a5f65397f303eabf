"""Runs the built programs, and reads what they print."""

import contextlib
import functools
import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

BIN = os.environ.get("ALLOCBENCH_BIN_DIR")
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}
HOST_ROW = "--benchmark_filter=^index/host/flat"


def refuse_constant(word):
    raise AssertionError(f"{word} is not JSON")


@dataclass
class Run:
    status: int
    out: str
    err: str

    @property
    def document(self):
        return json.loads(self.out, parse_constant=refuse_constant)

    @property
    def rows(self):
        entries = self.document["benchmarks"]
        return {entry["name"].replace("/manual_time", ""): entry for entry in entries}

    @property
    def errors(self):
        rows = self.rows.items()
        return {name: row["error_message"] for name, row in rows if row.get("error_occurred")}


def path_of(program):
    if not BIN:
        pytest.skip("ALLOCBENCH_BIN_DIR does not name the built programs")
    return str(Path(BIN) / program)


def run(program, *flags, env=None, **options):
    done = subprocess.run(
        [path_of(program), *map(str, flags)],
        capture_output=True,
        text=True,
        env={**os.environ, **(env or {})},
        timeout=300,
        check=False,
        **options,
    )
    return Run(done.returncode, done.stdout, done.stderr)


def measure(program, pattern, *flags, **options):
    quickly = ["--benchmark_format=json", "--benchmark_min_time=0.01"]
    return run(program, f"--benchmark_filter={pattern}", *quickly, *flags, **options)


@contextlib.contextmanager
def busy_neighbour(kind):
    """Another process that is `uploading` or running `kernels`."""
    with subprocess.Popen([path_of("neighbour"), kind], stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline() == b"busy\n"
            yield
        finally:
            process.kill()


@functools.cache
def has_gpu():
    return measure("bench_alloc", "^index/host/flat").document["context"]["gpu_name"] != "none"
