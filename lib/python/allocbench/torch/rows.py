"""Rows from all over host memory, uploaded as one tensor."""

from collections.abc import Sequence
from typing import Any

import numpy
import torch
from torch import Tensor
from torch._prims_common import suggest_memory_format

from allocbench.torch.copies import to_device
from allocbench.torch.plain import (
    LINK_PAIRS,
    DeviceName,
    is_plain,
    is_tracked,
    nothing_watches,
    span_of,
)
from allocbench.torch.transfers import Transfers, gpu_index, side

# Below these PyTorch is as quick: for the whole result, and for each tensor of a stack.
_MIN_BYTES = 512 << 10
_MIN_ITEM_BYTES = 16 << 10
_MAX_AXES = 8


def gather(table: Tensor, index: Any, device: DeviceName = None) -> Tensor:
    """What `table[index].cuda(device)` gives."""
    places = _row_numbers(table, index) if nothing_watches() else None
    if places is None:
        return to_device(table[index], device)
    gpu = gpu_index(device)
    result = torch.empty((*index.shape, *table.shape[1:]), dtype=table.dtype, device=gpu)
    rows = result.view(-1, *table.shape[1:])
    element = LINK_PAIRS[table.dtype, table.dtype][0]
    transfers = Transfers(up=True)
    sides = side(rows, element), side(table, element)
    try:
        transfers.on(gpu).add_gather(rows.shape, *sides, len(table), places.data_ptr())
    except IndexError:
        return to_device(table[index], device)  # for PyTorch's own error
    transfers.finish()
    return result


def stack(tensors: Sequence[Tensor], device: DeviceName = None) -> Tensor:
    """What `torch.stack(tensors).cuda(device)` gives."""
    if not (nothing_watches() and _are_large_and_alike(tensors)):
        return to_device(torch.stack(tensors), device)
    first, gpu = tensors[0], gpu_index(device)
    shape = (len(tensors), *first.shape)
    result = torch.empty_strided(shape, _stacked_strides(tensors), dtype=first.dtype, device=gpu)
    element = LINK_PAIRS[first.dtype, first.dtype][0]
    transfers = Transfers(up=True)
    addresses = [tensor.data_ptr() for tensor in tensors]
    transfers.on(gpu).add_stack(shape, side(result, element), side(first, element), addresses)
    transfers.finish()
    return result


def _is_readable(tensor: Tensor) -> bool:
    return (
        is_plain(tensor)
        and tensor.is_cpu
        and not is_tracked(tensor)
        and span_of(tensor) != 0
        and tensor.data_ptr() != 0
    )


def _row_numbers(table: Tensor, index: Any) -> Tensor | None:
    """As contiguous 64-bit integers, if they pick enough whole rows, for a contiguous result."""
    if type(index) is numpy.ndarray and index.dtype in ("int64", "int32") and index.flags.carray:
        index = torch.from_numpy(index)
    if not (
        type(index) is Tensor
        and is_plain(table)
        and 0 < table.dim() <= _MAX_AXES
        and index.numel() * table.nbytes >= _MIN_BYTES * table.shape[0]
        and index.dtype in (torch.int64, torch.int32)
        and index.dim() != 0
        and (table.dtype, table.dtype) in LINK_PAIRS
        and _is_readable(table)
        and _is_readable(index)
        and index.is_contiguous()
        and all(_descends(each.stride()) for each in (table, index))
    ):
        return None
    return index.long()


def _descends(strides: tuple[int, ...]) -> bool:
    """PyTorch's result keeps the order that its table's axes have in memory."""
    return list(strides) == sorted(strides, reverse=True) and strides[-1] > 0


def _are_large_and_alike(tensors: Sequence[Tensor]) -> bool:
    if not (isinstance(tensors, list | tuple) and tensors and is_plain(first := tensors[0])):
        return False
    form = first.dtype, first.shape, first.stride()
    return (
        first.nbytes >= max(_MIN_ITEM_BYTES, _MIN_BYTES // len(tensors))
        and first.dim() < _MAX_AXES
        and (first.dtype, first.dtype) in LINK_PAIRS
        and all(_is_readable(x) and (x.dtype, x.shape, x.stride()) == form for x in tensors)
    )


def _stacked_strides(tensors: Sequence[Tensor]) -> tuple[int, ...]:
    """PyTorch joins them along their first axis, in their own format, and then splits that axis."""
    first, count = tensors[0], len(tensors)
    shape, layout = (count * first.shape[0], *first.shape[1:]), suggest_memory_format(first)
    joined = torch.empty(shape, device="meta", memory_format=layout)
    return joined.view(count, *first.shape).stride()
