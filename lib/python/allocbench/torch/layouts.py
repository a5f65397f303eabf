"""`copy_` between layouts and types, within one GPU."""

from torch import Tensor
from torch._C import _increment_version
from torch.nn import Parameter

from allocbench.native import native
from allocbench.torch.plain import (
    GPU_PAIRS,
    current_stream,
    inspect,
    is_frozen,
    is_tracked,
    nothing_watches,
)

# A smaller copy takes the GPU no longer than it takes the host to ask for.
_MIN_ELEMENTS = 1 << 18


def copy(to: Tensor, source: Tensor) -> Tensor:
    """What `to.copy_(source)` does. Whatever is not a large, plain copy within a GPU goes to it."""
    is_large = type(to) in (Tensor, Parameter) and nothing_watches() and to.numel() >= _MIN_ELEMENTS
    if not (is_large and _copied(to, source)):
        return to.copy_(source)
    _increment_version((to,))
    return to


def _copied(to: Tensor, source: Tensor) -> bool:
    """If not, nothing has been written, and PyTorch has the copy to do or the error to raise."""
    target, origin = inspect(to), inspect(source)
    if target is None or origin is None or is_tracked(target) or is_tracked(origin):
        return False
    gpu, shape, strides = target.gpu, target.shape, origin.strides
    types = GPU_PAIRS.get((target.dtype, origin.dtype))
    if types is None or gpu < 0 or gpu != origin.gpu or is_frozen(to):
        return False
    if origin.shape != shape:
        try:
            strides = source.expand(shape).stride()
        except RuntimeError:
            return False
    elif types[0] == types[1] and target.is_contiguous and origin.is_contiguous:
        return False
    sides = (target.address, target.strides, types[0]), (origin.address, strides, types[1])
    try:
        native.copy(shape, *sides, gpu, current_stream(gpu))
    except ValueError:  # they overlap, or have too many axes
        return False
    return True
