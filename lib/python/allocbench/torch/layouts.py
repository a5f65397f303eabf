"""`copy_` between layouts and types, within one GPU."""

from torch import Tensor
from torch._C import _increment_version

from allocbench.native import native
from allocbench.torch.plain import (
    GPU_PAIRS,
    current_stream,
    is_plain,
    is_tracked,
    is_writable,
    nothing_watches,
)

# A smaller copy takes the GPU no longer than it takes the host to ask for.
_MIN_ELEMENTS = 1 << 18


def copy(to: Tensor, source: Tensor) -> Tensor:
    """What `to.copy_(source)` does. Whatever is not a large, plain copy within a GPU goes to it."""
    if not (nothing_watches() and _may_help(to, source) and _copied(to, source)):
        return to.copy_(source)
    _increment_version((to,))
    return to


def _may_help(to: Tensor, source: Tensor) -> bool:
    return (
        is_plain(to)
        and to.numel() >= _MIN_ELEMENTS
        and is_plain(source)
        and to.is_cuda
        and source.is_cuda
        and is_writable(to)
        and not is_tracked(source)
    )


def _copied(to: Tensor, source: Tensor) -> bool:
    """If not, nothing has been written, and PyTorch has the copy to do or the error to raise."""
    types = GPU_PAIRS.get((to.dtype, source.dtype))
    device = to.get_device()
    if types is None or device != source.get_device():
        return False
    try:
        shape, target, origin = to.shape, to.data_ptr(), source.data_ptr()
        strides = (source if source.shape == shape else source.expand(shape)).stride()
    except RuntimeError:  # their shapes do not broadcast
        return False
    is_flat = types[0] == types[1] and strides == to.stride() and to.is_contiguous()
    if is_flat or not (target and origin):
        return False
    sides = (target, to.stride(), types[0]), (origin, strides, types[1])
    try:
        native.copy(shape, *sides, device, current_stream(device))
    except ValueError:  # they overlap, or have too many axes
        return False
    return True
