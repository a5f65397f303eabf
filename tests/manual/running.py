"""Runs an example, and tells one that failed from one that this machine cannot run."""

import functools
import json
import os
import re
import subprocess
from pathlib import Path

import pytest

BIN = os.environ.get("ALLOCBENCH_BIN_DIR")
GIVEN = Path(__file__).with_name("given")

_OURS_FAILED = re.compile(r"^allocbench: error|^usage: |^Traceback |Failed to match", re.MULTILINE)
_NO_GPU = re.compile(
    r"no (usable |CUDA )?GPU|no NVIDIA driver|not compiled with CUDA|no measured rows in common"
    r"|CUDA driver version is insufficient|cudaErrorInsufficientDriver|cudaErrorNoDevice",
    re.IGNORECASE,
)
_OPTIONAL = re.compile(
    r"No module named '(allocbench|torch|numpy|cupy|jax|tensorrt|triton|transformers|safetensors)'"
    r"|no compiled module|jq: command not found|can't open file '[^']*/compare.py'"
)


def built(name=""):
    if not BIN:
        pytest.skip("ALLOCBENCH_BIN_DIR does not name the built programs")
    return Path(BIN, name).absolute()


@functools.cache
def gpu_count():
    listed = subprocess.run([built("bench_alloc"), "--list_gpus"], capture_output=True, check=False)
    return 0 if listed.returncode else len(json.loads(listed.stdout))


def run(command, folder, **environment):
    """The exit status, and all that was printed."""
    done = subprocess.run(
        command,
        cwd=folder,
        env=os.environ | environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=900,
        check=False,
    )
    return done.returncode, done.stdout


def must_work(example, status, output):
    if not status and not _OURS_FAILED.search(output):
        return
    if missing := _OPTIONAL.search(output):
        pytest.skip(missing[0])
    if _NO_GPU.search(output) and not gpu_count():
        pytest.skip("needs a GPU")
    if "cuda:1" in example.code and gpu_count() < 2:
        pytest.skip("needs two GPUs")
    pytest.fail(f"{example} ended with status {status}:\n{example.code}\n{output}", pytrace=False)
