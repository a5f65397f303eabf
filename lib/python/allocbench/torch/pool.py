"""The pool as PyTorch's CUDA allocator."""

import ctypes
import functools
import os
import re
import warnings

import torch

from allocbench.torch import sharing
from allocbench.torch.build import allocator_library, torch_release

TRIED_RELEASES = ("2.11",)
_TOO_LATE = (
    "use_pool() was called too late: PyTorch has started CUDA with another allocator. Call it "
    "before the first CUDA tensor, stream or device query"
)
# With the pinned_ ones, the settings that mean what they do without the pool.
_SETTINGS_KEPT = ("backend", "graph_capture_record_stream_reuse", "per_process_memory_fraction")

_options_in_use: str | None = None


def use_pool(*, compact: bool = False, map_pages: bool = True) -> None:
    """Make the pool PyTorch's CUDA allocator. Call it before CUDA starts.

    With `compact` it stays close to the live peak, at some cost in allocation time. Without
    `map_pages` it grows by cudaMalloc, which fragments more, but suits a library that calls
    cudaIpcGetMemHandle itself. Raises RuntimeError if it is too late, or the pool cannot be built.
    """
    global _options_in_use
    options = f"compact={bool(compact)} and map_pages={bool(map_pages)}"
    if _options_in_use is not None:
        if options != _options_in_use:
            raise RuntimeError(f"the pool is already in use, with {_options_in_use}")
        return
    if torch.version.cuda is None:
        raise RuntimeError(f"PyTorch {torch.__version__} was built without CUDA")
    if torch.cuda.is_initialized():
        raise RuntimeError(_TOO_LATE)
    if ".".join(map(str, torch_release())) not in TRIED_RELEASES:
        warnings.warn(
            f"allocbench's pool has been tried with PyTorch {', '.join(TRIED_RELEASES)}, and not "
            f"with {torch.__version__}",
            RuntimeWarning,
            stacklevel=2,
        )
    _check_settings()
    install = _library().allocbench_use_pool
    install.argtypes, install.restype = [ctypes.c_bool, ctypes.c_bool], ctypes.c_bool
    if not install(compact, map_pages):
        raise RuntimeError(_TOO_LATE)
    sharing.install()
    _options_in_use = options


def take_recent_peak(gpu: int) -> int:
    """The most bytes that tensors had on a GPU since the last call. The pool must be in use."""
    take = _library().allocbench_take_recent_peak
    take.argtypes, take.restype = [ctypes.c_int], ctypes.c_int64
    return int(take(gpu))


@functools.cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL(str(allocator_library()))


def _check_settings() -> None:
    settings = [
        (variable, key, value)
        for variable in ("PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF")
        for key, value in re.findall(r"([a-z]\w+)\s*:\s*(\w*)", os.environ.get(variable, ""))
    ]
    for variable, key, value in settings:
        if key == "backend" and value != "native":
            raise RuntimeError(
                f"backend:{value} in {variable} chooses another allocator than allocbench's "
                "pool: remove that setting, or leave out use_pool()"
            )
    for variable, key, _ in settings:
        if not key.startswith("pinned_") and key not in _SETTINGS_KEPT:
            warnings.warn(
                f"{key} in {variable} has no effect on allocbench's pool",
                RuntimeWarning,
                stacklevel=3,
            )
