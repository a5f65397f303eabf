"""`to_device`, `to_host` and `load` against PyTorch and safetensors, taking turns in one process.

python3 tests/trials/pytorch_copies.py
"""

import itertools
import random
import statistics
import tempfile
import time
from pathlib import Path

import safetensors.torch
import torch

import allocbench.torch as ab

KIB, MIB = 1 << 10, 1 << 20


def medians(ways, sources, rounds):
    """Seconds a call, until the GPU is done. Freeing the result is not timed."""
    times = [[] for _ in ways]
    sources = itertools.cycle(sources)
    time.sleep(0.1)  # until any threads have gone to sleep
    order = random.Random(1)
    for _ in range(rounds + 2):
        for index in order.sample(range(len(ways)), len(ways)):
            source = next(sources)
            start = time.perf_counter()
            result = ways[index](source)
            torch.cuda.synchronize()
            times[index].append(time.perf_counter() - start)
            del result
    return [statistics.median(each[2:]) for each in times]


def copies():
    """`pin_memory` leaves PyTorch's threads spinning on every CPU, which is our hard case."""
    print("KiB: to_device us, and its speed over .cuda() and pin_memory().cuda() | the same,")
    print("called in turns with pin_memory | from pinned memory | to_host us, and over .cpu()")
    memory = torch.empty(1024 * MIB, dtype=torch.uint8)
    memory.view(torch.int64).copy_(torch.arange(128 * MIB, device="cuda"))
    for size in (4, *(KIB << shift for shift in (2, 6, 10, 11, 12, 14, 15, 16, 18))):
        rounds = max(5, min(200, 512 * MIB // size))
        sources = memory[: 1000 * size].split(size)  # no large one is in the CPU's cache
        up = (ab.to_device, lambda x: x.cuda(), lambda x: x.pin_memory().cuda())
        ours, stock = medians(up[:2], sources, rounds)
        crowded = medians(up, sources, rounds)
        pinned = medians(up[:2], [sources[0].pin_memory()], rounds)
        down = medians((ab.to_host, lambda x: x.cpu()), [sources[0].cuda()], rounds)
        assert torch.equal(ab.to_host(ab.to_device(sources[-1])), sources[-1])
        print(
            f"{size / KIB:10g}: {ours * 1e6:7.1f} {stock / ours:5.2f} {crowded[2] / ours:5.2f} | "
            f"{crowded[1] / crowded[0]:5.2f} {crowded[2] / crowded[0]:5.2f} | "
            f"{pinned[1] / pinned[0]:5.2f} | {down[0] * 1e6:7.1f} {down[1] / down[0]:5.2f}"
        )


def weights():
    """A decoder's 2 GB: large matrices, with small vectors between them."""
    shapes = [(32000, 2048)] + [*[(2048, 2048)] * 4, *[(5632, 2048)] * 3, (2048,), (2048,)] * 18
    tensors = {
        f"tensor.{index}": torch.randn(shape, dtype=torch.bfloat16, device="cuda")
        for index, shape in enumerate(shapes)
    }
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.safetensors")
        safetensors.torch.save_file(tensors, path)
        ways = (ab.load, lambda file: safetensors.torch.load_file(file, "cuda"))
        ours, theirs = medians(ways, [path], 5)
        loaded = ab.load(path)
        assert all(torch.equal(loaded[name], tensor) for name, tensor in tensors.items())
        print(
            f"load, {path.stat().st_size / 1e9:.2f} GB in {len(shapes)} tensors: "
            f"{ours * 1e3:.0f} ms, safetensors {theirs * 1e3:.0f} ms, {theirs / ours:.1f}x"
        )


if __name__ == "__main__":
    print(f"PyTorch {torch.__version__}, {torch.cuda.get_device_name()}")
    copies()
    weights()
