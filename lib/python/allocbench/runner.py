"""Runs a Google Benchmark executable in a fresh process and reads its results."""

import os
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from allocbench.errors import InputError
from allocbench.files import write_output
from allocbench.results import Run, load_run

_RESERVED_FLAGS = ("--benchmark_out", "--benchmark_out_format", "--benchmark_list_tests")
_LOG_TAIL_BYTES = 2000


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

    def __post_init__(self) -> None:
        for flag in self.flags:
            if flag.partition("=")[0] in _RESERVED_FLAGS:
                raise InputError(f"{flag} cannot be passed on; --save keeps the results")

    def run(self, *more_flags: str, save: Path | None = None, show_notices: bool = False) -> Run:
        with tempfile.TemporaryDirectory(prefix="allocbench-") as folder:
            results, log = Path(folder, "results.json"), Path(folder, "log")
            output = (f"--benchmark_out={results}", "--benchmark_out_format=json")
            status = self._execute([*self.flags, *more_flags, *output], log, show_notices)
            wrote = results.exists() and results.stat().st_size > 0
            if status not in (0, 1) or not wrote:
                raise InputError(f"{self.path} {_describe_failure(status)}{_tail(log)}")
            run = load_run(results, f"the output of {self.path}")
            if status == 1 and all(row.error is None for row in run.rows.values()):
                raise InputError(f"{self.path} {_describe_failure(status)}{_tail(log)}")
            if save:
                write_output(save, results.read_bytes())
            return run

    def _execute(self, flags: list[str], log: Path, show_notices: bool) -> int:
        try:
            with log.open("wb") as log_file:
                return subprocess.run(
                    [self.path.absolute(), *flags],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    stderr=None if show_notices else log_file,
                    timeout=self.timeout,
                    check=False,
                ).returncode
        except subprocess.TimeoutExpired as error:
            raise InputError(f"{self.path} ran past --timeout={self.timeout:g}") from error
        except OSError as error:
            raise InputError(f"{self.path}: cannot run it: {error.strerror}") from error


def _describe_failure(status: int) -> str:
    if status < 0:
        return f"was killed by signal {-status} ({signal.strsignal(-status)})"
    if status > 0:
        return f"exited with status {status}"
    return "wrote no results: is it a Google Benchmark program, and does the filter match a row?"


def _tail(log: Path) -> str:
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - _LOG_TAIL_BYTES))
        lines = file.read().decode(errors="replace").splitlines()[-8:]
    return "".join(f"\n  {line}" for line in lines)
