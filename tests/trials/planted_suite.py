"""Ten PyTorch rows. comparer.py copies this into two checkouts, and plants regressions in one."""

from pathlib import Path

import pytest
import torch

PLANTS = Path(__file__).with_name("plants.txt").read_text().split()
MIB = 1 << 20


def floats(count):
    return torch.ones(count, device="cuda")


def test_plant_host(gpu_benchmark):
    x, calls = floats(8), range(21 if "host" in PLANTS else 20)

    def launches():
        for _ in calls:
            x.add_(1)

    gpu_benchmark(launches)


def test_plant_gpu(gpu_benchmark):
    cycles = 210_000 if "gpu" in PLANTS else 200_000
    gpu_benchmark(lambda: torch.cuda._sleep(cycles))


def test_plant_memory(gpu_benchmark):
    x, scratch = floats(32 * MIB), (11 if "memory" in PLANTS else 10) * MIB
    gpu_benchmark(lambda: (torch.empty(scratch, device="cuda"), x.neg_()))


@pytest.mark.parametrize("side", [64, 2048])
def test_matmul(gpu_benchmark, side):
    x = floats(side * side).view(side, side)
    gpu_benchmark(lambda: x @ x)


@pytest.mark.parametrize("count", [1024, 16 * MIB])
def test_zeros(gpu_benchmark, count):
    gpu_benchmark(lambda: torch.zeros(count, device="cuda"))


def test_transpose(gpu_benchmark):
    x = floats(16 * MIB).view(4096, 4096)
    gpu_benchmark(lambda: x.t().contiguous(), clock="device")


def test_upload(gpu_benchmark):
    x = torch.ones(MIB).pin_memory()
    gpu_benchmark(lambda: x.cuda(non_blocking=True))


def test_item(gpu_benchmark):
    gpu_benchmark(floats(1).item)
