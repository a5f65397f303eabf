"""Compiles the allocator against the PyTorch in use, once, and keeps the result."""

import hashlib
import os
import shlex
import subprocess
import tempfile
from pathlib import Path

import torch

from allocbench.text import notice

_HERE = Path(__file__).parent
_INCLUDE = _HERE.parent / "include"


def allocator_library() -> Path:
    digest = hashlib.sha256(f"{torch.__version__} {torch.version.git_version}".encode())
    for path in [*sorted(_HERE.glob("*.?pp")), *sorted(_INCLUDE.rglob("*.hpp"))]:
        digest.update(path.read_bytes())
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "allocbench")
    library = cache / f"torch-allocator-{digest.hexdigest()[:20]}.so"
    if not library.exists():
        cache.mkdir(parents=True, exist_ok=True)
        # The ranks of one job may all get here at once.
        with tempfile.TemporaryDirectory(dir=cache) as folder:
            _compile(Path(folder, library.name)).replace(library)
    return library


def _compile(output: Path) -> Path:
    # Its own `load` would start CUDA to choose architectures, after which it is too late.
    from torch.utils import cpp_extension

    if cpp_extension.CUDA_HOME is None:
        raise RuntimeError("use_pool needs the CUDA Toolkit's headers once: set CUDA_HOME")
    command = [
        *shlex.split(os.environ.get("CXX") or "c++"),
        *("-std=c++20", "-O2", "-fPIC", "-shared", "-fvisibility=hidden", "-pthread"),
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
        f"-I{_INCLUDE}",
        *(f"-isystem{folder}" for folder in cpp_extension.include_paths("cuda")),
        *(f"-L{folder}" for folder in cpp_extension.library_paths("cuda")),
        *(str(_HERE / "allocator.cpp"), "-o", str(output)),
        *("-lc10", "-lc10_cuda", "-lcudart_static", "-ldl", "-lrt"),
    ]
    notice(f"compiling the pool for PyTorch {torch.__version__}, once, into {output.parents[1]}")
    try:
        result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    except FileNotFoundError as error:
        raise RuntimeError(
            f"use_pool needs a C++ compiler once, not {command[0]}: set CXX"
        ) from error
    if result.returncode:
        raise RuntimeError(
            f"allocbench's pool does not compile against PyTorch {torch.__version__}:\n"
            f"{result.stderr[:4000]}"
        )
    return output
