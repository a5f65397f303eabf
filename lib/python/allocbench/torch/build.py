"""Compiles the allocator against the PyTorch in use, once, and keeps the result."""

import contextlib
import fcntl
import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import torch

from allocbench._support.files import write_output
from allocbench._support.text import notice

OLDEST_RELEASE, NEWEST_RELEASE = (2, 10), (2, 16)
_SOURCES = Path(__file__).with_name("csrc")
_INCLUDE = Path(__file__).parents[1] / "include"
_RUNTIME_HEADER = Path("include", "cuda_runtime_api.h")


class _MissingToolError(RuntimeError):
    pass


def installed_release() -> tuple[int, int]:
    major, minor = map(int, torch.__version__.split(".")[:2])
    return major, minor


def torch_release() -> tuple[int, int]:
    """Raises for a release that the allocator was not written for."""
    if not OLDEST_RELEASE <= installed_release() <= NEWEST_RELEASE:
        oldest, newest = (".".join(map(str, each)) for each in (OLDEST_RELEASE, NEWEST_RELEASE))
        raise RuntimeError(
            f"allocbench's pool needs PyTorch {oldest} to {newest}, and this is {torch.__version__}"
        )
    return installed_release()


def allocator_library() -> Path:
    """Its name has two digests: of what it must suit, and of the tools that made it."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "allocbench")
    stem = f"torch-allocator-{_target_digest()}"
    try:
        compiler, compiler_version = _find_compiler()
        toolkit = _find_toolkit()
    except _MissingToolError:
        # A cluster's compute nodes may have no tools, and share a cache with a node that has.
        if built := list(cache.glob(f"{stem}-*.so")):
            return max(built, key=lambda path: path.stat().st_mtime)
        raise
    tools = _digest(compiler, compiler_version, toolkit, (toolkit / _RUNTIME_HEADER).read_bytes())
    library = cache / f"{stem}-{tools}.so"
    if not library.exists():
        cache.mkdir(parents=True, exist_ok=True)
        with _one_process_at_a_time(cache):
            if not library.exists():
                _compile([*compiler, *_arguments(toolkit)], library)
    return library


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def _target_digest() -> str:
    sources = [Path(__file__), *sorted(_SOURCES.glob("*.?pp")), *sorted(_INCLUDE.rglob("*.hpp"))]
    return _digest(
        (torch.__version__, torch.version.git_version, torch.version.cuda),
        (torch.compiled_with_cxx11_abi(), platform.machine(), platform.libc_ver()),
        [path.read_bytes() for path in sources],
    )


def _find_compiler() -> tuple[list[str], bytes]:
    compiler = shlex.split(os.environ.get("CXX", "")) or ["c++"]
    try:
        return compiler, subprocess.run([*compiler, "--version"], capture_output=True).stdout
    except OSError:
        raise _MissingToolError(
            f"use_pool needs a C++ compiler once, not {compiler[0]}: set CXX"
        ) from None


def _find_toolkit() -> Path:
    """Looks where torch.utils.cpp_extension does. Importing that would start CUDA's driver."""
    nvcc = shutil.which("nvcc")
    named = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH")
    homes = [Path(named)] if named else [Path("/usr/local/cuda")]
    if nvcc and not named:
        homes.insert(0, Path(nvcc).parent.parent)
    for home in homes:
        # conda keeps the headers and libraries under targets/ alone.
        for folder in (home, *sorted(home.glob("targets/*-linux"))):
            if (folder / _RUNTIME_HEADER).exists():
                return folder.resolve()
    raise _MissingToolError(
        f"use_pool needs the CUDA Toolkit's headers once, and {homes[0]} has none: set CUDA_HOME"
    )


def _arguments(toolkit: Path) -> list[str]:
    pytorch = Path(torch.__file__).parent
    # GCC loses its own headers if it is told of /usr/include, where Debian puts the toolkit's.
    headers = [pytorch / "include"] + ([] if toolkit == Path("/usr") else [toolkit / "include"])
    return [
        *("-std=c++20", "-O2", "-fPIC", "-shared", "-fvisibility=hidden", "-pthread"),
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
        f"-I{_INCLUDE}",
        *(f"-isystem{folder}" for folder in headers),
        *(f"-L{folder}" for folder in (pytorch / "lib", toolkit / "lib64", toolkit / "lib")),
        str(_SOURCES / "allocator.cpp"),
        *("-lc10", "-lc10_cuda", "-lcudart_static", "-ldl", "-lrt"),
    ]


@contextlib.contextmanager
def _one_process_at_a_time(folder: Path) -> Iterator[None]:
    """The ranks of a job arrive together. Where locks do not work, each compiles for itself."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with contextlib.suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _compile(command: list[str], library: Path) -> None:
    notice(f"compiling the pool for PyTorch {torch.__version__}, once, into {library.parent}")
    log = library.with_suffix(".log")
    with tempfile.TemporaryDirectory() as folder:
        draft = Path(folder, library.name)
        command = [*command, "-o", str(draft)]
        result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        if result.returncode or not draft.exists():
            log.write_bytes(os.fsencode(f"{shlex.join(command)}\n") + result.stdout)
            raise RuntimeError(
                f"allocbench's pool did not compile against PyTorch {torch.__version__}, and the "
                f"compiler's output is in {log}"
            )
        write_output(library, draft.read_bytes())
    log.unlink(missing_ok=True)
