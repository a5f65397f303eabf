"""Runs a Google Benchmark executable in a fresh process and reads its results."""

import argparse
import os
import shutil
import subprocess
import sysconfig
import tempfile
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, ClassVar

from allocbench._support.errors import InputError
from allocbench._support.files import read_input, write_output
from allocbench.programs.process import describe_exit, log_tail, started
from allocbench.results.run import MAX_RESULT_BYTES, Run, parse_results, run_from

BENCH_VARIABLE = "ALLOCBENCH_BENCH_ALLOC"
_RESERVED_FLAGS = ("--benchmark_out", "--benchmark_out_format", "--benchmark_list_tests")


class NothingRanError(InputError):
    """The program declined to run, as ours do when the machine can run none of their rows."""


def locate(name: str) -> Path:
    """A file, a folder, or else a program on PATH."""
    return Path(name if Path(name).exists() else shutil.which(name) or name)


def add_bench_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--bench", metavar="PATH", help=f"bench_alloc (default: ${BENCH_VARIABLE}, then PATH)"
    )


def find_bench_alloc(named: str | None) -> Path:
    named = named or os.environ.get(BENCH_VARIABLE)
    if named and Path(named).is_file():
        return Path(named)
    # pip puts it among an environment's scripts, which need not be on PATH.
    folders = os.pathsep.join([*os.get_exec_path(), sysconfig.get_path("scripts")])
    if found := shutil.which(named or "bench_alloc", path=folders):
        return Path(found)
    raise InputError(
        f"cannot find {named or 'bench_alloc'}: build it with make, then name it with --bench "
        f"or {BENCH_VARIABLE}, or put it on PATH"
    )


def is_program(path: Path) -> bool:
    """The permission alone does not tell: on some mounts every file has it."""
    if not path.is_file() or not os.access(path, os.X_OK):
        return False
    with path.open("rb") as file:
        return file.read(4).startswith((b"\x7fELF", b"#!", b"MZ", b"\xcf\xfa\xed\xfe"))


@dataclass(frozen=True)
class Program:
    path: Path
    flags: Sequence[str] = ()
    timeout: float | None = None  # seconds for one process

    no_results: ClassVar[str] = (
        "wrote no results: is it a Google Benchmark program, and does the filter match a row?"
    )

    def __post_init__(self) -> None:
        for flag in self.flags:
            if flag.partition("=")[0] in _RESERVED_FLAGS:
                raise InputError(f"{flag} cannot be passed on: allocbench collects the results")

    def start(
        self,
        flags: Sequence[str],
        *,
        listing: IO[bytes] | None = None,
        log: IO[bytes] | None = None,
        turns: int | None = None,
        inherited: Sequence[int] = (),
    ) -> AbstractContextManager["subprocess.Popen[bytes]"]:
        """With its own flags and these. Given `listing`, it only writes its rows' names there."""
        words = [*self.flags, *flags]
        if listing:
            words += ["--benchmark_format=console", "--benchmark_list_tests=true"]
        return started(
            self.path, words, stdout=listing, stderr=log, turns=turns, inherited=inherited
        )

    def run(self, *more_flags: str, save: Path | None = None, show_notices: bool = False) -> Run:
        return self.record(*more_flags, save=save, show_notices=show_notices)[0]

    def record(
        self, *more_flags: str, save: Path | None = None, show_notices: bool = False
    ) -> tuple[Run, dict[str, Any]]:
        """The run, and the JSON that it was read from."""
        with (
            tempfile.TemporaryDirectory(prefix="allocbench-") as folder,
            tempfile.TemporaryFile() as log,
        ):
            results = Path(folder, "results.json")
            output = (f"--benchmark_out={results}", "--benchmark_out_format=json")
            with self.start([*more_flags, *output], log=None if show_notices else log) as process:
                try:
                    status = process.wait(self.timeout)
                except subprocess.TimeoutExpired as error:
                    raise InputError(self.past_timeout()) from error
            wrote = results.exists() and results.stat().st_size > 0
            data = read_input(results, MAX_RESULT_BYTES) if wrote else b""
            recorded = self.interpret(status, data, log)
            if save:
                write_output(save, data)
            return recorded

    def interpret(
        self, status: int, data: bytes, log: IO[bytes], where: str = ""
    ) -> tuple[Run, dict[str, Any]]:
        """The results of a process that has ended, if its exit status vouches for them."""
        cause = describe_exit(status) if status else self.no_results
        message = f"{self.path} {cause}{where}{log_tail(log)}"
        if status not in (0, 1) or not data:
            raise NothingRanError(message) if status == 2 else InputError(message)
        source = f"the output of {self.path}"
        try:
            document = parse_results(data, source)
        except InputError as error:
            raise InputError(message if status else f"{error}{where}") from error
        run = run_from(document, source)
        if status == 1 and all(row.error is None for row in run.rows.values()):
            raise InputError(message)
        return run, document

    def past_timeout(self) -> str:
        return f"{self.path} ran past --timeout={self.timeout:g}"
