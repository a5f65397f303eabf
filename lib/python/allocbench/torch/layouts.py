"""`copy_` between layouts and types, within one GPU."""

from torch import Tensor, is_grad_enabled
from torch._C import _increment_version
from torch.compiler import is_dynamo_compiling
from torch.nn import Parameter

from allocbench.torch.plain import TORCH, is_capturing, is_frozen, nothing_watches

# A smaller copy takes the GPU no longer than it takes the host to ask for. A graph asks only once.
_MIN_ELEMENTS = 1 << 18
_CLASSES = (Tensor, Parameter)


def copy(to: Tensor, source: Tensor) -> Tensor:
    """What `to.copy_(source)` does. Only a plain GPU copy, large or in a graph, is ours."""
    if (
        type(to) in _CLASSES
        and not is_dynamo_compiling()
        and (to.numel() >= _MIN_ELEMENTS or (to.is_cuda and is_capturing()))
        and nothing_watches()
        and not is_frozen(to)
        and TORCH.copy(to, source, is_grad_enabled())
    ):
        _increment_version((to,))
        return to
    return to.copy_(source)
