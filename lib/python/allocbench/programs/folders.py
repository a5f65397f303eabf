"""A folder of benchmark programs. Each of its rows is named `program: row`."""

import mmap
import os
import re
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from allocbench._support.errors import InputError
from allocbench._support.text import notice
from allocbench.programs.filters import matcher
from allocbench.programs.runner import Program, is_program
from allocbench.programs.suites import holds_results, holds_tests
from allocbench.results.run import Run

_PROGRAMS_KEY = "allocbench_programs"  # in the context of a folder's recording, one to a line
# Nothing is run to find out what it is: a folder may also hold tests, tools or build scripts.
_MARKS = (b"benchmark_out", b"libbenchmark", b"liballocbench_main", b"liballocbench_suite")
_SCRIPT_MARKS = (*_MARKS, b"$@", b"${@", b"$*", b"sys.argv")  # a wrapper passes its flags on
_NOT_SEARCHED = re.compile(r"[._]|CMakeFiles$|.*venv$")  # as in .git and _deps


def full_name(program: str, row: str) -> str:
    return f"{program}: {row}"


def find_programs(folder: Path, flags: Sequence[str], timeout: float | None) -> dict[str, Program]:
    """By their paths within it. Empty if it is no folder of programs."""
    if not folder.is_dir() or _has_another_use(folder):
        return {}
    files = {str(file.relative_to(folder)): file for file in _executables(folder)}
    found = {name: file for name, file in files.items() if _is_benchmark(file)}
    if found and (others := ", ".join(name for name in files if name not in found)):
        notice(f"warning: {folder}: not run, as they use no Google Benchmark: {others}")
    return {name: Program(file, flags, timeout) for name, file in found.items()}


def _has_another_use(folder: Path) -> bool:
    """Whether it is a checkout, or has results or tests, and no compiled benchmark at its top."""
    compiled = (file for file in folder.iterdir() if _is_executable(file) and not _is_script(file))
    if any(map(_is_benchmark, compiled)):
        return False
    return (folder / ".git").exists() or holds_results(folder) or holds_tests(folder)


def _executables(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if _is_executable(path):
            yield path
        elif path.is_dir() and not path.is_symlink() and not _NOT_SEARCHED.match(path.name):
            yield from _executables(path)


def _is_executable(file: Path) -> bool:
    return is_program(file) and ".so" not in file.suffixes and file.name != "allocbench"


def _is_script(file: Path) -> bool:
    with file.open("rb") as stream:
        return stream.read(2) == b"#!"


def _is_benchmark(file: Path) -> bool:
    marks = _SCRIPT_MARKS if _is_script(file) else _MARKS
    with file.open("rb") as stream, mmap.mmap(stream.fileno(), 0, prot=mmap.PROT_READ) as content:
        return any(content.find(mark) >= 0 for mark in marks)


def is_filtered_out(program: Program, pattern: str) -> bool:
    """Whether it has rows, and the filter selects none. If it cannot list them, a run says why."""
    if not pattern:
        return False
    with tempfile.TemporaryFile() as listing, Path(os.devnull).open("wb") as log:
        with program.start(["--benchmark_filter=."], listing=listing, log=log) as process:
            try:
                status = process.wait(program.timeout)
            except subprocess.TimeoutExpired as error:
                raise InputError(program.past_timeout()) from error
        listing.seek(0)
        names = listing.read().decode(errors="replace").splitlines()
    return status == 0 and bool(names) and not any(map(matcher(pattern), names))


def joined(documents: Mapping[str, dict[str, Any]]) -> dict[str, Any]:
    """One document from each program's. A fact on which they differ is kept for each."""
    context: dict[str, Any] = {_PROGRAMS_KEY: "\n".join(documents)}
    entries = []
    for program, document in documents.items():
        for key, value in document["context"].items():
            if context.setdefault(key, value) != value:
                context[full_name(program, key)] = value
        for entry in document["benchmarks"]:
            names = (key for key in ("name", "run_name") if key in entry)
            entries.append(entry | {key: full_name(program, entry[key]) for key in names})
    return {"context": context, "benchmarks": entries}


def split(run: Run) -> dict[str, Run]:
    """Each program's part of a run that was `joined`. Empty for any other run."""
    parts = {}
    for program in run.context.get(_PROGRAMS_KEY, "").splitlines():
        start = full_name(program, "")
        own = {key: value for key, value in run.context.items() if key.startswith(start)}
        context = run.context | {key.removeprefix(start): value for key, value in own.items()}
        rows = {
            key.removeprefix(start): replace(row, name=row.name.removeprefix(start))
            for key, row in run.rows.items()
            if key.startswith(start)
        }
        parts[program] = Run(run.source, context, rows)
    return parts
