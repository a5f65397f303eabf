"""`allocbench fleet`: its flags, the files that it reads, and where its output goes."""

import argparse
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from allocbench._support.arguments import bounded
from allocbench._support.errors import InputError
from allocbench._support.files import check_outputs, write_output
from allocbench._support.text import emit, notice
from allocbench.health.check import add_verdict_options
from allocbench.health.hosts import expected_hosts
from allocbench.health.output import FORMATS
from allocbench.health.reading import load_reading
from allocbench.health.survey import survey

MAX_FILES = 50_000


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Exit status: 0 all is well, 1 a finding or a missing host, 2 cannot tell."
    parser.add_argument(
        "paths",
        type=Path,
        nargs="+",
        metavar="FILE_OR_DIR",
        help="from check --save, or full runs of bench_alloc",
    )
    parser.add_argument(
        "--expect",
        action="append",
        default=[],
        metavar="HOSTS",
        help="hosts that must have a file, as in login,node[01-20]",
    )
    parser.add_argument("--hostfile", type=Path, metavar="FILE", help="the same, from a file")
    parser.add_argument(
        "--gpus",
        type=bounded(int, 1, 1000),
        metavar="N",
        help="to expect of each host (default: as many as its like have)",
    )
    add_verdict_options(parser)
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write JSON")
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help="also write an HTML page")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    if arguments.output and arguments.output.name.lower().endswith((".json", ".json.gz")):
        raise InputError(f"{arguments.output}: the page is HTML; for JSON, use --json")
    expected = expected_hosts(arguments.expect, arguments.hostfile)
    unreadable: dict[str, str] = {}
    files = _files(arguments.paths, unreadable)
    inputs = [*files, arguments.hostfile] if arguments.hostfile else files
    check_outputs([arguments.output, arguments.json], inputs)
    readings = []
    for file in files:
        try:
            readings.append(load_reading(file))
        except InputError as error:
            unreadable[str(file)] = str(error).removeprefix(f"{file}: ")
    found = survey(readings, unreadable, expected, arguments.gpus, arguments.link)

    emit(FORMATS[arguments.format](found))
    if arguments.json:
        write_output(arguments.json, f"{FORMATS['json'](found)}\n".encode())
    if arguments.output:
        from allocbench.health.page import render

        write_output(arguments.output, render(found).encode())
        notice(f"wrote {arguments.output}")
    return found.status.value


def _files(paths: Sequence[Path], unreadable: dict[str, str]) -> list[Path]:
    """Each file once, however many of the paths lead to it."""
    files: dict[str, Path] = {}
    for path in paths:
        for file in _within(path, unreadable) if os.path.isdir(path) else [path]:  # noqa: PTH112
            files.setdefault(os.path.realpath(file), file)
            if len(files) > MAX_FILES:
                raise InputError(f"{path}: more than the limit of {MAX_FILES:,} files")
    return list(files.values())


def _is_special(path: Path) -> bool:
    """Such as a FIFO, which would be read for ever."""
    return os.path.exists(path) and not os.path.isfile(path)  # noqa: PTH110, PTH113


def _within(folder: Path, unreadable: dict[str, str]) -> Iterator[Path]:
    def refused(error: OSError) -> None:
        unreadable[error.filename] = f"cannot read it: {error.strerror}"

    found = False
    for parent, folders, names in os.walk(folder, onerror=refused):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for name in sorted(names):
            if name.lower().endswith((".json", ".json.gz")) and not name.startswith("."):
                found = True
                if _is_special(file := Path(parent, name)):
                    unreadable[str(file)] = "not a regular file"
                else:
                    yield file
    if not found:
        unreadable.setdefault(str(folder), "a folder with no .json files")
