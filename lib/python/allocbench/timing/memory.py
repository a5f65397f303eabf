"""How much GPU memory one call takes, by PyTorch's and CuPy's own accounts."""

import gc
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from itertools import accumulate
from typing import Any, NamedTuple

from allocbench.timing.streams import torch_in_use

# Entered around the call, a watch gives a function that reads the peak. None if it cannot say.
Peak = Callable[[], int | None]
Watch = AbstractContextManager[Peak | None]
_SIGNS = {"alloc": 1, "free_requested": -1}


class Memory(NamedTuple):
    peak_bytes: int | None = None  # None unless every library that is in use can say
    is_whole: bool = True  # False if CUDA also allocated for something other than those libraries


def memory_of(call: Callable[[], bool], gpus: Sequence[int]) -> Memory:
    """`call` runs the operation, and tells whether CUDA allocated. It is called at most once."""
    watches: list[Watch] = []
    if torch := torch_in_use():
        backend = torch.cuda.get_allocator_backend()
        if backend not in _WATCHES or os.environ.get("PYTORCH_NO_CUDA_MEMORY_CACHING", "0") != "0":
            return Memory()  # these keep no account
        watches.append(_WATCHES[backend](torch, gpus))
    if cupy := sys.modules.get("cupy"):
        watches.append(_watch_cupy(cupy))
    with ExitStack() as stack:
        # Older garbage that happened to be freed in the call would hide as much of the peak.
        if gc.isenabled():
            gc.disable()
            stack.callback(gc.enable)
        peaks = [stack.enter_context(watch) for watch in watches]
        if not peaks or None in peaks:
            return Memory()
        reserved = _reserved(torch, gpus)
        allocated = call()
        figures = [peak() for peak in peaks if peak]
        if None in figures:
            return Memory()
        may_be_theirs = _reserved(torch, gpus) != reserved or bool(cupy and figures[-1])
        is_whole = may_be_theirs or not allocated
        total = sum(filter(None, figures))
        return Memory(total if total or is_whole else None, is_whole)


def _reserved(torch: Any, gpus: Sequence[int]) -> list[int]:
    return [_totals(torch, gpu, "reserved_bytes")["current"] for gpu in gpus] if torch else []


def _totals(torch: Any, gpu: int, figure: str) -> dict[str, int]:
    """Much quicker than `memory_stats`, which flattens every figure."""
    return dict(torch.cuda.memory_stats_as_nested_dict(gpu)[figure]["all"])


@contextmanager
def _watch_history(torch: Any, gpus: Sequence[int]) -> Iterator[Peak]:
    """PyTorch's own peak is the program's, and cannot be put back once reset. Its history can tell.

    That has the bytes requested, which do not depend on the blocks that were in the cache.
    """

    def count_changes(gpu: int) -> int:
        counts = _totals(torch, gpu, "allocation")
        return counts["allocated"] + counts["freed"]

    def peak() -> int | None:
        made = {gpu: count_changes(gpu) - earlier[gpu] for gpu in gpus}
        traces, total = torch.cuda.memory._snapshot()["device_traces"], 0
        for gpu in gpus:
            events = [event for event in traces[gpu] if event["action"] in _SIGNS]
            if len(events) < made[gpu]:  # the program keeps a history that is too short
                return None
            own = events[len(events) - made[gpu] :]
            total += max(accumulate((_SIGNS[e["action"]] * e["size"] for e in own), initial=0))
        return total

    with ExitStack() as stack:
        if not torch._C._cuda_isHistoryEnabled():
            torch.cuda.memory._record_memory_history(context=None, stacks="python")
            stack.callback(torch.cuda.memory._record_memory_history, None)
        earlier = {gpu: count_changes(gpu) for gpu in gpus}
        yield peak


@contextmanager
def _watch_pool(torch: Any, gpus: Sequence[int]) -> Iterator[Peak]:
    """allocbench's pool is not in the history, but keeps a second peak for this."""
    take_peak = sys.modules["allocbench.torch.pool"].take_recent_peak
    for gpu in gpus:
        take_peak(gpu)
    before = sum(map(take_peak, gpus))
    yield lambda: sum(map(take_peak, gpus)) - before


_WATCHES = {"native": _watch_history, "allocbench": _watch_pool}


@contextmanager
def _watch_cupy(cupy: Any) -> Iterator[Peak | None]:
    """CuPy's pools keep no peak, so this reads their use after each allocation."""
    allocate = cupy.cuda.get_allocator()
    if (used_bytes := _use_of(allocate)) is None:
        yield None
        return
    readings = [used_bytes()]
    gpu = cupy.cuda.runtime.getDevice()

    def allocate_and_read(size: int) -> object:
        memory = allocate(size)
        if cupy.cuda.runtime.getDevice() == gpu:
            readings.append(used_bytes())
        return memory

    with cupy.cuda.using_allocator(allocate_and_read):
        yield lambda: max(readings) - readings[0]


def _use_of(allocate: Any) -> Callable[[], int] | None:
    """For the `malloc` of one of CuPy's pools, or for allocbench.cupy's allocator."""
    if hasattr(allocate, "pool"):
        return lambda: allocate.pool().stats()["live_bytes"]
    return getattr(getattr(allocate, "__self__", None), "used_bytes", None)
