"""`allocbench profile` on the real driver and CUPTI."""

import importlib.util
import json
import sys
from pathlib import Path

import pytest
from programs import has_gpu, path_of
from test_profile_library import marked_line, profile, recorded

from allocbench.profile.log import OTHERS_BUSY

MIB = 1 << 20
ON_RUNTIME = {
    "allocate": (204, 800 * MIB + 10),
    "free": (200, 0),
    "allocate_async": (1, MIB),
    "free_async": (1, 0),
    "pin": (1, 4096),
    "unpin": (1, 0),
    "register": (1, MIB),
    "unregister": (1, 0),
    "upload_pageable": (201, 400 * MIB + 1000),
    "upload_pinned": (201, 200 * 64 + 5000),
    "download_pageable": (400, 200 * 110),
    "download_pinned": (5000, 40000),
}
PYTORCH = """\
import os, torch
x = torch.ones(64 << 20)
for _ in range(8):
    y = x.cuda()
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    z = y * 2
graph.replay()
print(z[5].item(), flush=True)
os._exit(3)
"""


@pytest.fixture(autouse=True)
def on_a_gpu(tmp_path, monkeypatch):
    if not has_gpu():
        pytest.skip("needs a GPU")
    monkeypatch.chdir(tmp_path)


def totals():
    counted = json.loads(Path("found.json").read_text())["totals"]
    return {key: (each["calls"], each["bytes"]) for key, each in counted.items() if key != "wait"}


@pytest.mark.parametrize("program", ["on_static_runtime", "on_shared_runtime"])
def test_counts_are_exact_through_threads_captures_and_a_reset(program):
    done = profile(path_of(program), fake=False)
    assert (done.status, done.out) == (0, "done\n"), done.err
    assert totals() == ON_RUNTIME
    assert f"on_runtime.cpp:{marked_line('on_runtime.cpp', 'allocate')}" in done.err
    assert "rows measured just now" in done.err
    assert "partial" not in done.err
    busy = {call.size: bool(call.flags & OTHERS_BUSY) for *_, call in recorded()[:8:2]}
    assert busy == {1: True, 2: True, 3: True, 4: False}


def test_a_pytorch_script_that_captures_and_leaves_abruptly():
    if not importlib.util.find_spec("torch"):
        pytest.skip("needs PyTorch")
    Path("train.py").write_text(PYTORCH)
    done = profile(sys.executable, "train.py", fake=False)
    assert (done.status, done.out) == (3, "2.0\n"), done.err
    assert totals()["upload_pageable"] == (8, 2048 * MIB)
    for words in ("train.py:4", "allocbench.torch.to_device", "partial"):
        assert words in done.err
