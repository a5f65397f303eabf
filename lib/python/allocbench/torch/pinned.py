"""Pinned tensors that are quick to get, take no more memory than they need, and give it back."""

import sys
from collections.abc import Sequence
from functools import cached_property
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.nn import Module
from torch.utils.data._utils.pin_memory import pin_memory

from allocbench._support.native import native
from allocbench.torch.batches import Rebuilder
from allocbench.torch.plain import TORCH, inspect, nothing_watches

Batch = TypeVar("Batch")

# A smaller tensor is not worth a registration. PyTorch's allocator serves a few of them, and the
# rest share blocks.
_SMALL_BYTES = 128 << 10
_FEW_SMALL_BYTES = 1 << 20
_SHARED_BLOCK_BYTES = 2 << 20
_ALIGNMENT = 512
# PyTorch pins so little as quickly as we do, and reuses it sooner.
_MIN_BATCH_BYTES = 4 << 20
# How long the memory of `pin` lies idle before it is given back: enough for a loop to reuse it.
_PIN_KEEP_MS = 250


class PinnedTensors:
    """Makes the pinned tensors of one call. Freed memory is kept for `keep_ms`, for later calls."""

    def __init__(self, keep_ms: int = 10_000) -> None:
        self._keep_ms = keep_ms
        self._small_bytes = 0
        self._shared: Any = ()  # what is left of a block

    def empty(self, shape: Sequence[int], strides: Sequence[int], dtype: torch.dtype) -> Tensor:
        """It has its own storage and its address at once, but must not be used before `pin`."""
        last = sum((extent - 1) * stride for extent, stride in zip(shape, strides, strict=True))
        size = 0 if 0 in shape else (last + 1) * dtype.itemsize
        if size >= _SMALL_BYTES:
            block = self._batch.add(size)
        elif size == 0 or self._small_bytes < _FEW_SMALL_BYTES:
            self._small_bytes += size
            return torch.empty_strided(shape, strides, dtype=dtype, device="cpu", pin_memory=True)
        else:
            if len(self._shared) < size:
                self._shared = self._batch.add(_SHARED_BLOCK_BYTES)
            block, self._shared = self._shared[:size], self._shared[size + -size % _ALIGNMENT :]
        storage = torch.from_numpy(block).untyped_storage()
        return torch.empty(0, dtype=dtype, device="cpu").set_(storage, 0, shape, strides)

    def pin(self) -> None:
        """Makes the tensors so far ready. Raises MemoryError if the host lacks room for them."""
        if "_batch" in vars(self):
            self._batch.pin()

    @cached_property
    def _batch(self) -> native.PinnedBatch:
        return native.PinnedBatch(torch.cuda.current_device(), self._keep_ms)


def pin(batch: Batch) -> Batch:
    """What `pin_memory()` gives, for a tensor or each one in a nested batch.

    A module's parameters, gradients and buffers are pinned in place. Parameters and state dicts
    keep their ties. Raises MemoryError if the host lacks room, and TypeError for an object that
    holds tensors and has no `pin_memory`.
    """
    lone: Any = batch
    if type(lone) is Tensor:
        if lone.numel() * lone.itemsize < _MIN_BATCH_BYTES:
            return lone.pin_memory()
    elif nothing_watches() and (
        few := TORCH.move_slight(lone, sys.maxsize, _MIN_BATCH_BYTES, Tensor.pin_memory)
    ):
        return few
    pinner = _Pinner()
    result: Batch = Rebuilder("pin_memory", pinner.move, _pin_other, pinner.finish).rebuild(batch)
    pinner.finish()
    return result


class _Pinner:
    """Makes each result at once. The values come with `finish`."""

    def __init__(self) -> None:
        self._may_help = nothing_watches() and torch.cuda.is_available()
        self._memory = PinnedTensors(_PIN_KEEP_MS)
        self._copies: list[tuple[Tensor, Tensor]] = []
        self._moved: dict[object, tuple[Tensor, Tensor]] = {}

    def move(self, source: Tensor, ties: int) -> Tensor:
        plain = inspect(source) if self._may_help else None
        if plain is None or plain.gpu >= 0 or source.is_pinned():
            return source.pin_memory()
        form = plain.shape, plain.strides, plain.dtype
        is_tracked = plain.requires_grad and torch.is_grad_enabled()
        view = ties, id(source) if is_tracked else plain.address, form
        if not ties or view not in self._moved:
            self._moved[view] = self._memory.empty(*form), source
            self._copies.append(self._moved[view])
        return self._moved[view][0]

    def finish(self) -> None:
        self._memory.pin()
        for to, source in self._copies:
            to.copy_(source)
        self._copies.clear()


def _pin_other(leaf: Any) -> Any:
    if not isinstance(leaf, Module) or hasattr(leaf, "pin_memory"):
        return pin_memory(leaf)
    tensors = [*leaf.parameters(), *leaf.buffers()]
    tensors += [each.grad for each in leaf.parameters() if each.grad is not None]
    pinner = _Pinner()
    with torch.no_grad():
        pinned = {id(each): pinner.move(each, id(leaf)) for each in tensors}
        pinner.finish()
    return leaf._apply(lambda each: pinned[id(each)] if id(each) in pinned else each.pin_memory())
