"""`.cuda()` and `.cpu()` through the staged copy."""

import copy
import dataclasses
from collections.abc import Callable, Mapping, MutableMapping
from typing import Any, TypeAlias, TypeVar, cast

import torch
from torch import Tensor

from allocbench.native import native

Batch = TypeVar("Batch")
DeviceName: TypeAlias = torch.device | str | int | None

# Below this, finding out whether to help would cost a tenth of PyTorch's own copy.
_MIN_BYTES = 2 << 20


def to_device(batch: Batch, device: DeviceName = None, non_blocking: bool = False) -> Batch:
    """What `.cuda()` gives, for a tensor or for each one in a nested batch.

    With `non_blocking` the result is ready in the order of the current stream. A pageable source
    may be changed at once either way.
    """
    lone: Any = batch
    if type(lone) is Tensor and (lone.numel() * lone.itemsize < _MIN_BYTES or _is_pinned(lone)):
        return cast(Batch, lone.cuda(device, non_blocking))

    def move(value: Any) -> Any:
        if not isinstance(value, Tensor):
            return value.cuda() if device is None else value.cuda(device)
        if not (value.is_cpu and _is_large_and_plain(value)) or _is_pinned(value):
            return value.cuda(device, non_blocking)
        result = torch.empty_like(value, device=cuda_device(device))
        source = _laid_out_as(value, result)
        native.upload(
            result.data_ptr(),
            source.data_ptr(),
            result.nbytes,
            *stream_of(result),
            not non_blocking,
        )
        return result

    return cast(Batch, _map(batch, "cuda", move))


def to_host(batch: Batch) -> Batch:
    """What `.cpu()` gives, for a tensor or for each one in a nested batch."""
    lone: Any = batch
    if type(lone) is Tensor and lone.numel() * lone.itemsize < _MIN_BYTES:
        return cast(Batch, lone.cpu())

    def move(value: Any) -> Any:
        if not (isinstance(value, Tensor) and value.is_cuda and _is_large_and_plain(value)):
            return value.cpu()
        result = torch.empty_like(value, device="cpu")
        source = _laid_out_as(value, result)
        native.download(result.data_ptr(), source.data_ptr(), result.nbytes, *stream_of(source))
        return result

    return cast(Batch, _map(batch, "cpu", move))


def cuda_device(name: DeviceName) -> torch.device:
    device = torch.device("cuda", name) if isinstance(name, int) else torch.device(name or "cuda")
    if device.type != "cuda":
        raise ValueError(f"expected a CUDA device, not {device}")
    return device


def stream_of(tensor: Tensor) -> tuple[int, int]:
    """Its GPU, and the handle of the current stream there."""
    index = tensor.get_device()
    return index, torch._C._cuda_getCurrentRawStream(index)


def _is_pinned(tensor: Tensor) -> bool:
    return tensor.layout is torch.strided and not _is_transformed(tensor) and tensor.is_pinned()


def _is_large_and_plain(tensor: Tensor) -> bool:
    """Whether its bytes are all there is to it, and nothing in PyTorch is watching the copy."""
    return (
        not torch.compiler.is_compiling()
        and type(tensor) in (Tensor, torch.nn.Parameter)
        and tensor.layout is torch.strided
        and not (tensor.is_nested or tensor.is_quantized)
        and tensor.nbytes >= _MIN_BYTES
        and not (tensor.is_conj() or tensor.is_neg() or any(getattr(tensor, "names", ())))
        and not (tensor.requires_grad and torch.is_grad_enabled())
        and torch.autograd.forward_ad.unpack_dual(tensor).tangent is None
        and not (torch.jit.is_tracing() or _is_transformed(tensor))
    )


def _is_transformed(tensor: Tensor) -> bool:
    """Under vmap and its relatives, or under a dispatch mode such as fake tensors."""
    return bool(
        torch._C._functorch.is_functorch_wrapped_tensor(tensor)
        or torch._C._len_torch_dispatch_stack()
    )


def _laid_out_as(source: Tensor, result: Tensor) -> Tensor:
    """`result` is dense, and has the strides of `source` unless that has gaps or repeats."""
    if source.stride() == result.stride():
        return source
    return torch.empty_like(result, device=source.device).copy_(source)


def _map(value: Any, method: str, move: Callable[[Any], Any]) -> Any:
    """`move` gets whatever has that method, as some containers keep a part on the host."""
    if callable(getattr(type(value), method, None)):
        return move(value)
    if isinstance(value, Mapping):
        moved = {key: _map(item, method, move) for key, item in value.items()}
        if not isinstance(value, MutableMapping):
            return moved
        result = value.copy() if hasattr(value, "copy") else copy.copy(value)
        for key, item in moved.items():
            result[key] = item
        return result
    if isinstance(value, list | tuple):
        items = [_map(item, method, move) for item in value]
        return getattr(value, "_make", type(value))(items)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        result = copy.copy(value)
        for field in dataclasses.fields(value):
            object.__setattr__(result, field.name, _map(getattr(value, field.name), method, move))
        return result
    return value
