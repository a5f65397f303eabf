"""Uploads, downloads and copies for any array that speaks DLPack."""

import ctypes
import functools
import itertools
import math
from typing import Any, Protocol

import numpy

from allocbench._support.native import native

_CPU, _CUDA, _PINNED = 1, 2, 3
_LEGACY_STREAM, _NO_WAITING = 1, -1
_MAX_AXES = 8


class SupportsDlpack(Protocol):
    def __dlpack__(self) -> Any: ...
    def __dlpack_device__(self) -> tuple[Any, int]: ...


class Array:
    """Row-major elements that any library's `from_dlpack` takes with no copy."""

    def __init__(
        self, memory: object, address: int, like: native.Foreign, device: tuple[int, int]
    ) -> None:
        self.shape = tuple(like.shape)
        self._memory = memory
        self._device = device
        self._exported = native.export(memory, address, self.shape, like.dtype, device)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._device

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        device = self._device if dl_device is None else (int(dl_device[0]), dl_device[1])
        if device == self._device and not copy:
            if isinstance(self._memory, native.Allocation):
                self._memory.share(None if stream == _NO_WAITING else _handle(stream))
            return self._exported.__dlpack__(max_version=max_version)
        if copy is False:
            raise BufferError(f"an array on DLPack device {self._device} needs a copy for {device}")
        capsule = self._copied_to(device).__dlpack__(stream=stream, max_version=max_version)
        native.mark_as_copy(capsule)
        return capsule

    def _copied_to(self, device: tuple[int, int]) -> "Array":
        kind, index = device
        if kind != _CUDA and device != (_CPU, 0):
            raise BufferError(f"cannot export to DLPack device {device}")
        if self._device[0] == _CPU:
            return upload(self, device=index) if kind == _CUDA else _host_copy(self)
        if device == self._device:
            return _device_copy(self, index)
        return upload(download(self), device=index) if kind == _CUDA else download(self)


def upload(array: SupportsDlpack, *, device: int | None = None, stream: int | None = None) -> Array:
    """Copy a host array to a GPU, by default the current one. The source may change on return.

    `stream` is the handle of the stream to copy on; by default, the legacy default stream.
    """
    if (kind := _device_of(array)[0]) not in (_CPU, _PINNED):
        raise ValueError(f"upload needs an array in host memory, not on DLPack device type {kind}")
    source = _take(array)
    device = native.current_device() if device is None else device
    handle = _handle(stream)
    block = pool(device).allocate(_size(source), handle)
    transfer = native.Transfer(True, device, handle, native.is_pinned(source.address, device))
    _add_elements(transfer, block.address, source)
    _run(transfer, device, handle)
    block.mark_ready(handle)
    return Array(block, block.address, source, (_CUDA, device))


def download(array: SupportsDlpack, *, stream: int | None = None) -> Array:
    """Copy a GPU array to new host memory, once its producer's work on it is done."""
    kind, device = _device_of(array)
    if kind != _CUDA:
        raise ValueError(f"download needs an array on a GPU, not on DLPack device type {kind}")
    handle = _handle(stream)
    source = _take(array, stream=handle)
    memory = numpy.empty(_size(source), numpy.uint8)
    native.prefer_huge_pages(memory.ctypes.data, memory.size)
    transfer = native.Transfer(False, device, handle, False)
    _add_elements(transfer, memory.ctypes.data, source)
    _run(transfer, device, handle)
    return Array(memory, memory.ctypes.data, source, (_CPU, 0))


def copy(to: SupportsDlpack, source: SupportsDlpack, *, stream: int | None = None) -> None:
    """Copy between two arrays of one shape on one GPU, in any layouts, converting the type.

    It is complete on return, unless `stream` gives the handle of a stream to queue it on. Both
    arrays must then live until that stream has done it.
    """
    kind, device = _device_of(to)
    if kind != _CUDA or _device_of(source) != (kind, device):
        raise ValueError("copy needs both arrays on one GPU")
    handle = _handle(stream)
    origin = _take(source, stream=handle)
    capsule = _capsule(to, stream=handle)
    try:
        target = native.Foreign.writable(capsule)
    except TypeError:
        raise ValueError("cannot copy into a read-only array") from None
    if target.shape != origin.shape:
        raise ValueError(f"cannot copy shape {origin.shape} into shape {target.shape}")
    native.copy(target.shape, _side(target), _side(origin), device, handle)
    if stream is None:
        native.synchronize(device, handle)


@functools.cache
def pool(device: int, /) -> native.Pool:
    """Where uploads to this GPU get their memory. It has `trim()` and `stats()`."""
    return native.Pool(device, False, None)


def _handle(stream: int | None) -> int:
    if stream is not None and (not isinstance(stream, int) or stream < 0):
        raise TypeError(f"a stream is given by its handle, as a whole number, not {stream!r}")
    return stream or _LEGACY_STREAM


def _device_of(array: SupportsDlpack) -> tuple[int, int]:
    if not hasattr(array, "__dlpack_device__"):
        raise TypeError(f"{type(array).__name__} does not speak DLPack")
    kind, index = array.__dlpack_device__()
    return int(kind), index


def _capsule(array: Any, **options: int) -> object:
    try:
        return array.__dlpack__(max_version=(1, 0), **options)
    except TypeError:  # a producer from before DLPack 1.0
        return array.__dlpack__(**options)


def _take(array: Any, **options: int) -> native.Foreign:
    return native.Foreign(_capsule(array, **options))


def _side(array: native.Foreign) -> tuple[int, tuple[int, ...], int]:
    """As `native.copy` takes it."""
    if array.element_type is None:
        raise TypeError(f"copy takes {', '.join(native.ELEMENT_TYPES)}, not DLPack's {array.dtype}")
    strides = [stride // _item_size(array) for stride in _byte_strides(array)]
    return array.address, tuple(strides), array.element_type


def _item_size(array: native.Foreign) -> int:
    _, bits, lanes = array.dtype
    if bits * lanes % 8:
        raise ValueError(f"elements of {bits * lanes} bits are not whole bytes")
    return bits * lanes // 8


def _byte_strides(array: native.Foreign) -> list[int]:
    """They wrap as addresses do, which CuPy's negative strides rely on."""
    return [ctypes.c_int64(stride * _item_size(array)).value for stride in array.strides]


def _size(array: native.Foreign) -> int:
    return math.prod(array.shape) * _item_size(array)


def _add_elements(transfer: native.Transfer, to: int, source: native.Foreign) -> None:
    """To row-major order. Whatever they are, they go as the widest integers that fit."""
    if _size(source) == 0:
        return
    strides = _byte_strides(source)
    width = math.gcd(8, source.address, _item_size(source), *strides)
    axes = [(_item_size(source) // width, 1)]
    for extent, stride in zip(reversed(source.shape), reversed(strides), strict=True):
        if stride == axes[0][0] * axes[0][1] * width:
            axes[0] = extent * axes[0][0], axes[0][1]
        elif extent != 1:
            axes.insert(0, (extent, stride // width))
    element = native.ELEMENT_TYPES.index(f"uint{8 * width}")
    # A piece has a limited number of axes, so each index of any further ones is a piece.
    outer = axes[:-_MAX_AXES]
    shape, steps = zip(*axes[-_MAX_AXES:], strict=True)
    dense = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    offsets = itertools.product(*([i * step for i in range(extent)] for extent, step in outer))
    for number, offset in enumerate(offsets):
        target = to + number * math.prod(shape) * width, dense, element
        transfer.add(shape, target, (source.address + sum(offset) * width, steps, element))


def _run(transfer: native.Transfer, device: int, handle: int) -> None:
    if transfer.scratch_bytes == 0:
        return transfer.run(0, False)
    scratch = pool(device).allocate(transfer.scratch_bytes, handle)
    try:
        return transfer.run(scratch.address, False)
    finally:
        scratch.free_on(handle)


def _host_copy(array: Array) -> Array:
    source = _take(array)
    memory = numpy.empty(_size(source), numpy.uint8)
    ctypes.memmove(memory.ctypes.data, source.address, memory.size)
    return Array(memory, memory.ctypes.data, source, (_CPU, 0))


def _device_copy(array: Array, device: int) -> Array:
    source = _take(array, stream=_LEGACY_STREAM)
    block = pool(device).allocate(_size(source), _LEGACY_STREAM)
    byte = native.ELEMENT_TYPES.index("uint8")
    sides = (block.address, (1,), byte), (source.address, (1,), byte)
    native.copy([_size(source)], *sides, device, _LEGACY_STREAM)
    block.mark_ready(_LEGACY_STREAM)
    return Array(block, block.address, source, (_CUDA, device))
