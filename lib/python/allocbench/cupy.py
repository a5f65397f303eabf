"""The pool as CuPy's allocator."""

import gc
import sys
from collections.abc import Callable

import cupy
import numpy

from allocbench._support.native import native

OLDEST_RELEASE = 13


class _Owner:
    """Tells the pool which stream is current at the free, as that one may be capturing a graph."""

    __slots__ = ("_allocation", "_device")

    def __init__(self, allocation: native.Allocation, device: int) -> None:
        self._allocation, self._device = allocation, device

    def __del__(self, is_exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        # At exit this module's names, and CuPy's, may be gone already.
        if not is_exiting():
            self._allocation.free(cupy.cuda.get_current_stream(self._device).ptr)


def _hidden_from_the_collector(owner: _Owner) -> object:
    """The collector runs a cycle's finalizers in any order, and another may still use the array.

    It cannot see into a NumPy array, so an owner in one goes only when its last reference does.
    """
    holder = numpy.empty(1, object)
    holder[0] = owner
    return holder


class Allocator:
    """A pool for each GPU. CuPy's own `get_default_memory_pool()` knows nothing of them."""

    def __init__(
        self, *, compact: bool = False, limit_bytes: int | None = None, map_pages: bool = True
    ) -> None:
        if int(cupy.__version__.split(".")[0]) < OLDEST_RELEASE:
            raise RuntimeError(
                f"allocbench's pool needs CuPy {OLDEST_RELEASE} or later, and this is "
                f"{cupy.__version__}"
            )
        self._compact, self._limit_bytes, self._map_pages = compact, limit_bytes, map_pages
        self._pools: dict[int, tuple[native.Pool, int | None]] = {}  # Each with its limit.

    def pool(self, device: int | None = None) -> native.Pool:
        """By default, the current GPU's. It has `trim()`, `stats()` and `set_limit(bytes)`."""
        if device is None:
            device = cupy.cuda.runtime.getDevice()
        if device not in self._pools:
            limit = self._limit_bytes
            if limit is None:
                with cupy.cuda.Device(device):
                    limit = cupy.get_default_memory_pool().get_limit() or None
            pool = native.Pool(device, self._compact, limit, self._map_pages)
            self._pools.setdefault(device, (pool, limit))
        return self._pools[device][0]

    def __call__(self, size: int) -> cupy.cuda.MemoryPointer:
        device = cupy.cuda.runtime.getDevice()
        pool, stream = self.pool(device), cupy.cuda.get_current_stream(device).ptr
        try:
            allocation = pool.allocate(size, stream)
        except MemoryError:
            allocation = self._allocate_after_collecting(size, device, stream)
        owner = _hidden_from_the_collector(_Owner(allocation, device))
        return cupy.cuda.MemoryPointer(
            cupy.cuda.UnownedMemory(allocation.address, size, owner, device), 0
        )

    def _allocate_after_collecting(self, size: int, device: int, stream: int) -> native.Allocation:
        pool, limit = self._pools[device]
        gc.collect()
        # Arrays made before use_pool leave their memory there.
        cupy.get_default_memory_pool().free_all_blocks()
        try:
            return pool.allocate(size, stream)
        except MemoryError as error:
            reserved = pool.stats()["reserved_bytes"]
            raise cupy.cuda.memory.OutOfMemoryError(size, reserved, limit or 0) from error


def use_pool(
    *, compact: bool = False, limit_bytes: int | None = None, map_pages: bool = True
) -> Allocator:
    """Make the pool CuPy's allocator. Arrays made earlier keep their memory.

    With no `limit_bytes` it takes the limit of CuPy's own pool, which CUPY_GPU_MEMORY_LIMIT sets.
    Without `map_pages` it grows by cudaMalloc, which fragments more but suits cudaIpcGetMemHandle.
    """
    allocator = Allocator(compact=compact, limit_bytes=limit_bytes, map_pages=map_pages)
    cupy.cuda.set_allocator(allocator)
    return allocator
