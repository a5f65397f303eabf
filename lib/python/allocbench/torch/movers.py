"""What gathers the tensors of one call into one transfer, and hands the rest to PyTorch."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.nn import Module

from allocbench._support.native import native
from allocbench.torch.plain import TORCH, DeviceName, cuda_device

Layout: TypeAlias = torch.memory_format | None
# It takes a tensor, or anything else that has `to`, `cuda` or `cpu`. None keeps its type or layout.
Move: TypeAlias = Callable[[Any, torch.dtype | None, Layout], Any]


def uploader(device: DeviceName, non_blocking: bool = False) -> native.Mover:
    fallback = partial(upload_by_pytorch, device, non_blocking)
    return native.Mover(TORCH, True, device, not non_blocking, torch.is_grad_enabled(), fallback)


def downloader() -> native.Mover:
    return native.Mover(TORCH, False, None, True, torch.is_grad_enabled(), download_by_pytorch)


def upload_by_pytorch(
    device: DeviceName, non_blocking: bool, source: Any, dtype: torch.dtype | None, layout: Layout
) -> Any:
    if options := _options(dtype, layout):
        waits = {"non_blocking": True} if non_blocking else {}
        return source.to(cuda_device(device), **options, **waits)
    if _prefers_to(source, "cuda", on_a_tie=device is not None and isinstance(source, Module)):
        return source.to(cuda_device(device))
    if isinstance(source, Tensor):
        return source.cuda(device, non_blocking)
    return source.cuda() if device is None else source.cuda(device)


def download_by_pytorch(source: Any, dtype: torch.dtype | None, layout: Layout) -> Any:
    options = _options(dtype, layout)
    if options or _prefers_to(source, "cpu", on_a_tie=False):
        return source.to(torch.device("cpu"), **options)
    return source.cpu()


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
