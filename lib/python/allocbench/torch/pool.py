"""The pool as PyTorch's CUDA allocator."""

import ctypes
import os
import re
import warnings

import torch

from allocbench.torch.build import allocator_library

TRIED_RELEASES = ("2.11",)
_TOO_LATE = (
    "use_pool() was called too late: PyTorch has started CUDA with another allocator. Call it "
    "before the first CUDA tensor, stream or device query"
)

_compact: bool | None = None  # None until the pool is in use


def use_pool(*, compact: bool = False) -> None:
    """Make the pool PyTorch's CUDA allocator. Call it before CUDA starts.

    With `compact` it stays within about 1% of the live peak, at some cost in allocation time.
    """
    global _compact
    if _compact is not None:
        if compact != _compact:
            raise RuntimeError(f"the pool is already in use, with compact={_compact}")
        return
    if torch.version.cuda is None:
        raise RuntimeError(f"PyTorch {torch.__version__} was built without CUDA")
    if torch.cuda.is_initialized():
        raise RuntimeError(_TOO_LATE)
    if ".".join(torch.__version__.split(".")[:2]) not in TRIED_RELEASES:
        warnings.warn(
            f"allocbench's pool has been tried with PyTorch {', '.join(TRIED_RELEASES)}, and not "
            f"with {torch.__version__}",
            RuntimeWarning,
            stacklevel=2,
        )
    for setting in _settings_without_effect():
        warnings.warn(f"{setting} has no effect on allocbench's pool", RuntimeWarning, stacklevel=2)
    install = ctypes.CDLL(str(allocator_library())).allocbench_use_pool
    install.argtypes, install.restype = [ctypes.c_bool], ctypes.c_bool
    if not install(compact):
        raise RuntimeError(_TOO_LATE)
    _compact = compact


def _settings_without_effect() -> list[str]:
    settings = [
        f"{key} in {variable}"
        for variable in ("PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF")
        for key in re.findall(r"([a-z]\w+)\s*:", os.environ.get(variable, ""))
        if not key.startswith("pinned_") and key != "per_process_memory_fraction"
    ]
    uncached = "PYTORCH_NO_CUDA_MEMORY_CACHING"
    return settings + ([uncached] if os.environ.get(uncached, "0") != "0" else [])
