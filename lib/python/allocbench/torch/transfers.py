"""Tensors on their way to or from a GPU, which are gathered into one transfer."""

from typing import Any

import torch
from torch import Tensor
from torch._C._dynamo.guards import _empty_strided_cpu, _empty_strided_cuda

from allocbench.native import native
from allocbench.torch.plain import (
    LINK_PAIRS,
    DeviceName,
    cuda_device,
    current_stream,
    is_plain,
    is_tracked,
    nothing_watches,
    span_of,
)

PRESERVE = torch.preserve_format
_HUGE_PAGE_BYTES = 2 << 20


class Transfers:
    """One for each GPU, on its current stream."""

    def __init__(self, *, up: bool, wait: bool = True) -> None:
        self._up = up
        self._wait = wait and up  # a download is complete anyway
        self._open: dict[int, native.Transfer] = {}
        self._sources: list[Tensor] = []

    def on(self, index: int) -> native.Transfer:
        if index not in self._open:
            self._open[index] = native.Transfer(self._up, index, current_stream(index), False)
        return self._open[index]

    def add(self, to: Tensor, source: Tensor, index: int, *, are_alike: bool = False) -> bool:
        """Both are plain, and of one shape. `are_alike`: both are dense, in one layout and type."""
        if are_alike:
            self.on(index).add_bytes(to.data_ptr(), source.data_ptr(), to.nbytes)
        elif types := LINK_PAIRS.get((to.dtype, source.dtype)):
            try:
                self.on(index).add(to.shape, side(to, types[0]), side(source, types[1]))
            except ValueError:  # too many axes, or a destination that overlaps itself
                return False
        else:
            return False
        self._sources.append(source)
        return True

    def finish(self) -> None:
        while self._open:
            index, transfer = self._open.popitem()
            size = transfer.scratch_bytes
            scratch = torch.empty(size, dtype=torch.uint8, device=index) if size else None
            transfer.run(0 if scratch is None else scratch.data_ptr(), self._wait)
        self._sources.clear()


def side(tensor: Tensor, element_type: int) -> tuple[int, tuple[int, ...], int]:
    return tensor.data_ptr(), tensor.stride(), element_type


def gpu_index(device: DeviceName) -> int:
    index = None if device is None else cuda_device(device).index
    return torch.cuda.current_device() if index is None else index


class Mover:
    """Makes each result at once, as `Tensor.to` would. Its values come with `finish`."""

    def __init__(self, transfers: Transfers) -> None:
        self.finish = transfers.finish
        self._transfers = transfers
        self._may_help = nothing_watches()
        self._moved: dict[object, tuple[Tensor, Tensor]] = {}

    def move(self, source: Tensor, dtype: torch.dtype | None, layout: Any) -> Tensor:
        """Tensors that are one view of one memory give results that are too."""
        if not self._may_help:
            return self.by_pytorch(source, dtype, layout)
        is_ours = self._is_ours(source)
        view: object = id(source)
        if is_ours and not source.requires_grad:
            view = source.data_ptr() or view, source.dtype, source.shape, source.stride()
        if tie := self._moved.get(view):
            return tie[1] if tie[0] is source else tie[1].detach()
        result = self._queue(source, dtype, layout) if is_ours else None
        if result is None:
            result = self.by_pytorch(source, dtype, layout)
        self._moved[view] = source, result
        return result

    def queue(self, source: Tensor, dtype: torch.dtype | None, layout: Any) -> Tensor | None:
        """None if PyTorch has to move it."""
        is_ours = self._may_help and self._is_ours(source)
        return self._queue(source, dtype, layout) if is_ours else None

    def by_pytorch(self, source: Any, dtype: torch.dtype | None, layout: Any) -> Any:
        """For a tensor, or anything else that has its methods."""
        raise NotImplementedError

    def _is_ours(self, source: Tensor) -> bool:
        raise NotImplementedError

    def _gpu_for(self, source: Tensor) -> int | None:
        raise NotImplementedError

    def _empty(self, shape: tuple[int, ...], strides: tuple[int, ...], dtype: Any) -> Tensor:
        raise NotImplementedError

    def _queue(self, source: Tensor, dtype: torch.dtype | None, layout: Any) -> Tensor | None:
        if not (span_of(source) and source.data_ptr()) or is_tracked(source):
            return None
        if (index := self._gpu_for(source)) is None:
            return None
        own_type, strides = source.dtype, source.stride()
        dtype = dtype or own_type
        if dtype is not own_type and (dtype, own_type) not in LINK_PAIRS:
            return None
        result_strides = strides
        if layout is not PRESERVE or not source.is_contiguous():
            result_strides = torch.empty_like(source, device="meta", memory_format=layout).stride()
        result = self._empty(tuple(source.shape), result_strides, dtype)
        are_alike = dtype is own_type and strides == result_strides
        return result if self._transfers.add(result, source, index, are_alike=are_alike) else None


class Uploader(Mover):
    def __init__(self, device: DeviceName, *, non_blocking: bool) -> None:
        super().__init__(Transfers(up=True, wait=not non_blocking))
        self._device = device
        self._non_blocking = non_blocking
        self._index: int | None = None  # CUDA starts only once there is a tensor
        self._is_current = self._is_capturing = False

    def by_pytorch(self, source: Any, dtype: torch.dtype | None, layout: Any) -> Any:
        device = self._device
        if options := _options(dtype, layout):
            waits = {"non_blocking": True} if self._non_blocking else {}
            return source.to(device=cuda_device(device), **options, **waits)
        if isinstance(source, Tensor):
            return source.cuda(device, self._non_blocking)
        return source.cuda() if device is None else source.cuda(device)

    def _is_ours(self, source: Tensor) -> bool:
        return is_plain(source) and source.is_cpu

    def _gpu_for(self, source: Tensor) -> int | None:
        if self._index is None:
            self._index = gpu_index(self._device)
            self._is_current = self._device is None or self._index == torch.cuda.current_device()
            self._is_capturing = torch.cuda.is_current_stream_capturing()
        # The GPU reads pinned memory by itself, and in the stream's order.
        if self._is_capturing or native.is_pinned(source.data_ptr(), self._index):
            return None
        return self._index

    def _empty(self, shape: tuple[int, ...], strides: tuple[int, ...], dtype: Any) -> Tensor:
        if self._is_current:  # half the cost, by the way that torch.compile's programs allocate
            return _empty_strided_cuda(shape, strides, dtype)
        return torch.empty_strided(shape, strides, dtype=dtype, device=self._index)


class Downloader(Mover):
    def __init__(self) -> None:
        super().__init__(Transfers(up=False))

    def by_pytorch(self, source: Any, dtype: torch.dtype | None, layout: Any) -> Any:
        options = _options(dtype, layout)
        return source.to(device="cpu", **options) if options else source.cpu()

    def _is_ours(self, source: Tensor) -> bool:
        return is_plain(source) and source.is_cuda

    def _gpu_for(self, source: Tensor) -> int | None:
        return source.get_device()

    def _empty(self, shape: tuple[int, ...], strides: tuple[int, ...], dtype: Any) -> Tensor:
        result = _empty_strided_cpu(shape, strides, dtype)
        if result.nbytes >= _HUGE_PAGE_BYTES:
            native.prefer_huge_pages(result.data_ptr(), result.nbytes)
        return result


def _options(dtype: torch.dtype | None, layout: Any) -> dict[str, Any]:
    """Only those that are set, since another class's `to` may not take them."""
    options: dict[str, Any] = {} if dtype is None else {"dtype": dtype}
    return options if layout is PRESERVE else options | {"memory_format": layout}
