"""`.cuda()`, `.cpu()` and `.to()` as one staged transfer."""

import itertools
from typing import Any, TypeVar, cast

import torch
from torch import Tensor
from torch._C import _increment_version

from allocbench.native import native
from allocbench.torch.batches import Rebuilder, paired
from allocbench.torch.modules import move_module
from allocbench.torch.plain import (
    DeviceName,
    is_plain,
    is_tracked,
    is_writable,
    nothing_watches,
    span_of,
)
from allocbench.torch.transfers import PRESERVE, Downloader, Mover, Transfers, Uploader

Batch = TypeVar("Batch")

# For a lone tensor below this, finding out whether to help would cost a tenth of PyTorch's copy.
_MIN_BYTES = 2 << 20
# From this size, the GPU is quicker writing pinned memory by itself.
_MIN_PINNED_BYTES = 256 << 10
_RANKS = {torch.channels_last: 4, torch.channels_last_3d: 5}


def to_device(
    batch: Batch,
    device: DeviceName | torch.dtype = None,
    non_blocking: bool | torch.dtype = False,
    *,
    dtype: torch.dtype | None = None,
    memory_format: torch.memory_format = PRESERVE,
) -> Batch:
    """What `.cuda()` or `.to()` gives, for a tensor, a module, or each one in a nested batch.

    As in `.to()`, the type may come after the device, or in its place. With `non_blocking` the
    result is ready in the order of the current stream. A pageable source may be changed at once
    either way.
    """
    lone: Any = batch
    if isinstance(device, torch.dtype):
        device, dtype = None, _only_type(device, dtype)
    if not isinstance(non_blocking, int):
        non_blocking, dtype = False, _only_type(non_blocking, dtype)
    if (
        type(lone) is Tensor
        and dtype is None
        and memory_format is PRESERVE
        and (lone.numel() * lone.itemsize < _MIN_BYTES or _is_pinned(lone))
    ):
        return cast(Batch, lone.cuda(device, non_blocking))
    mover = Uploader(device, non_blocking=bool(non_blocking))
    return cast(Batch, _move(batch, mover, "cuda", dtype, memory_format or PRESERVE))


def to_host(batch: Batch, *, dtype: torch.dtype | None = None, out: Batch | None = None) -> Batch:
    """What `.cpu()` or `.to()` gives, for a tensor, a module, or each one in a nested batch.

    `out` is a batch of the same form, whose host tensors are filled as by `copy_`, and returned.
    """
    lone: Any = batch
    if out is not None:
        if dtype is not None:
            raise TypeError("to_host takes dtype or out, whose tensors have their own types")
        _fill(list(paired(batch, out)))
        return out
    if type(lone) is Tensor and dtype is None and lone.numel() * lone.itemsize < _MIN_BYTES:
        return cast(Batch, lone.cpu())
    return cast(Batch, _move(batch, Downloader(), "cpu", dtype, PRESERVE))


def _is_pinned(tensor: Tensor) -> bool:
    return nothing_watches() and tensor.layout is torch.strided and tensor.is_pinned()


def _only_type(positional: object, keyword: torch.dtype | None) -> torch.dtype:
    if not isinstance(positional, torch.dtype):
        raise TypeError(f"after the device comes non_blocking or a dtype, not {positional!r}")
    if keyword is not None:
        raise TypeError("to_device got two types")
    return positional


def _move(batch: Any, mover: Mover, method: str, dtype: torch.dtype | None, layout: Any) -> Any:
    if not (dtype is None or isinstance(dtype, torch.dtype)):
        raise TypeError(f"dtype must be a torch.dtype, not {dtype!r}")

    def move_leaf(leaf: Any) -> Any:
        if isinstance(leaf, Tensor):
            if dtype is None and layout is PRESERVE:
                return mover.move(leaf, None, PRESERVE)
            fits = _RANKS.get(layout, leaf.dim()) == leaf.dim()
            return mover.move(leaf, _type_in_batch(leaf, dtype), layout if fits else PRESERVE)
        mover.finish()  # it may change its tensors in place, and the batch may hold them too
        if isinstance(leaf, torch.nn.Module):
            return move_module(leaf, lambda: mover.by_pytorch(leaf, dtype, layout))
        return mover.by_pytorch(leaf, dtype, layout)

    if isinstance(batch, Tensor):
        result = mover.move(batch, dtype, layout)
    else:
        result = Rebuilder(method, move_leaf, mover.finish).rebuild(batch)
    mover.finish()
    return result


def _type_in_batch(tensor: Tensor, dtype: torch.dtype | None) -> torch.dtype | None:
    """Only tensors of its own kind take it, so that labels and masks survive."""
    if dtype is None:
        return None
    kinds = {(t.is_floating_point, t.is_complex, t is torch.bool) for t in (dtype, tensor.dtype)}
    return dtype if len(kinds) == 1 else None


def _fill(pairs: list[tuple[Tensor, Tensor]]) -> None:
    transfers = Transfers(up=False)
    ours = _separate_pairs(pairs) if nothing_watches() else {}
    filled = []
    for index, (to, source) in enumerate(pairs):
        is_repeat = ours.get(index, index) != index
        if is_repeat or (index in ours and transfers.add(to, source, source.get_device())):
            filled.append(to)
        else:
            to.copy_(source)
    transfers.finish()
    _increment_version(filled)


def _separate_pairs(pairs: list[tuple[Tensor, Tensor]]) -> dict[int, int]:
    """Those that can be copied in any order, each with the first that is the very same copy."""
    firsts: dict[object, int] = {}
    ours, spans = {}, []
    for index, (to, source) in enumerate(pairs):
        if not (is_plain(to) and is_plain(source)):
            return {}
        if not (span := span_of(to)) or not span_of(source):
            continue
        views = tuple((x.data_ptr(), x.dtype, x.shape, x.stride()) for x in (to, source))
        if (first := firsts.setdefault(views, index)) == index:
            spans.append((to.data_ptr(), span))
        if source.is_cpu:
            spans.append((source.data_ptr(), span_of(source)))
        elif _may_download(to, source):
            ours[index] = first
    spans.sort()
    overlap = any(start + size > after for (start, size), (after, _) in itertools.pairwise(spans))
    return {} if overlap else ours


def _may_download(to: Tensor, source: Tensor) -> bool:
    if not (source.is_cuda and source.data_ptr() and is_writable(to)) or is_tracked(source):
        return False
    is_direct = to.nbytes >= _MIN_PINNED_BYTES and to.dtype is source.dtype
    return not (is_direct and native.is_pinned(to.data_ptr(), source.get_device()))
