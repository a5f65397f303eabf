"""`.cuda()`, `.cpu()` and `.to()` as one staged transfer."""

from collections.abc import Callable
from functools import partial
from operator import methodcaller
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from allocbench._support.native import native
from allocbench.torch.batches import Rebuilder, paired
from allocbench.torch.fills import fill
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
    cuda_device,
    inspect,
    is_convertible_float,
    is_host,
    nothing_watches,
)

Batch = TypeVar("Batch")

# Below this, and for so few tensors, finding out whether to help costs more than it would save.
_MIN_BYTES = 1 << 20
_FEW = 4
# The same where the host has to gather or convert, which PyTorch does slowly.
_MIN_REWORKED_BYTES = 128 << 10
_PRESERVE = torch.preserve_format
_RANKS = {torch.channels_last: 4, torch.channels_last_3d: 5}
_move_slight = TORCH.move_slight
_upload_small, _download_small = TORCH.upload_small, TORCH.download_small


def to_device(
    batch: Batch,
    device: DeviceName | torch.dtype | Tensor = None,
    non_blocking: bool | torch.dtype = False,
    *,
    dtype: torch.dtype | None = None,
    memory_format: torch.memory_format = _PRESERVE,
    out: Batch | None = None,
) -> Batch:
    """What `.cuda()` or `.to()` gives, for a tensor, a module, or each one in a nested batch.

    As in `.to()`, the type may come after the device, or in its place, and a tensor stands for its
    device and type. Each tensor gets its own memory, but parameters and state dicts keep their
    ties. An optimizer's state is moved in place. `out` is a batch of the same form, whose tensors
    are filled as by `copy_`, and returned.

    With `non_blocking` the result is ready in the order of the current stream. A pinned source is
    read in that order too: it may be freed at once, but not changed. Any other may be either.

    Raises TypeError for an object that holds tensors and has no `to` or `cuda`, and ValueError for
    an `out` of another form.
    """
    lone: Any = batch
    layout = None if memory_format is _PRESERVE else memory_format
    if device is not None or non_blocking is not False:
        if type(device) is torch.dtype:
            device, dtype = None, _only_type(device, dtype)
        elif isinstance(device, Tensor):
            like: Tensor = device
            device, dtype = like.device, _only_type(like.dtype, dtype)
        if not isinstance(non_blocking, int):
            non_blocking, dtype = False, _only_type(non_blocking, dtype)
        if device is not None and is_host(device):
            return _download(batch, bool(non_blocking), dtype, layout, out)
    if out is not None:
        return _into(out, batch, cuda_device(device), bool(non_blocking), dtype or layout)
    is_as_it_is = dtype is None and layout is None
    is_bare = is_as_it_is and device is None and not non_blocking
    if type(lone) is Tensor:
        if _is_slight(lone, layout is None and dtype in (None, lone.dtype)):
            if is_bare and nothing_watches():
                return _upload_small(lone)
            return upload_by_pytorch(device, bool(non_blocking), lone, _checked(dtype), layout)
    elif is_as_it_is and not is_dynamo_compiling():
        is_ours = is_bare and nothing_watches()
        cuda = _upload_small if is_ours else methodcaller("cuda", device, non_blocking)
        # Two uploads that wait gain already, by waiting once.
        if moved := _move_slight(lone, _FEW if non_blocking else 1, _MIN_BYTES, cuda):
            return moved
    by_pytorch = partial(upload_by_pytorch, device, bool(non_blocking))
    mover = uploader(device, bool(non_blocking), by_pytorch) if nothing_watches() else None
    return _move(batch, "cuda", mover, by_pytorch, dtype, layout)


def to_host(
    batch: Batch,
    *,
    non_blocking: bool = False,
    dtype: torch.dtype | None = None,
    out: Batch | None = None,
) -> Batch:
    """What `.cpu()` or `.to()` gives, for a tensor, a module, or each one in a nested batch.

    An optimizer's state is moved in place. `out` is a batch of the same form, whose host tensors
    are filled as by `copy_`, and returned.

    With `non_blocking` the results are pinned, and may be read once the current stream has caught
    up. The sources may be freed at once, or changed in that stream's order. An `out` that is not
    pinned is filled before the call returns.

    Raises TypeError for an object that holds a GPU's tensors and has no `to` or `cpu`, and
    ValueError for an `out` of another form.
    """
    lone: Any = batch
    if dtype is None and out is None and not non_blocking and nothing_watches():
        if type(lone) is Tensor:
            if lone.numel() * lone.itemsize < _MIN_BYTES:
                return _download_small(lone)
        elif moved := _move_slight(lone, _FEW, _MIN_BYTES, _download_small):
            return moved
    return _download(batch, bool(non_blocking), dtype, None, out)


def _is_slight(tensor: Tensor, is_as_it_is: bool) -> bool:
    size = tensor.numel() * tensor.itemsize
    return size < _MIN_BYTES and (size < _MIN_REWORKED_BYTES or (is_as_it_is and _is_dense(tensor)))


def _is_dense(tensor: Tensor) -> bool:
    if tensor.layout is not torch.strided or tensor.is_contiguous() or is_dynamo_compiling():
        return True
    return (plain := inspect(tensor)) is None or plain.span == tensor.nbytes


def _download(
    batch: Any, non_blocking: bool, dtype: torch.dtype | None, layout: Layout, out: Any
) -> Any:
    if out is not None:
        return _into(out, batch, torch.device("cpu"), non_blocking, dtype or layout)
    mover = downloader(non_blocking) if nothing_watches() else None
    return _move(batch, "cpu", mover, partial(download_by_pytorch, non_blocking), dtype, layout)


def _into(out: Any, batch: Any, device: torch.device, non_blocking: bool, option: object) -> Any:
    if option is not None:
        raise TypeError(f"give {option} or out, whose tensors have their own types and layouts")
    pairs = list(paired(batch, out, device))
    if type(batch) is Tensor and not non_blocking:
        [(to, source)] = pairs
        if _is_slight(source, to.dtype is source.dtype and _is_dense(to)):
            return to.copy_(source)
    fill(pairs, device, non_blocking)
    return out


def _checked(dtype: object) -> torch.dtype | None:
    if not (dtype is None or isinstance(dtype, torch.dtype)):
        raise TypeError(f"dtype must be a torch.dtype, not {dtype!r}")
    return dtype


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
    if mover and dtype is None and layout is None and (moved := mover.move_flat(batch)) is not None:
        return moved
    moved = queue_batch(batch, method, mover, by_pytorch, dtype, layout)
    if mover:
        mover.finish()
    return moved


def queue_batch(
    batch: Any,
    method: str,
    mover: native.Mover | None,
    by_pytorch: Move,
    dtype: torch.dtype | None,
    layout: Layout,
) -> Any:
    """The moved batch, whose values come when the mover finishes. `method` is "cuda" or "cpu"."""
    _checked(dtype)

    def move_by_pytorch(tensor: Tensor, _: int, dtype: Any = None, layout: Layout = None) -> Tensor:
        return by_pytorch(tensor, dtype, layout)

    move = mover.move if mover else move_by_pytorch
    if isinstance(batch, Tensor):
        return move(batch, 0, dtype, layout)

    def move_as_suits(tensor: Tensor, ties: int) -> Tensor:
        fits = layout is None or _RANKS.get(layout, tensor.dim()) == tensor.dim()
        return move(tensor, ties, _type_in_batch(tensor, dtype), layout if fits else None)

    def move_other(leaf: Any) -> Any:
        call = partial(by_pytorch, leaf, dtype, layout)
        return move_module(leaf, call) if isinstance(leaf, torch.nn.Module) else call()

    finish: Callable[[], None] = (lambda: None) if mover is None else mover.finish
    move_tensor = move if dtype is None and layout is None else move_as_suits
    return Rebuilder(method, move_tensor, move_other, finish, move).rebuild(batch)


def _type_in_batch(tensor: Tensor, dtype: torch.dtype | None) -> torch.dtype | None:
    """Only tensors of its own kind take it, so that labels, masks and 4-bit weights survive."""
    if dtype is None:
        return None
    kinds = {
        (t.is_floating_point, is_convertible_float(t), t.is_complex, t is torch.bool)
        for t in (dtype, tensor.dtype)
    }
    return dtype if len(kinds) == 1 else None
