"""`.cuda()`, `.cpu()` and `.to()` as one staged transfer."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch._C import _increment_version
from torch.compiler import is_dynamo_compiling

from allocbench._support.native import native
from allocbench.torch.batches import Rebuilder, map_flat, paired
from allocbench.torch.modules import move_module
from allocbench.torch.movers import (
    Layout,
    Move,
    download_by_pytorch,
    downloader,
    upload_by_pytorch,
    uploader,
)
from allocbench.torch.plain import (
    TORCH,
    DeviceName,
    inspect,
    is_convertible_float,
    is_frozen,
    is_host,
    nothing_watches,
)

Batch = TypeVar("Batch")

# Below this, and for so few tensors, finding out whether to help costs more than it would save.
_MIN_BYTES = 2 << 20
_FEW_UP, _FEW_DOWN = 2, 4
_PRESERVE = torch.preserve_format
_RANKS = {torch.channels_last: 4, torch.channels_last_3d: 5}
_is_slight = TORCH.is_slight


def to_device(
    batch: Batch,
    device: DeviceName | torch.dtype | Tensor = None,
    non_blocking: bool | torch.dtype = False,
    *,
    dtype: torch.dtype | None = None,
    memory_format: torch.memory_format = _PRESERVE,
) -> Batch:
    """What `.cuda()` or `.to()` gives, for a tensor, a module, or each one in a nested batch.

    As in `.to()`, the type may come after the device, or in its place, and a tensor stands for its
    device and type. With `non_blocking` the result is ready in the order of the current stream. A
    pageable source may be changed at once either way. Each tensor gets its own memory, but
    parameters and state dicts keep their ties.
    Raises TypeError for an object that holds tensors and has no `to` or `cuda`.
    """
    lone: Any = batch
    if type(device) is torch.dtype:
        device, dtype = None, _only_type(device, dtype)
    elif device is not None and isinstance(device, Tensor):
        like: Tensor = device
        device, dtype = like.device, _only_type(like.dtype, dtype)
    if not isinstance(non_blocking, int):
        non_blocking, dtype = False, _only_type(non_blocking, dtype)
    layout = None if memory_format is _PRESERVE else memory_format
    if device is not None and is_host(device):
        return _download(batch, dtype, layout)
    if dtype is None and layout is None:
        if type(lone) is Tensor:
            if lone.numel() * lone.itemsize < _MIN_BYTES or _is_pinned(lone):
                return lone.cuda(device, non_blocking)
        elif not is_dynamo_compiling() and _is_slight(lone, _FEW_UP, _MIN_BYTES):
            return map_flat(lambda tensor: tensor.cuda(device, non_blocking), lone)
    mover = uploader(device, bool(non_blocking)) if nothing_watches() else None
    by_pytorch = partial(upload_by_pytorch, device, bool(non_blocking))
    return _move(batch, "cuda", mover, by_pytorch, dtype, layout)


def to_host(batch: Batch, *, dtype: torch.dtype | None = None, out: Batch | None = None) -> Batch:
    """What `.cpu()` or `.to()` gives, for a tensor, a module, or each one in a nested batch.

    `out` is a batch of the same form, whose host tensors are filled as by `copy_`, and returned.
    Raises TypeError for an object that holds a GPU's tensors and has no `to` or `cpu`.
    """
    lone: Any = batch
    if out is not None:
        if dtype is not None:
            raise TypeError("to_host takes dtype or out, whose tensors have their own types")
        _fill(list(paired(batch, out)))
        return out
    if dtype is None:
        if type(lone) is Tensor:
            if lone.numel() * lone.itemsize < _MIN_BYTES:
                return lone.cpu()
        elif not is_dynamo_compiling() and _is_slight(lone, _FEW_DOWN, _MIN_BYTES):
            return map_flat(Tensor.cpu, lone)
    return _download(batch, dtype, None)


def _download(batch: Any, dtype: torch.dtype | None, layout: Layout) -> Any:
    mover = downloader() if nothing_watches() else None
    return _move(batch, "cpu", mover, download_by_pytorch, dtype, layout)


def _is_pinned(tensor: Tensor) -> bool:
    return nothing_watches() and tensor.layout is torch.strided and tensor.is_pinned()


def _only_type(positional: object, keyword: torch.dtype | None) -> torch.dtype:
    if not isinstance(positional, torch.dtype):
        raise TypeError(f"after the device comes non_blocking or a dtype, not {positional!r}")
    if keyword is not None:
        raise TypeError("to_device got two types")
    return positional


def _move(
    batch: Any,
    method: str,
    mover: native.Mover | None,
    by_pytorch: Move,
    dtype: torch.dtype | None,
    layout: Layout,
) -> Any:
    if not (dtype is None or isinstance(dtype, torch.dtype)):
        raise TypeError(f"dtype must be a torch.dtype, not {dtype!r}")
    move = mover.move if mover else lambda tensor, _, *options: by_pytorch(tensor, *options)
    finish: Callable[[], None] = (lambda: None) if mover is None else mover.finish

    def move_as_suits(tensor: Tensor, ties: int) -> Tensor:
        fits = layout is None or _RANKS.get(layout, tensor.dim()) == tensor.dim()
        return move(tensor, ties, _type_in_batch(tensor, dtype), layout if fits else None)

    def move_other(leaf: Any) -> Any:
        call = partial(by_pytorch, leaf, dtype, layout)
        return move_module(leaf, call) if isinstance(leaf, torch.nn.Module) else call()

    if isinstance(batch, Tensor):
        result = move(batch, 0, dtype, layout)
    else:
        move_tensor = mover.move if mover and dtype is None and layout is None else move_as_suits
        result = Rebuilder(method, move_tensor, move_other, finish).rebuild(batch)
    finish()
    return result


def _type_in_batch(tensor: Tensor, dtype: torch.dtype | None) -> torch.dtype | None:
    """Only tensors of its own kind take it, so that labels, masks and 4-bit weights survive."""
    if dtype is None:
        return None
    kinds = {
        (t.is_floating_point, is_convertible_float(t), t.is_complex, t is torch.bool)
        for t in (dtype, tensor.dtype)
    }
    return dtype if len(kinds) == 1 else None


def _fill(pairs: list[tuple[Tensor, Tensor]]) -> None:
    distinct = _distinct_copies(pairs) if nothing_watches() else None
    if distinct is None:
        for to, source in pairs:
            to.copy_(source)
        return
    mover, filled = downloader(), []
    for twins in distinct:
        if not is_frozen(twins[0][0]) and mover.fill(*twins[0]):
            filled += [to for to, _ in twins]
        else:
            for to, source in twins:
                to.copy_(source)
    mover.finish()
    _increment_version(filled)


def _distinct_copies(
    pairs: list[tuple[Tensor, Tensor]],
) -> list[list[tuple[Tensor, Tensor]]] | None:
    """Each with the pairs that ask for that very copy. None if their order might matter."""
    copies: dict[object, list[tuple[Tensor, Tensor]]] = {}
    spans = []
    for pair in pairs:
        to, source = map(inspect, pair)
        if to is None or source is None:
            return None
        views = to.address, to.strides, to.dtype, source.address, source.strides, source.dtype
        twins = copies.setdefault((views, to.shape, to.requires_grad, source.requires_grad), [])
        if not twins:
            spans.append((to.address, to.span))
        if source.gpu < 0:
            spans.append((source.address, source.span))
        twins.append(pair)
    spans.sort()
    overlap = any(start + size > after for (start, size), (after, _) in itertools.pairwise(spans))
    return None if overlap else list(copies.values())
