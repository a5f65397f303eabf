"""Copies across the link from PyTorch, beside what its programs write."""

import itertools
import random

import torch
from surveyed.gaps import Cases, link, odd_matrix, pinned
from torch import bfloat16, float32, uint8

import allocbench.torch as ab
from allocbench import Workload

case = Cases("PyTorch")
survey = case.survey

VIEWS = {
    "flat": lambda x: x,
    "transposed": lambda x: x.t(),
    "columns": lambda x: x[:, 1 : x.shape[1] // 2],
    "every_third": lambda x: x[:, ::3],
}


def matrix(size, device="cpu"):
    return torch.ones(odd_matrix(size // 4), device=device)


def by_hand(shape, dtype, fill):
    """Through a pinned buffer that is kept. Each part goes up while the next is filled."""
    room = torch.empty(shape, dtype=dtype, pin_memory=True)
    step = max(len(room) * (16 << 20) // room.nbytes, 1)

    def send():
        on_gpu = torch.empty_like(room, device="cuda")
        for rows in (slice(start, start + step) for start in range(0, len(room), step)):
            fill(rows, room[rows])
            on_gpu[rows].copy_(room[rows], non_blocking=True)
        torch.cuda.current_stream().synchronize()

    return send


def uploads(x, dtype):
    return {
        "ours": lambda: ab.to_device(x, dtype=dtype),
        "to": lambda: x.to("cuda", dtype),
        "pinned_by_hand": by_hand(x.shape, dtype, lambda rows, out: out.copy_(x[rows])),
        "limit": link(x.numel() * dtype.itemsize, up=True),
    }


@case(view=list(VIEWS))
def upload(size, view):
    return uploads(VIEWS[view](matrix(size)), float32)


@case()
def upload_as_bfloat16(size):
    return uploads(matrix(size), bfloat16)


@case()
def upload_pinned(size):
    x = pinned(size)[3:]
    return {"ours": lambda: ab.to_device(x), "cuda": x.cuda, "limit": link(size, up=True)}


@case()
def upload_images_as_planes(size):
    x = torch.ones(1 + (size >> 20), *odd_matrix(min(size, 1 << 20) // 3), 3, dtype=uint8)
    planes, options = x.permute(0, 3, 1, 2), {"memory_format": torch.contiguous_format}
    return {
        "ours": lambda: ab.to_device(planes, dtype=float32, **options),
        "cuda_then_to": lambda: planes.cuda().to(float32, **options),
        "limit": link(x.nbytes, up=True),
    }


@case(view=list(VIEWS))
def download(size, view):
    x = VIEWS[view](matrix(size, "cuda"))
    return {"ours": lambda: ab.to_host(x), "cpu": x.cpu, "limit": link(x.nbytes, up=False)}


@case()
def download_into(size):
    x, out = matrix(size, "cuda"), matrix(size)
    return {
        "ours": lambda: ab.to_host(x, out=out),
        "copy_": lambda: out.copy_(x),
        "limit": link(x.nbytes, up=False),
    }


def ragged(size, count, device):
    """Tensors of mixed types, whose sizes differ a hundredfold, as a model's do."""
    draw = random.Random(count)
    shares = [10 ** draw.uniform(0, 2) for _ in range(count)]
    types = itertools.cycle((float32, bfloat16, torch.int64, uint8))
    return {
        f"tensor.{index}": torch.ones(
            int(size * share / sum(shares)) // dtype.itemsize + 1, dtype=dtype, device=device
        )
        for index, (share, dtype) in enumerate(zip(shares, types, strict=False))
    }


@case(count=[2, 13, 1000])
def upload_many(size, count):
    batch, stream = ragged(size, count, "cpu"), torch.cuda.current_stream()

    def loop():
        """It waits once, as ours does, so that any stream may use the results."""
        moved = {name: x.cuda(non_blocking=True) for name, x in batch.items()}
        stream.synchronize()
        return moved

    return {
        "ours": lambda: ab.to_device(batch),
        "loop": loop,
        "limit": link(size, up=True),
    }


@case(count=[2, 13, 1000])
def download_many(size, count):
    batch = ragged(size, count, "cuda")
    return {
        "ours": lambda: ab.to_host(batch),
        "loop": lambda: {name: x.cpu() for name, x in batch.items()},
        "limit": link(size, up=False),
    }


@case(width=[17, 300])
def gather(size, width):
    table = torch.ones(max(size, 1 << 27) // (4 * width), width)
    index = torch.randint(len(table), (size // (4 * width),))
    shape = len(index), width
    return {
        "ours": lambda: ab.gather(table, index),
        "index_select": lambda: table.index_select(0, index).cuda(),
        "pinned_by_hand": by_hand(
            shape, float32, lambda rows, out: torch.index_select(table, 0, index[rows], out=out)
        ),
        "limit": link(size, up=True),
    }


@case(count=[7, 250])
def stack(size, count):
    items = [matrix(size // count) for _ in range(count)]
    shape = count, *items[0].shape
    return {
        "ours": lambda: ab.stack(items),
        "stack": lambda: torch.stack(items).cuda(),
        "pinned_by_hand": by_hand(
            shape, float32, lambda rows, out: torch.stack(items[rows], out=out)
        ),
        "limit": link(size, up=True),
    }


@case(count=[1, 200])
def upload_non_blocking(size, count):
    batch = ab.pin(ragged(size, count, "cpu"))
    return {
        "ours": lambda: ab.to_device(batch, non_blocking=True),
        "loop": lambda: {name: x.cuda(non_blocking=True) for name, x in batch.items()},
        "limit": link(size, up=True),
    }


@case(count=[1, 200])
def download_non_blocking(size, count):
    batch = ragged(size, count, "cuda")
    ways = {
        "ours": lambda: ab.to_host(batch, non_blocking=True),
        "loop": lambda: {name: x.to("cpu", non_blocking=True) for name, x in batch.items()},
        "limit": link(size, up=False),
    }
    return Workload(ways, batch=1)  # or each result would be freed while it is being written


@case(count=[1, 40])
def pin(size, count):
    """Into memory that was pinned before, as a data loader's batches are."""
    batch = ragged(size, count, "cpu")
    return {
        "ours": lambda: ab.pin(batch),
        "pin_memory": lambda: {name: x.pin_memory() for name, x in batch.items()},
    }


@case(width=[1000, 36000], way=["up", "down"])
def copy_rows(size, width, way):
    count = size // (2 * width) + 1
    host = pinned(2 * count * width).view(-1, width)
    on_gpu, here, there = host.cuda(), *(torch.randperm(2 * count)[:count] for _ in range(2))
    to, source = (on_gpu, host) if way == "up" else (host, on_gpu)
    return {
        "ours": lambda: ab.copy_rows(to, here, source, there),
        "indexing": lambda: to.index_put_((here,), source[there].to(to.device)),
        "limit": link(count * width, up=way == "up"),
    }


@case()
def module_there_and_back(size):
    width = int((size / 4 / 24) ** 0.5)
    model = torch.nn.Sequential(*(torch.nn.Linear(width, width) for _ in range(24)))
    up, down = link(size, up=True), link(size, up=False)
    return {
        "ours": lambda: ab.to_host(ab.to_device(model)),
        "cuda_and_cpu": lambda: model.cuda().cpu(),
        "limit": lambda: (up(), down()),
    }
