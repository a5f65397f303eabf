"""Which tensors, and which conversions, can be copied behind PyTorch's back."""

from functools import cache
from types import SimpleNamespace
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch._C import (
    _are_functorch_transforms_active,
    _is_torch_function_mode_enabled,
    _is_tracing,
    _len_torch_dispatch_stack,
)
from torch._C._dynamo.guards import _empty_strided_cpu, _empty_strided_cuda
from torch.autograd import forward_ad
from torch.compiler import is_compiling
from torch.overrides import _get_current_function_mode_stack
from torch.utils._device import DeviceContext

from allocbench._support.native import native
from allocbench.torch.build import installed_release

DeviceName: TypeAlias = torch.device | str | int | None

# A PyTorch without CUDA lacks these. The first takes a GPU's index, and gives a handle.
current_stream: Any = getattr(torch._C, "_cuda_getCurrentRawStream", None)
is_capturing: Any = getattr(torch._C, "_cuda_isCurrentStreamCapturing", None)
_current_gpu: Any = getattr(torch._C, "_cuda_getDevice", torch.cuda.current_device)


def _converts_alike(to: str, source: str) -> bool:
    """Releases differ on what is too large for e4m3, and after 2.11 round a double only once."""
    is_narrow = to.startswith(("float8", "float16", "bfloat16"))
    rounds_once = source == "float64" and is_narrow and installed_release() > (2, 11)
    differs = to != source and (to == "float8_e4m3fn" or rounds_once)
    return installed_release() >= (2, 10) and not differs


def is_convertible_float(dtype: torch.dtype) -> bool:
    """PyTorch has no conversion of packed 4-bit values, and trying one on a GPU ends CUDA."""
    return dtype.is_floating_point and dtype is not getattr(torch, "float4_e2m1fn_x2", None)


_WIDTHS = {
    dtype: dtype.itemsize
    for dtype in vars(torch).values()
    if isinstance(dtype, torch.dtype) and not str(dtype).startswith("torch.q")  # quantized
}
# The compiled module's two types, by the destination's and the source's.
_GPU_PAIRS = {
    (getattr(torch, to), getattr(torch, source)): (to_type, source_type)
    for to_type, to in enumerate(native.ELEMENT_TYPES)
    for source_type, source in enumerate(native.ELEMENT_TYPES)
    if _converts_alike(to, source)
}
# A float outside an integer's range gives one thing on the CPU, where PyTorch converts a blocking
# transfer, and another on the GPU. Types that we cannot convert are moved as integers.
LINK_PAIRS = {
    (to, source): types
    for (to, source), types in _GPU_PAIRS.items()
    if to.is_floating_point or to is torch.bool or not source.is_floating_point
} | {
    (dtype, dtype): (native.ELEMENT_TYPES.index(f"uint{8 * width}"),) * 2
    for dtype, width in _WIDTHS.items()
    if width <= 8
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


def is_host(name: DeviceName) -> bool:
    kind = name.type if isinstance(name, torch.device) else name
    return kind in ("cpu", "cpu:0")


def cuda_device(name: DeviceName) -> torch.device:
    device = torch.device("cuda", name) if isinstance(name, int) else torch.device(name or "cuda")
    if device.type != "cuda":
        raise ValueError(f"expected a CUDA device or the CPU, not {device}")
    return device


def _gpu_index(device: DeviceName) -> int:
    index = None if device is None else cuda_device(device).index
    return _current_gpu() if index is None else index


@cache
def _stream_at(gpu: int, _handle: int) -> torch.cuda.Stream:
    """Making this object takes half as long as queueing a copy."""
    return torch.cuda.current_stream(gpu)


def keep_for_stream(tensors: list[Tensor], gpu: int) -> None:
    """Has PyTorch's allocators keep this memory, once it is freed, for the current stream's work.

    That of pinned memory learns of a stream only from a copy, for which one element is enough.
    """
    stream = _stream_at(gpu, current_stream(gpu))
    for tensor in tensors:
        if tensor.is_cuda:
            tensor.record_stream(stream)
        else:
            tensor.as_strided((), ()).cuda(gpu, non_blocking=True)


TORCH = native.Torch(
    SimpleNamespace(
        tensor=Tensor,
        parameter=torch.nn.Parameter,
        storage=torch.UntypedStorage,
        byte_type=torch.uint8,
        widths=_WIDTHS,
        gpu_pairs=_GPU_PAIRS,
        link_pairs=LINK_PAIRS,
        gpu_index=_gpu_index,
        current_stream=current_stream,
        keep_for_stream=keep_for_stream,
        # Each takes a shape, strides and a type. The first two are what torch.compile's programs
        # call, at half the cost of the third.
        empty_on_host=_empty_strided_cpu,
        empty_on_current_gpu=_empty_strided_cuda,
        empty_on_gpu=lambda *form: torch.empty_strided(*form[:2], dtype=form[2], device=form[3]),
        result_strides=lambda source, layout: torch.empty_like(
            source, device="meta", memory_format=layout or torch.preserve_format
        ).stride(),
    )
)
# None unless a tensor's elements are all there is to it. Raises if its storage lacks some of them.
inspect = TORCH.inspect


def is_frozen(tensor: Tensor) -> bool:
    """Whether PyTorch would refuse to change it."""
    return tensor.is_inference() and not torch.is_inference_mode_enabled()
