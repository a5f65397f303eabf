"""The releases' files, which never change, and a way to run today's programs on them."""

import contextlib
import functools
import gzip
import io
import json
import os
import runpy
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

HERE = Path(__file__).parent
SOURCE = HERE.parents[1] / "lib/python"
sys.path.insert(0, str(SOURCE))


def pinned(name):
    """The file of this name in each release that has one."""
    paths = sorted(HERE.glob(f"*/{name}"))
    assert paths, f"no release has {name}"
    return paths


def for_each(argument, name):
    """Runs a test once for each of those files."""
    return pytest.mark.parametrize(argument, pinned(name), ids=lambda path: path.parent.name)


def read_json(path):
    data = path.read_bytes()
    return json.loads(gzip.decompress(data) if path.suffix == ".gz" else data)


def write_json(path, document):
    path.write_text(json.dumps(document))
    return path


def command(*words, status=0):
    """Runs `python -m allocbench`, checks its exit status, and returns its standard output.

    It runs in this process, as starting Python costs more than most commands do.
    """
    with (
        mock.patch.object(sys, "argv", ["allocbench", *map(str, words)]),
        contextlib.redirect_stdout(io.StringIO()) as output,
        pytest.raises(SystemExit) as stop,
    ):
        runpy.run_path(SOURCE / "allocbench/__main__.py", run_name="__main__")
    assert stop.value.code == status
    return output.getvalue()


@functools.cache
def run(program, *words, status=0):
    """Runs a built program with no GPU, checks its exit status, and returns its standard output.

    Releases ask much the same, so each command line runs only once.
    """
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
