"""`allocbench profile` on the real driver and CUPTI."""

import importlib.util
import json
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from programs import has_gpu, path_of
from test_profile_library import marked_line, profile, recorded

from allocbench.profile.log import OTHERS_BUSY

pasted = runpy.run_path(Path(__file__).parents[2] / "trials/profile/printed.py")["pasted"]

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
# See Note [CUDA inside a callback]. Every thread's calls are followed by questions to the driver.
THREADS = """\
import concurrent.futures, torch
def work(seed):
    with torch.cuda.stream(torch.cuda.Stream()):
        host = torch.full((4096,), float(seed))
        return sum((host.cuda() + host.pin_memory().cuda()).sum().item() for _ in range(300))
torch.ones(1, device="cuda").item()
with torch.cuda.nvtx.range("work"), concurrent.futures.ThreadPoolExecutor(8) as threads:
    print(sum(threads.map(work, range(8))))
"""
PROTON = """\
import torch, triton.profiler as proton
x = torch.ones(64 << 20)
torch.ones(1).cuda()
proton.start("proton")
for _ in range(8):
    x.cuda()
proton.finalize()
"""
# Each blocking call here is all that keeps the sum right.
RELIES_ON_WAITS = """\
import time, torch
staging, weight = torch.empty(16, 1024).pin_memory(), torch.eye(1024, device="cuda")
pageable, side = torch.empty(16 << 20), torch.cuda.Stream()
total = 0.0
with torch.cuda.nvtx.range("work"):
    for step in range(200):
        time.sleep(0.0003)
        staging.fill_(step)
        total += (staging.cuda(non_blocking=True).repeat(1024, 1) @ weight).max().item()
    for step in range(60):
        pageable.fill_(step)
        with torch.cuda.stream(side):
            x = pageable.to("cuda")
        total += x[-1].item()
print(total)
"""
OFFLOADS = """\
import torch
model = torch.nn.Sequential(*(torch.nn.Linear(2048, 2048) for _ in range(16)))
x = torch.ones(8, 2048, device="cuda")
with torch.cuda.nvtx.range("work"):
    for _ in range(8):
        model.to("cuda")
        model(x)
        model.to("cpu")
"""


@pytest.fixture(autouse=True)
def on_a_gpu(tmp_path, monkeypatch):
    if not has_gpu():
        pytest.skip("needs a GPU")
    monkeypatch.chdir(tmp_path)


def profile_script(text, *options, needs=("torch",)):
    if missing := [name for name in needs if not importlib.util.find_spec(name)]:
        pytest.skip(f"needs {missing[0]}")
    Path("train.py").write_text(text)
    return profile(sys.executable, "train.py", options=options, fake=False)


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
    done = profile_script(PYTORCH)
    assert (done.status, done.out) == (3, "2.0\n"), done.err
    assert totals()["upload_pageable"] == (8, 2048 * MIB)
    for words in ("train.py:4", "  y = ab.to_device(x)\n", "partial"):
        assert words in done.err


def test_eight_threads_in_a_region_get_their_results_and_their_lines():
    done = profile_script(THREADS, "--region=work")
    assert (done.status, float(done.out)) == (0, 28 * 300 * 8192), done.err
    assert "partial" not in done.err
    lines = json.loads(Path("found.json").read_text())["lines"]
    (line,) = (one for one in lines if one["copies"]["calls"])
    assert (line["line"], line["copies"]["calls"], line["waits"]["calls"]) == (5, 7200, 7200)


def test_under_proton_it_finds_the_uploads_or_says_that_it_could_not_watch():
    done = profile_script(PROTON, needs=("torch", "triton"))
    watched = totals()["upload_pageable"][0] == 9
    assert watched or "could not watch" in done.err or "cannot watch" in done.err, done.err


def test_pasting_the_advice_keeps_the_waits_that_a_program_relies_on():
    pytest.importorskip("allocbench._native")
    done = profile_script(RELIES_ON_WAITS, "--region=work")
    cured = pasted(done.err, "train.py", RELIES_ON_WAITS)
    assert 'x = ab.to_device(pageable, "cuda")' in cured, done.err
    after = subprocess.check_output([sys.executable, "-c", cured], text=True)
    assert float(done.out) == float(after) == sum(range(200)) + sum(range(60))


def test_non_blocking_is_named_first_for_a_model_that_is_offloaded():
    done = profile_script(OFFLOADS, "--region=work")
    findings = json.loads(Path("found.json").read_text())["findings"]
    cures = {one["kind"]: one["cure"]["name"] for one in findings}
    assert cures["upload"] == cures["download"] == "PyTorch's non_blocking=True", done.err
