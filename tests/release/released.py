"""The files of release 0.1.0, which never change, and a way to run today's programs on them."""

import gzip
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
BASELINE = gzip.decompress((HERE / "h100.json.gz").read_bytes())
TRACE = gzip.decompress((HERE / "resnet50_train.csv.gz").read_bytes())
ENTRIES = json.loads(BASELINE)["benchmarks"]


def run(program, *words, status=0):
    """Runs a built program with no GPU, checks its exit status, and returns its standard output."""
    folder = os.environ.get("ALLOCBENCH_BIN_DIR")
    if not folder:
        pytest.skip("ALLOCBENCH_BIN_DIR does not name the built programs")
    done = subprocess.run(
        [Path(folder) / program, *map(str, words)],
        env={**os.environ, "CUDA_VISIBLE_DEVICES": "", "ALLOCBENCH_PYTHON": sys.executable},
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )
    assert done.returncode == status, done.stderr
    return done.stdout


def measure(pattern, *flags):
    quickly = ["--benchmark_format=json", "--benchmark_min_time=0.001"]
    return json.loads(run("bench_alloc", f"--benchmark_filter={pattern}", *quickly, *flags))
