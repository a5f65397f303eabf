"""What gathers the tensors of one call into one transfer, and hands the rest to PyTorch."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.nn import Module

from allocbench._support.native import native
from allocbench.torch.pinned import PinnedTensors
from allocbench.torch.plain import TORCH, DeviceName, cuda_device

Layout: TypeAlias = torch.memory_format | None
# It takes a tensor, or anything else that has `to`, `cuda` or `cpu`. None keeps its type or layout.
Move: TypeAlias = Callable[[Any, torch.dtype | None, Layout], Any]
_CPU, _CUDA = torch.device("cpu"), torch.device("cuda")


def uploader(
    device: DeviceName, non_blocking: bool = False, fallback: Move | None = None
) -> native.Mover:
    fallback = fallback or partial(upload_by_pytorch, device, non_blocking)
    return native.Mover(TORCH, True, device, not non_blocking, torch.is_grad_enabled(), fallback)


def downloader(
    non_blocking: bool = False, pinned: Callable[[], PinnedTensors] = PinnedTensors
) -> native.Mover:
    fallback, tracks = partial(download_by_pytorch, non_blocking), torch.is_grad_enabled()
    return native.Mover(TORCH, False, None, not non_blocking, tracks, fallback, pinned)


def upload_by_pytorch(
    device: DeviceName, non_blocking: bool, source: Any, dtype: torch.dtype | None, layout: Layout
) -> Any:
    if type(source) is Tensor and layout is None:
        if dtype is None:
            return source.cuda(device, non_blocking)
        return source.to(_CUDA if device is None else cuda_device(device), dtype, non_blocking)
    options = _options(dtype, layout)
    if isinstance(source, Tensor) and not (options or _prefers_to(source, "cuda", on_a_tie=False)):
        return source.cuda(device, non_blocking)
    on_a_tie = isinstance(source, Module) and (device is not None or non_blocking)
    if options or _prefers_to(source, "cuda", on_a_tie=on_a_tie):
        return _to(source, cuda_device(device), non_blocking, options)
    return source.cuda() if device is None else source.cuda(device)


def download_by_pytorch(
    non_blocking: bool, source: Any, dtype: torch.dtype | None, layout: Layout
) -> Any:
    if type(source) is Tensor and dtype is layout is None:
        return source.to(_CPU, None, non_blocking)
    options = _options(dtype, layout)
    if options or _prefers_to(source, "cpu", on_a_tie=non_blocking):
        return _to(source, _CPU, non_blocking, options)
    return source.cpu()


def _to(source: Any, device: torch.device, non_blocking: bool, options: dict[str, Any]) -> Any:
    """A `to` that cannot be asked not to wait is left to wait."""
    if non_blocking and (isinstance(source, Tensor) or _takes_non_blocking(source.to)):
        return source.to(device, **options, non_blocking=True)
    return source.to(device, **options)


def _takes_non_blocking(to: Callable[..., Any]) -> bool:
    try:
        inspect.signature(to).bind_partial(non_blocking=True)
    except (TypeError, ValueError):
        return False
    return True


def _prefers_to(source: object, method: str, *, on_a_tie: bool) -> bool:
    """PyTorch's `cuda` and `cpu` never call `to`, so whichever was overridden last must be used."""
    if type(source) is Tensor:
        return False
    for owner in (source, *type(source).__mro__):
        names = getattr(owner, "__dict__", ())
        if "to" in names or method in names:
            return "to" in names and (on_a_tie or method not in names)
    return False


def _options(dtype: torch.dtype | None, layout: Layout) -> dict[str, Any]:
    """Only those that are set, since another class's `to` may not take them."""
    options = {"dtype": dtype, "memory_format": layout}
    return {name: value for name, value in options.items() if value is not None}
