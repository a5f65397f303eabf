"""Rows from all over one side's memory, sent across the link as one transfer."""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy
import torch
from torch import Tensor
from torch._C import _increment_version
from torch._prims_common import suggest_memory_format

from allocbench._support.native import native
from allocbench.torch.copies import to_device
from allocbench.torch.movers import uploader
from allocbench.torch.plain import (
    LINK_PAIRS,
    TORCH,
    DeviceName,
    current_stream,
    inspect,
    is_frozen,
    is_host,
    keep_for_stream,
    nothing_watches,
)

# Below these PyTorch is as quick: for the whole result, and for each tensor of a stack.
_MIN_BYTES = 256 << 10
_MIN_ITEM_BYTES = 8 << 10
_MAX_AXES = 8
_INDEX_TYPES = (torch.int64, torch.int32)
_BYTE = native.ELEMENT_TYPES.index("uint8")


def gather(table: Tensor, index: Any, device: DeviceName = None) -> Tensor:
    """What `table[index].cuda(device)` gives."""
    places = _row_numbers(table, index) if nothing_watches() and not is_host(device) else None
    if places is None or not (transfer := (mover := uploader(device)).on(mover.target())):
        return to_device(table[index], device)
    result = torch.empty((*index.shape, *table.shape[1:]), dtype=table.dtype, device=mover.target())
    rows = result.view(-1, *table.shape[1:])
    try:
        transfer.add_gather(rows.shape, _side(rows), _side(table), len(table), places.data_ptr())
    except IndexError:
        return to_device(table[index], device)  # for PyTorch's own error
    mover.finish()
    return result


def stack(tensors: Sequence[Tensor], device: DeviceName = None) -> Tensor:
    """What `torch.stack(tensors).cuda(device)` gives."""
    may_help = nothing_watches() and not is_host(device) and _are_large(tensors)
    addresses = TORCH.addresses_of_alike(tensors, torch.is_grad_enabled()) if may_help else []
    if not addresses or not (transfer := (mover := uploader(device)).on(mover.target())):
        return to_device(torch.stack(tensors), device)
    first = tensors[0]
    shape, strides = (len(tensors), *first.shape), _stacked_strides(first, len(tensors))
    result = torch.empty_strided(shape, strides, dtype=first.dtype, device=mover.target())
    transfer.add_stack(shape, _side(result), _side(first), addresses)
    mover.finish()
    return result


def copy_rows(
    to: Tensor, to_index: Any, source: Tensor, source_index: Any, non_blocking: bool = False
) -> None:
    """What `to[to_index] = source[source_index].to(to.device)` does, with indices on either side.

    With `non_blocking`, pinned memory is read or written in the order of the current stream, as by
    `copy_`. The indices are read during the call, so one on a GPU, or pinned, may wait for the
    stream. Raises IndexError for one out of range, having written nothing.
    """
    places, picks = _as_rows(to_index, to), _as_rows(source_index, source)
    if places is not None and picks is not None and places.shape == picks.shape:
        with contextlib.suppress(IndexError, ValueError):  # PyTorch has the error, or the copy
            if nothing_watches() and _copy_across(to, places, source, picks, non_blocking):
                return
    for rows, tensor in ((picks, source), (places, to)):
        if rows is not None:
            torch.empty((), device="cpu").expand(len(tensor))[rows]  # a GPU's check would end CUDA
    to[_beside(to_index, to)] = source[_beside(source_index, source)].to(to.device)


def _as_rows(index: Any, tensor: Tensor) -> Tensor | None:
    """As contiguous 64-bit integers on the host, if it is an index of the first axis alone."""
    if tensor.dim() == 0:
        return None
    if isinstance(index, slice) and (index.step is None or index.step > 0):
        index = range(len(tensor))[index]
    if isinstance(index, range):
        index = numpy.arange(index.start, index.stop, index.step)
    elif type(index) is list and set(map(type, index)) <= {int}:
        index = numpy.array(index, "int64")
    if type(index) is numpy.ndarray and index.dtype in ("int64", "int32"):
        index = torch.from_numpy(index.copy())
    if type(index) is not Tensor or index.dim() == 0 or index.dtype not in _INDEX_TYPES:
        return None
    if tensor.is_cuda and index.is_pinned():  # which PyTorch would read in stream order
        native.synchronize(tensor.device.index, current_stream(tensor.device.index))
    return index.cpu().long().contiguous()


def _beside(index: Any, tensor: Tensor) -> Any:
    if type(index) is tuple:
        return tuple(_beside(each, tensor) for each in index)
    return index.to(tensor.device) if isinstance(index, Tensor) and index.is_cuda else index


def _copy_across(
    to: Tensor, places: Tensor, source: Tensor, picks: Tensor, non_blocking: bool
) -> bool:
    """Returns False, having done nothing, if PyTorch has to do it."""
    into, out_of = inspect(to), inspect(source)
    if (
        into is None
        or out_of is None
        or (into.gpu < 0) == (out_of.gpu < 0)
        or into.dtype is not out_of.dtype
        or ((into.requires_grad or out_of.requires_grad) and torch.is_grad_enabled())
        or is_frozen(to)
    ):
        return False
    up, width = into.gpu >= 0, to.itemsize
    host, gpu = (out_of, into.gpu) if up else (into, out_of.gpu)
    is_pinned = all(native.is_pinned(host.address + at, gpu) for at in (0, max(host.span - 1, 0)))

    def as_bytes(side: native.PlainTensor, index: Tensor) -> tuple[Any, ...]:
        strides = *(width * stride for stride in side.strides), 1
        return (*side.shape, width), (side.address, strides, _BYTE), index.data_ptr()

    sides = as_bytes(into, places), as_bytes(out_of, picks)
    rows = native.RowCopy(up, gpu, current_stream(gpu), is_pinned, places.numel(), *sides)
    scratch = torch.empty(rows.scratch_bytes, dtype=torch.uint8, device=gpu)
    rows.start(scratch.data_ptr(), not non_blocking)
    _increment_version((to,))
    if non_blocking and is_pinned:
        keep_for_stream([to, source], gpu)
    return True


def _side(tensor: Tensor) -> tuple[int, tuple[int, ...], int]:
    return tensor.data_ptr(), tensor.stride(), LINK_PAIRS[tensor.dtype, tensor.dtype][0]


def _is_readable(tensor: Tensor) -> bool:
    plain = inspect(tensor)
    return (
        plain is not None
        and plain.gpu < 0
        and plain.span != 0
        and not (plain.requires_grad and torch.is_grad_enabled())
        and (plain.dtype, plain.dtype) in LINK_PAIRS
    )


def _row_numbers(table: Tensor, index: Any) -> Tensor | None:
    """As contiguous 64-bit integers, if they pick enough whole rows, for a contiguous result."""
    if type(index) is numpy.ndarray and index.dtype in ("int64", "int32") and index.flags.carray:
        index = torch.from_numpy(index)
    if not (
        type(index) is Tensor
        and _is_readable(table)
        and 0 < table.dim() <= _MAX_AXES
        and index.numel() * table.nbytes >= _MIN_BYTES * table.shape[0]
        and index.dtype in _INDEX_TYPES
        and index.dim() != 0
        and _is_readable(index)
        and index.is_contiguous()
        and all(_descends(each.stride()) for each in (table, index))
    ):
        return None
    return index.long()


def _descends(strides: tuple[int, ...]) -> bool:
    """PyTorch's result keeps the order that its table's axes have in memory."""
    return list(strides) == sorted(strides, reverse=True) and strides[-1] > 0


def _are_large(tensors: Sequence[Tensor]) -> bool:
    """Going by the first."""
    return (
        isinstance(tensors, list | tuple)
        and len(tensors) != 0
        and _is_readable(first := tensors[0])
        and first.nbytes >= max(_MIN_ITEM_BYTES, _MIN_BYTES // len(tensors))
        and first.dim() < _MAX_AXES
    )


def _stacked_strides(first: Tensor, count: int) -> tuple[int, ...]:
    """PyTorch joins them along their first axis, in their own format, and then splits that axis."""
    shape, layout = (count * first.shape[0], *first.shape[1:]), suggest_memory_format(first)
    joined = torch.empty(shape, device="meta", memory_format=layout)
    return joined.view(count, *first.shape).stride()
