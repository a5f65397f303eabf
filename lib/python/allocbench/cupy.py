"""The pool as CuPy's allocator."""

import cupy

from allocbench.native import native


class Allocator:
    """A pool for each GPU. CuPy's own `get_default_memory_pool()` knows nothing of them."""

    def __init__(self, *, compact: bool = False, limit_bytes: int | None = None) -> None:
        self._options = compact, limit_bytes
        self._pools: dict[int, native.Pool] = {}

    def pool(self, device: int | None = None) -> native.Pool:
        """By default, the current GPU's. It has `trim()` and `stats()`."""
        if device is None:
            device = cupy.cuda.runtime.getDevice()
        if device not in self._pools:
            self._pools.setdefault(device, native.Pool(device, *self._options))
        return self._pools[device]

    def __call__(self, size: int) -> cupy.cuda.MemoryPointer:
        device = cupy.cuda.runtime.getDevice()
        pool = self.pool(device)
        try:
            block = pool.allocate(size, cupy.cuda.get_current_stream(device).ptr)
        except MemoryError as error:
            reserved, limit = pool.stats()["reserved_bytes"], self._options[1] or 0
            raise cupy.cuda.memory.OutOfMemoryError(size, reserved, limit) from error
        return cupy.cuda.MemoryPointer(
            cupy.cuda.UnownedMemory(block.address, size, block, device), 0
        )


def use_pool(*, compact: bool = False, limit_bytes: int | None = None) -> Allocator:
    """Make the pool CuPy's allocator. Arrays made earlier keep their memory."""
    allocator = Allocator(compact=compact, limit_bytes=limit_bytes)
    cupy.cuda.set_allocator(allocator)
    return allocator
