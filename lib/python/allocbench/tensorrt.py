"""The pool as TensorRT's allocator: `runtime.gpu_allocator = Allocator()`."""

import importlib
import importlib.util

from allocbench._support.native import native
from allocbench._support.text import notice

_PACKAGE = next(filter(importlib.util.find_spec, ("tensorrt", "tensorrt_lean")), None)
if _PACKAGE is None:
    raise ModuleNotFoundError("allocbench.tensorrt needs the tensorrt or tensorrt_lean package")
_tensorrt = importlib.import_module(_PACKAGE)

_NULL = 0  # TensorRT's manual asks for None, at which its bindings print an error.
_LEAST_ALIGNMENT = 512
_LEGACY_STREAM_HANDLES = (0, 1)


class Allocator(_tensorrt.IGpuAsyncAllocator):  # type: ignore[misc, name-defined]
    """A pool for each GPU. TensorRT's calls cannot raise, so a failure is null or False."""

    def __init__(
        self, *, compact: bool = False, limit_bytes: int | None = None, map_pages: bool = True
    ) -> None:
        _tensorrt.IGpuAsyncAllocator.__init__(self)
        self._options = compact, limit_bytes, map_pages
        self._pools: dict[int, native.Pool] = {}
        self._allocations: dict[int, native.Allocation] = {}
        self.pool()  # Bad options, or no GPU, are reported while it is possible to raise.

    def pool(self, device: int | None = None) -> native.Pool:
        """By default, the current GPU's. It has `trim()`, `stats()` and `set_limit(bytes)`."""
        if device is None:
            device = native.current_device()
        if device not in self._pools:
            self._pools.setdefault(device, native.Pool(device, *self._options))
        return self._pools[device]

    def allocate_async(self, size: int, alignment: int, flags: int, stream: int) -> int:
        if size == 0:
            return _NULL
        # Some releases of the bindings swap the last two arguments. The flags are 0 or 1, and
        # those two handles both mean the legacy stream, so the larger is always the right stream.
        stream = max(flags, stream)
        try:
            allocation = self.pool().allocate(size, stream, max(alignment, _LEAST_ALIGNMENT))
        except MemoryError:
            return _NULL  # TensorRT may go on with less, and reports it if it cannot.
        except Exception as error:
            notice(f"cannot allocate for TensorRT: {error}")
            return _NULL
        self._allocations[address := allocation.address] = allocation
        return address

    def deallocate_async(self, memory: int, stream: int) -> bool:
        allocation = self._allocations.pop(memory, None)
        if allocation is None:
            return not memory
        try:
            # TensorRT's stand-in for cudaFree arrives on this stream, whichever used the memory.
            if stream in _LEGACY_STREAM_HANDLES:
                allocation.free_after_gpu()
            else:
                allocation.free_on(stream)
        except Exception as error:
            notice(f"cannot free for TensorRT: {error}")
            return False
        return True

    def reallocate(self, address: int, alignment: int, new_size: int) -> int:
        """Declines, which leaves the block as it is."""
        return _NULL
