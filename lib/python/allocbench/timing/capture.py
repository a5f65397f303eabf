"""Graph captures that PyTorch and CuPy know of, so that their allocators stay sound."""

import functools
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from allocbench.timing.streams import torch_in_use


class LibraryCapture:
    """Begins and ends captures on the current stream, for lib/timing/graph.cpp.

    Their memory comes from pools of their own, because the replays write to it after the operation
    has freed it. They are relaxed, so that those pools can grow.
    """

    def __init__(self, torch: Any, cupy: Any) -> None:
        self._torch, self._cupy = torch, cupy
        self._graphs: list[Any] = []  # PyTorch's pool lasts as long as these
        self._cupy_allocator = ExitStack()
        self._pinned_before = _pinned_allocations(torch) if torch else 0

    def begin(self) -> None:
        """Raises RuntimeError where a capture could harm the program."""
        if self._torch:
            # That backend aborts the process if it frees a tensor in a spoiled capture.
            if self._torch.cuda.get_allocator_backend() == "cudaMallocAsync":
                raise RuntimeError("PyTorch's cudaMallocAsync backend would not survive a failure")
            # PyTorch never gets back pinned memory that a capture has used, and fails on the next
            # allocation if a capture frees some.
            # Only the warm-up is surely this operation's alone: in a race, others run later.
            if not self._graphs and _pinned_allocations(self._torch) != self._pinned_before:
                raise RuntimeError("it allocates pinned memory: make that buffer beforehand")
            graph = self._torch.cuda.CUDAGraph()
            pool = self._graphs[0].pool() if self._graphs else None
            graph.capture_begin(pool=pool, capture_error_mode="relaxed")
            self._graphs.append(graph)
        else:
            self._cupy.cuda.get_current_stream().begin_capture()
        if self._cupy:
            allocate = _cupy_pool(self._cupy).malloc
            self._cupy_allocator.enter_context(self._cupy.cuda.using_allocator(allocate))

    def end(self) -> None:
        self._cupy_allocator.close()
        if not self._torch:
            self._cupy.cuda.get_current_stream().end_capture()
            return
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The CUDA Graph is empty")
            self._graphs[-1].capture_end()
        self._graphs[-1].replay()  # sets aside the random numbers that the real graph will draw

    def release_memory(self) -> None:
        if self._graphs:
            self._graphs.clear()
            self._torch.cuda.empty_cache()  # as `torch.cuda.graph` does; nothing else frees a pool
        if self._cupy:
            _cupy_pool(self._cupy).free_all_blocks()


@contextmanager
def library_capture() -> Iterator[LibraryCapture | None]:
    """Graphs may be replayed until its end. It gives None where neither library is in use."""
    torch, cupy = torch_in_use(), sys.modules.get("cupy")
    if not (torch or cupy):
        yield None
        return
    capture = LibraryCapture(torch, cupy)
    try:
        yield capture
    finally:
        capture.release_memory()


def _pinned_allocations(torch: Any) -> int:
    # Older releases keep no such counts.
    counts: dict[str, int] = getattr(torch.cuda, "host_memory_stats", dict)()
    return counts.get("active_requests.allocated", 0)


@functools.cache
def _cupy_pool(cupy: Any) -> Any:
    """It is never destroyed, because the operation may keep arrays from it."""
    return cupy.cuda.MemoryPool()
