"""How much GPU memory one call takes, by PyTorch's and CuPy's own accounts."""

import gc
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

# Entered around the call, it gives a function that reads the peak. None if it cannot say.
Watch = AbstractContextManager[Callable[[], int] | None]


def peak_bytes(operation: Callable[[], object], gpus: Sequence[int]) -> int | None:
    """Calls it once. None, and no call, unless every library that is in use can say."""
    watches: list[Watch] = []
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        watches += [_watch_torch(torch, gpu) for gpu in gpus]
    if cupy := sys.modules.get("cupy"):
        watches.append(_watch_cupy(cupy))
    with ExitStack() as stack:
        # Older garbage that happened to be freed in the call would hide as much of the peak.
        if gc.isenabled():
            gc.disable()
            stack.callback(gc.enable)
        peaks = [stack.enter_context(watch) for watch in watches]
        if not peaks or None in peaks:
            return None
        operation()
        return sum(peak() for peak in peaks if peak)


@contextmanager
def _watch_torch(torch: Any, gpu: int) -> Iterator[Callable[[], int] | None]:
    try:
        torch.cuda.reset_peak_memory_stats(gpu)
        before = torch.cuda.memory_stats(gpu)
    except RuntimeError:  # a pluggable allocator keeps no figures
        before = None

    def peak() -> int:
        after = torch.cuda.memory_stats(gpu)
        # What is allocated depends on which blocks were in the cache, and what is requested does
        # not. The cudaMallocAsync backend counts only the former.
        kind = "requested_bytes" if after["requested_bytes.all.peak"] else "allocated_bytes"
        return int(after[f"{kind}.all.peak"] - before[f"{kind}.all.current"])

    yield peak if before else None


@contextmanager
def _watch_cupy(cupy: Any) -> Iterator[Callable[[], int] | None]:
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
