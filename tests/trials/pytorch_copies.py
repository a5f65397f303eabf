"""Transfers as PyTorch programs write them, beside ours and the link, in one process.

python3 tests/trials/pytorch_copies.py [tensors] [models] [few] [sizes] [files] [durable]
"""

import contextlib
import functools
import itertools
import math
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import safetensors.torch
import torch
from torch import bfloat16, float16, float32

import allocbench
import allocbench.torch as ab

MIB = 1 << 20


def rest():
    """Until PyTorch's threads and ours have gone to sleep."""
    time.sleep(0.02)


def seconds(ways, rounds=3, setup=rest):
    """Of one call, until the GPU is done: the median of rounds in which the ways take turns."""
    results = []

    def prepare():
        results.clear()  # so that freeing is not timed
        setup()

    def once(way):
        options = {"setup": prepare, "gated": False, "memory": False, "min_time": 0}
        return allocbench.measure(lambda: results.append(way()), **options).total_ns / 1e9

    times = [[once(way) for way in ways.values()] for _ in range(rounds)]
    return dict(zip(ways, map(statistics.median, zip(*times, strict=True)), strict=True))


class Link:
    def __init__(self):
        self.host = torch.empty(256 * MIB, dtype=torch.uint8, pin_memory=True)
        self.gpu = self.host.cuda()
        ways = {True: lambda: self.gpu.copy_(self.host), False: lambda: self.host.copy_(self.gpu)}
        self.rates = {up: self.host.nbytes / took for up, took in seconds(ways, 1).items()}
        self.sweep = torch.empty(512 * MIB, dtype=torch.uint8).fill_(1).view(torch.int64)
        print("link, GB/s up and down:", *(f"{rate / 1e9:.1f}" for rate in self.rates.values()))

    def room(self, dtype, *shape):
        """A pinned buffer that is kept, as the best hand-written transfer has."""
        return self.host.view(dtype)[: math.prod(shape)].view(shape)

    def evict(self):
        """So that no source is in the CPU's cache."""
        self.sweep.sum()
        rest()

    def show(self, case, size, *, up=True, setup=None, rounds=3, **ways):
        def prepare():
            if setup:
                setup()
            self.evict()

        times = seconds({"ours": ways.pop("ours")}, rounds, prepare)
        times |= seconds(ways, 1, prepare) if ways else {}
        share = size / self.rates[up] / times["ours"]
        figures = (f"{name} {took * 1e3:.2f}" for name, took in times.items())
        print(f"{case}: {share:.2f} of the link; ms:", ", ".join(figures))


def by_hand(room, fill):
    """Ways through a pinned buffer, in which each part goes up while the next is filled."""

    def in_parts(count):
        gpu, step = torch.empty_like(room, device="cuda"), len(room) // count
        for start in range(0, len(room), step):
            rows = slice(start, start + step)
            fill(rows, room[rows])
            gpu[rows].copy_(room[rows], non_blocking=True)
        return gpu

    return {f"pinned_in_{count}": functools.partial(in_parts, count) for count in (1, 8, 32)}


def upload(link, case, source, dtype):
    room = link.room(dtype, *source.shape)
    link.show(
        case,
        room.nbytes,
        ours=lambda: ab.to_device(source, dtype=dtype),
        stock=lambda: source.to("cuda", dtype),
        **by_hand(room, lambda rows, out: out.copy_(source[rows])),
    )


def gather(link, table):
    index = torch.randint(len(table), (256 * MIB // table[0].nbytes,))
    room = link.room(table.dtype, len(index), table.shape[1])
    link.show(
        f"rows of {table[0].nbytes} B",
        room.nbytes,
        ours=lambda: ab.gather(table, index),
        stock=lambda: table[index].cuda(),
        **by_hand(room, lambda rows, out: torch.index_select(table, 0, index[rows], out=out)),
    )


def tensors(link):
    x = torch.randn(8192, 16384)
    upload(link, "float32 as bfloat16", x, bfloat16)
    upload(link, "float32 as float16", x, float16)
    upload(link, "float64 as float32", x[:4096].double(), float32)
    upload(link, "half the columns", x[:, :8192], float32)
    upload(link, "every other column", x[:, ::2], float32)
    images = x.view(torch.uint8).view(-1)[: 256 * 224 * 224 * 3].view(256, 224, 224, 3)
    planes = images.permute(0, 3, 1, 2)
    options = {"dtype": float32, "memory_format": torch.contiguous_format}
    link.show(
        "bytes as float32 planes",
        images.nbytes,
        ours=lambda: ab.to_device(planes, **options),
        stock=lambda: planes.to("cuda", **options),
    )
    whole = torch.ones(1 << 30)
    for width in (128, 1024):
        gather(link, whole.view(-1, width))
    items = [torch.randn(3, 224, 224) for _ in range(256)]
    room = link.room(float32, len(items), *items[0].shape)
    link.show(
        "a stack of 256 images",
        room.nbytes,
        ours=lambda: ab.stack(items),
        stock=lambda: torch.stack(items).cuda(),
        **by_hand(room, lambda rows, out: torch.stack(items[rows], out=out)),
    )
    types = (float32, float16, torch.int64, torch.uint8)
    small = [torch.ones(4096, dtype=torch.uint8).view(types[i % 4]) for i in range(1000)]
    ways = {
        "ours": lambda: ab.to_device(small),
        "stock": lambda: [each.cuda() for each in small],
        "non_blocking": lambda: [each.cuda(non_blocking=True) for each in small],
    }
    times = seconds(ways, 3, link.evict)
    print("1,000 of 4 KiB, ms:", ", ".join(f"{k} {took * 1e3:.2f}" for k, took in times.items()))


def built_models():
    import torchvision
    import transformers

    llama = transformers.LlamaConfig(
        hidden_size=2048, intermediate_size=5632, num_hidden_layers=22, num_key_value_heads=4
    )
    with torch.device("meta"):
        return {
            "ResNet-50": torchvision.models.resnet50(),
            "BERT": transformers.BertModel(transformers.BertConfig()),
            "Llama": transformers.LlamaModel(llama).to(bfloat16),
        }


def models(link):
    for name, model in built_models().items():
        move_model(link, name, model.to_empty(device="cpu"))


def move_model(link, name, model):
    state = {key: value.fill_(1) for key, value in model.state_dict().items()}
    size = sum(value.nbytes for value in state.values())
    parameters = [(parameter, parameter.data) for parameter in model.parameters()]
    buffers = [(module, dict(module._buffers)) for module in model.modules()]

    def put_back():
        for parameter, values in parameters:
            parameter.data = values
        for module, own in buffers:
            module._buffers.update(own)

    link.show(
        f"{name}, module", size, setup=put_back, ours=lambda: ab.to_device(model), stock=model.cuda
    )
    link.show(
        f"{name}, state",
        size,
        ours=lambda: ab.to_device(state),
        into_pinned=lambda: [each.pin_memory().cuda(non_blocking=True) for each in state.values()],
    )
    gpu = ab.to_device(state)
    link.show(f"{name}, into out", size, up=False, ours=lambda: ab.to_host(gpu, out=state))
    link.show(
        f"{name}, into fresh tensors",
        size,
        up=False,
        rounds=1,
        ours=lambda: ab.to_host(gpu),
        one_by_one=lambda: [ab.to_host(value) for value in gpu.values()],
    )


def few(_):
    """Where there is nothing to gain, and our checks cost the most."""
    print("speed over PyTorch's, for 1, 2, 4, 8 and 16 tensors in a list")
    for size in (4096, 256 << 10, MIB):
        for kind in ("pageable", "pinned", "down"):
            ratios = []
            for count in (1, 2, 4, 8, 16):
                batch = [torch.ones(size // 4, pin_memory=kind == "pinned") for _ in range(count)]
                ours, stock = ab.to_device, torch.Tensor.cuda
                if kind == "down":
                    batch, ours, stock = ab.to_device(batch), ab.to_host, torch.Tensor.cpu
                ways = {
                    "ours": lambda f=ours, b=batch: f(b),
                    "stock": lambda f=stock, b=batch: [f(each) for each in b],
                }
                rest()
                times = seconds(ways, 3, lambda: None)
                ratios.append(times["stock"] / times["ours"])
            print(f"{size:8} B, {kind}:", *(f"{ratio:.2f}" for ratio in ratios))


def sizes(link):
    print("KiB: speed over .cuda() and pin_memory().cuda() | the same, straight after a parallel")
    print("operation, while PyTorch's threads spin | to_host over .cpu()")
    memory = torch.ones(1024 * MIB, dtype=torch.uint8)
    for size in (4096, MIB, 2 * MIB, 16 * MIB, 64 * MIB, 256 * MIB):
        sources = itertools.cycle(memory[: 1000 * size].split(size))  # none large is in the cache
        ours, stock, pinning = (
            lambda s=sources: ab.to_device(next(s)),
            lambda s=sources: next(s).cuda(),
            lambda s=sources: next(s).pin_memory().cuda(),
        )
        rounds = 3 if size < 64 * MIB else 1
        rest()
        calm = seconds({"ours": ours, "stock": stock}, rounds, lambda: None)
        ways = {"ours": ours, "stock": stock, "pin": pinning}
        crowded = seconds(ways, rounds, lambda: link.sweep[:MIB].add_(1))
        rest()
        there = next(sources).cuda()
        ways = {"ours": lambda x=there: ab.to_host(x), "stock": there.cpu}
        down = seconds(ways, rounds, lambda: None)
        peers = [calm["stock"], crowded["pin"], crowded["stock"], crowded["pin"], down["stock"]]
        own = [calm["ours"]] * 2 + [crowded["ours"]] * 2 + [down["ours"]]
        print(f"{size >> 10:7}:", *(f"{a / b:.2f}" for a, b in zip(peers, own, strict=True)))


def loaders(path):
    """Each peer that is installed."""

    def prefetch():
        with safetensors.safe_open(path, "pt", device=0) as file, file.prefetch(threads=16) as each:
            return dict(iter(each))

    ways = {"ours": lambda: ab.load(path)}
    for backend in ("mmap", "pread"):
        ways[backend] = lambda b=backend: safetensors.torch.load_file(path, "cuda:0", backend=b)
    if hasattr(safetensors.safe_open, "prefetch"):
        ways["prefetch"] = prefetch
    with contextlib.suppress(ImportError):
        import instanttensor

        def instant():
            backend = instanttensor.Backend.MMAP
            with instanttensor.safe_open(path, framework="pt", device=0, backend=backend) as file:
                return dict(file.tensors())

        ways["InstantTensor"] = instant
    return ways


def save_and_sync(weights, path):
    safetensors.torch.save_file(weights, path)
    for each in (path, path.parent):
        descriptor = os.open(each, os.O_RDONLY)
        os.fsync(descriptor)
        os.close(descriptor)


def model_weights():
    shapes = [(32000, 2048)] + [*[(2048, 2048)] * 4, *[(5632, 2048)] * 3, (2048,), (2048,)] * 18
    return {
        f"tensor.{index}": torch.randn(shape, dtype=bfloat16, device="cuda")
        for index, shape in enumerate(shapes)
    }


def durable(_):
    """Until the file and its name are on the disk."""
    weights = model_weights()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.safetensors")
        ways = {
            "ours": lambda: ab.save(weights, path),
            "safetensors and fsync": lambda: save_and_sync(weights, path),
        }
        times = seconds(ways, 1, lambda: path.unlink(missing_ok=True))
        print(f"save {path.stat().st_size / 1e9:.2f} GB to the disk, ms:", *milliseconds(times))


def files(_):
    """To and from the page cache."""
    weights = model_weights()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.safetensors")
        ways = {
            "safetensors": lambda: safetensors.torch.save_file(weights, path),
            "ours": lambda: ab.save(weights, path, durable=False),
        }
        times = seconds(ways, 1, lambda: path.unlink(missing_ok=True))
        print(f"save {path.stat().st_size / 1e9:.2f} GB, ms:", *milliseconds(times))
        print("load, ms:", *milliseconds(seconds(loaders(str(path)), 1)))
        loaded = ab.load(path)
        assert all(torch.equal(loaded[name], tensor) for name, tensor in weights.items())


def milliseconds(times):
    return [f"{name} {took * 1e3:.0f}" for name, took in times.items()]


if __name__ == "__main__":
    PARTS = {part.__name__: part for part in (tensors, models, few, sizes, files, durable)}
    print(torch.cuda.get_device_name(), torch.__version__, torch.get_num_threads(), "threads")
    LINK = Link()
    for part in sys.argv[1:] or PARTS:
        PARTS[part](LINK)
