"""A pytest suite as a benchmark program, in a checkout or in a Python environment."""

import argparse
import atexit
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from allocbench._support.errors import InputError
from allocbench.programs.process import started
from allocbench.programs.runner import Program, is_program

_LAUNCHER = Path(__file__).with_name("launch_pytest.py")
_PYTEST_FLAGS = ("-p", "allocbench.pytest_plugin", "-p", "no:randomly", "--maxfail=0", "-q")
# Google Benchmark's flags that this command passes, and the plugin's options for them, if any.
_OPTIONS = {
    "--benchmark_filter": "--allocbench-filter",
    "--benchmark_out": "--allocbench-out",
    "--benchmark_out_format": None,
    "--benchmark_min_time": None,
    "--benchmark_repetitions": None,
    "--benchmark_enable_random_interleaving": None,
}
_CHECKOUT_MARKS = (".git", "pyproject.toml", "setup.py")


def _scratch_folder() -> Path:
    folder = Path(tempfile.mkdtemp(prefix="allocbench-")).resolve()
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


@dataclass(frozen=True)
class Suite(Program):
    """`path` is what the user named, and is only for messages."""

    tests: Path = field(kw_only=True)
    python: Path = field(kw_only=True, default=Path(sys.executable))
    checkout: Path | None = field(kw_only=True, default=None)
    scratch: Path = field(kw_only=True, default_factory=_scratch_folder)  # see launch_pytest.py
    created: float = field(kw_only=True, default_factory=time.time)

    no_results = "wrote no results: does a test use gpu_benchmark?"

    def __post_init__(self) -> None:
        for flag in self.flags:
            name = flag.partition("=")[0]
            if name in ("--allocbench-out", "--allocbench-list"):
                raise InputError(f"{flag} cannot be passed on: allocbench collects the results")
            if name.startswith("--benchmark_") and name != "--benchmark_filter":
                raise InputError(f"{flag} means nothing to a pytest suite")

    def start(
        self,
        flags: Sequence[str],
        *,
        listing: IO[bytes] | None = None,
        log: IO[bytes] | None = None,
        turns: int | None = None,
        inherited: Sequence[int] = (),
    ) -> AbstractContextManager["subprocess.Popen[bytes]"]:
        words = [str(word or "") for word in (_LAUNCHER, self.checkout, self.scratch, self.tests)]
        words += _PYTEST_FLAGS
        words.append("--allocbench-filter=")  # leaves out the tests that time nothing
        for flag in [*self.flags, *flags]:
            name, equals, value = flag.partition("=")
            if option := _OPTIONS.get(name, name):
                words.append(f"{option}{equals}{value}")
        if listing:
            words.append(f"--allocbench-list=/dev/fd/{listing.fileno()}")
            inherited = [*inherited, listing.fileno()]
        # pytest reports on standard output.
        return started(self.python, words, stdout=log, stderr=log, turns=turns, inherited=inherited)


def add_pytest_option(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--pytest",
        type=Path,
        metavar="TESTS",
        help="run these tests, in the checkout or the Python environment that is named",
    )


def find_program(
    path: Path, tests: Path | None, flags: Sequence[str], timeout: float | None
) -> Program | None:
    """What `path` runs, given --pytest as `tests`. None if it can only be results."""
    python = path / "bin" / "python" if path.is_dir() else path
    if tests is None:
        if is_program(path):
            return Program(path, flags, timeout)
        if not holds_tests(path):
            return None
        return Suite(path, flags, timeout, tests=path.resolve(), checkout=_checkout_of(path))
    if is_program(python):
        _require(tests, "there are no such tests")
        return Suite(path, flags, timeout, tests=tests.absolute(), python=python)
    if not path.is_dir():
        return None
    if tests.is_absolute():
        raise InputError(f"--pytest {tests}: give the path of the tests within each checkout")
    if holds_results(path) and not _holds_code(path):
        return None
    _require(path / tests, f"the checkout {path} has no such tests")
    return Suite(path, flags, timeout, tests=path.resolve() / tests, checkout=path.resolve())


def _file_of(tests: Path) -> Path:
    return Path(str(tests).partition("::")[0])


def _require(tests: Path, problem: str) -> None:
    if not _file_of(tests).exists():
        raise InputError(f"{tests}: {problem}")


def holds_results(folder: Path) -> bool:
    return any(folder.glob("*.json")) or any(folder.glob("*.json.gz"))


def _holds_code(folder: Path) -> bool:
    return any(folder.rglob("*.py"))


def holds_tests(path: Path) -> bool:
    """A folder with JSON files is a folder of results."""
    if not path.is_dir():
        return path.suffix == ".py" and path.is_file()
    patterns = ("test_*.py", "*_test.py")
    return not holds_results(path) and any(any(path.rglob(pattern)) for pattern in patterns)


def _checkout_of(tests: Path) -> Path:
    folders = [folder for folder in (tests.resolve(), *tests.resolve().parents) if folder.is_dir()]
    marked = (one for one in folders if any((one / mark).exists() for mark in _CHECKOUT_MARKS))
    return next(marked, folders[0])
