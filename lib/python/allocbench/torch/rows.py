"""Rows from all over host memory, uploaded as one tensor."""

from collections.abc import Sequence
from typing import Any

import numpy
import torch
from torch import Tensor
from torch._prims_common import suggest_memory_format

from allocbench.torch.copies import to_device
from allocbench.torch.movers import uploader
from allocbench.torch.plain import (
    LINK_PAIRS,
    TORCH,
    DeviceName,
    inspect,
    is_host,
    nothing_watches,
)

# Below these PyTorch is as quick: for the whole result, and for each tensor of a stack.
_MIN_BYTES = 512 << 10
_MIN_ITEM_BYTES = 8 << 10
_MAX_AXES = 8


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
        and index.dtype in (torch.int64, torch.int32)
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
