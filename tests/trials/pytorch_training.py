"""Three models trained under four allocators, each in a process of its own, taking turns.

python3 tests/trials/pytorch_training.py
"""

import gc
import multiprocessing
import os
import random
import statistics
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch
from torch import nn

import allocbench

ALLOCATORS = ("pytorch", "pytorch_expandable", "pool", "pool_compact")
ROUNDS, TIMED_ROUNDS, STEPS = 16, 6, 4
LIMIT_BYTES = 4 << 30


class Transformer(nn.Module):
    """Each step has another length."""

    batch = 32

    def __init__(self):
        super().__init__()
        layer = nn.TransformerEncoderLayer(768, 12, 3072, batch_first=True)
        encoder = nn.TransformerEncoder(layer, 6, enable_nested_tensor=False)
        self.layers = nn.Sequential(nn.Embedding(8192, 768), encoder, nn.Linear(768, 8192))

    def forward(self, batch, draw):
        tokens = torch.randint(8192, (batch, draw.randint(64, 512)), device="cuda")
        return nn.functional.cross_entropy(self.layers(tokens).flatten(0, 1), tokens.flatten())


class Convolutions(nn.Module):
    batch = 64

    def __init__(self):
        super().__init__()
        from torchvision.models import resnet50

        self.layers = resnet50()

    def forward(self, batch, _draw):
        images = torch.randn(batch, 3, 224, 224, device="cuda")
        return nn.functional.cross_entropy(self.layers(images), torch.arange(batch, device="cuda"))


class GraphNetwork(nn.Module):
    """Message passing over a batch of random graphs. Each step has other sizes."""

    batch = 64

    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(512, 256) for _ in range(4))

    def forward(self, batch, draw):
        nodes = batch * draw.randint(200, 1000)
        sources, targets = torch.randint(nodes, (2, nodes * draw.randint(4, 10)), device="cuda")
        state = torch.randn(nodes, 256, device="cuda")
        for layer in self.layers:
            messages = torch.zeros_like(state).index_add(0, targets, state[sources])
            state = layer(torch.cat([state, messages], 1)).relu()
        return state.float().sub(1).square().mean()


held = {}


def start(allocator):
    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
    torch._C._accelerator_setAllocatorSettings(f"expandable_segments:{'expandable' in allocator}")
    if allocator.startswith("pool"):
        from allocbench.torch import use_pool

        use_pool(compact="compact" in allocator)
    torch.use_deterministic_algorithms(True)
    torch.utils.deterministic.fill_uninitialized_memory = False
    torch.set_num_threads(2)


def prepare(model_type):
    held.clear()
    gc.collect()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    torch.manual_seed(1)
    with torch.device("cuda"):
        held["model"] = model_type()
    held["optimizer"] = torch.optim.AdamW(held["model"].parameters(), 1e-4)
    train(model_type.batch // 8, -1)


def train(batch, seed):
    """The losses of a few steps."""
    draw, losses = random.Random(seed), []
    for _ in range(STEPS):
        held["optimizer"].zero_grad()
        with torch.autocast("cuda", torch.bfloat16):
            loss = held["model"](batch, draw)
        loss.backward()
        held["optimizer"].step()
        losses.append(loss.item())
    return losses


def step_ns(batch, seed):
    """The timer trains for as long as it sees fit, so compare the losses first."""
    settings = {"items": STEPS, "gated": False, "memory": False}
    return allocbench.measure(lambda: train(batch, seed), **settings).time_ns


def use_cpus(cpus):
    """A process keeps to whichever CPUs it starts on, and some are faster than others."""
    for thread in Path("/proc/self/task").iterdir():
        os.sched_setaffinity(int(thread.name), cpus)


def peaks():
    return torch.cuda.max_memory_reserved(), torch.cuda.max_memory_allocated()


def largest_batch(model_type):
    torch.cuda.set_per_process_memory_fraction(LIMIT_BYTES / torch.cuda.mem_get_info()[1])
    prepare(model_type)
    fits, fails = 0, 4 * model_type.batch
    while fails - fits > 1:
        batch = (fits + fails) // 2
        held["optimizer"].zero_grad()
        torch.cuda.empty_cache()
        try:
            train(batch, 0)
            train(batch, 1)
            fits = batch
        except torch.cuda.OutOfMemoryError:
            fails = batch
    torch.cuda.set_per_process_memory_fraction(1.0)
    return fits


def main():
    cpus = sorted(os.sched_getaffinity(0))
    spawn = multiprocessing.get_context("spawn")
    workers = {name: ProcessPoolExecutor(1, spawn, start, (name,)) for name in ALLOCATORS}

    def on_all(*call):
        futures = {name: worker.submit(*call) for name, worker in workers.items()}
        return {name: future.result() for name, future in futures.items()}

    for model in (Transformer, Convolutions, GraphNetwork):
        on_all(prepare, model)
        losses = [on_all(train, model.batch, seed) for seed in range(ROUNDS + 1)]
        memory = on_all(peaks)
        on_all(use_cpus, cpus[-2:])
        rounds = {name: [] for name in ALLOCATORS}
        for seed in range(1, TIMED_ROUNDS + 1):
            for name in ALLOCATORS[:: 1 if seed % 2 else -1]:
                rounds[name].append(workers[name].submit(step_ns, model.batch, seed).result())
        on_all(use_cpus, cpus)
        largest = on_all(largest_batch, model)
        stock_times = rounds["pytorch"]
        print(f"{model.__name__}, {statistics.mean(stock_times) / 1e6:.1f} ms a step")
        for name, times in rounds.items():
            ratio = statistics.median(a / b for a, b in zip(times, stock_times, strict=True))
            is_equal = all(each[name] == each["pytorch"] for each in losses)
            reserved, live = memory[name]
            print(
                f"  {name:18} time {ratio:.3f} (in all {sum(times) / sum(stock_times):.3f})  "
                f"losses {'equal' if is_equal else 'DIFFER'}  "
                f"reserved {reserved / live:.3f} of {live / 2**30:.2f} GiB  "
                f"largest batch in {LIMIT_BYTES >> 30} GiB {largest[name]}",
                flush=True,
            )


if __name__ == "__main__":
    main()
