"""Which tensors, and which conversions, can be copied behind PyTorch's back."""

from typing import TypeAlias

import torch
from torch import Tensor
from torch._C import (
    _are_functorch_transforms_active,
    _is_torch_function_mode_enabled,
    _is_tracing,
    _len_torch_dispatch_stack,
)
from torch.autograd import forward_ad
from torch.compiler import is_compiling
from torch.overrides import _get_current_function_mode_stack
from torch.utils._device import DeviceContext

from allocbench.native import native
from allocbench.torch.build import installed_release

DeviceName: TypeAlias = torch.device | str | int | None

_CLASSES = (Tensor, torch.nn.Parameter)
_HAS_NAMES = hasattr(Tensor, "has_names")
_STRIDED = torch.strided


def _converts_alike(to: str, source: str) -> bool:
    """Ours are 2.11's conversions. Later versions saturate e4m3, and round a double only once."""
    is_narrow = to.startswith(("float8", "float16", "bfloat16"))
    changed = to != source and (to == "float8_e4m3fn" or (source == "float64" and is_narrow))
    return installed_release() >= (2, 10) and not (changed and installed_release() > (2, 11))


# The compiled module's two types, by the destination's and the source's.
GPU_PAIRS = {
    (getattr(torch, to), getattr(torch, source)): (to_type, source_type)
    for to_type, to in enumerate(native.ELEMENT_TYPES)
    for source_type, source in enumerate(native.ELEMENT_TYPES)
    if _converts_alike(to, source)
}
# A float outside an integer's range gives one thing on the CPU, where PyTorch converts a blocking
# transfer, and another on the GPU. Types that we cannot convert are moved as integers.
LINK_PAIRS = {
    (to, source): types
    for (to, source), types in GPU_PAIRS.items()
    if to.is_floating_point or to is torch.bool or not source.is_floating_point
} | {
    (dtype, dtype): (native.ELEMENT_TYPES.index(f"uint{8 * dtype.itemsize}"),) * 2
    for dtype in vars(torch).values()
    if isinstance(dtype, torch.dtype) and dtype.itemsize <= 8
}


def nothing_watches() -> bool:
    """Whether no compiler, tracer, transform or mode would miss a copy that PyTorch never saw."""
    return not (
        is_compiling()
        or _len_torch_dispatch_stack()
        or _are_functorch_transforms_active()
        or _is_tracing()
        or forward_ad._current_level >= 0
        or (_is_torch_function_mode_enabled() and not _only_sets_default_device())
    )


def _only_sets_default_device() -> bool:
    return all(type(mode) is DeviceContext for mode in _get_current_function_mode_stack())


def is_plain(tensor: Tensor) -> bool:
    """Whether its elements are all there is to it."""
    return (
        type(tensor) in _CLASSES
        and tensor.layout is _STRIDED
        and not (tensor.is_nested or tensor.is_quantized or tensor.is_neg())
        and not (tensor.dtype.is_complex and tensor.is_conj())
        and not (_HAS_NAMES and tensor.has_names())
    )


def is_tracked(tensor: Tensor) -> bool:
    return tensor.requires_grad and torch.is_grad_enabled()


def is_writable(tensor: Tensor) -> bool:
    return not is_tracked(tensor) and (
        not tensor.is_inference() or torch.is_inference_mode_enabled()
    )


def span_of(tensor: Tensor) -> int:
    """The bytes from a plain tensor's first to its last. Raises if its storage lacks them."""
    if tensor.is_contiguous():
        span = tensor.nbytes
    else:
        steps = zip(tensor.shape, tensor.stride(), strict=True)
        span = (1 + sum((extent - 1) * stride for extent, stride in steps)) * tensor.itemsize
    needed = span + tensor.storage_offset() * tensor.itemsize
    if span and (size := tensor.untyped_storage().nbytes()) < needed:
        raise RuntimeError(
            f"a tensor of shape {list(tensor.shape)} needs {needed:,} bytes of its storage, which "
            f"has been resized to {size:,}"
        )
    return span


def cuda_device(name: DeviceName) -> torch.device:
    device = torch.device("cuda", name) if isinstance(name, int) else torch.device(name or "cuda")
    if device.type != "cuda":
        raise ValueError(f"expected a CUDA device, not {device}")
    return device


def current_stream(index: int) -> int:
    return torch._C._cuda_getCurrentRawStream(index)
