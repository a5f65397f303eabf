"""The command line: picks a subcommand and turns errors into messages."""

import argparse
import gc
import io
import os
import pkgutil
import sys
import traceback
from collections.abc import Sequence
from contextlib import redirect_stderr
from typing import TextIO

from allocbench import __version__
from allocbench._support.errors import InputError
from allocbench._support.text import notice
from allocbench.programs.process import Signalled, signals_as_exceptions

# Each command's name, the function that adds its flags, and its summary.
_COMMANDS = (
    ("compare", "compare.command:configure", "fail if the contender is slower than the baseline"),
    (
        "baseline",
        "programs.baseline:configure",
        "record several processes of a program in one file",
    ),
    ("report", "report.command:configure_report", "write findings and charts as one HTML page"),
    ("summary", "report.command:configure_summary", "print the findings of a run"),
    ("check", "health.check:configure", "say whether each GPU of this machine is healthy"),
    ("fleet", "health.fleet:configure", "name the GPUs that are slower than their like"),
    ("convert", "traces.convert:configure", "turn a PyTorch memory snapshot into a trace"),
    ("replay", "traces.replay:configure", "rank the allocators on a trace or a snapshot"),
    (
        "profile",
        "profile.command:configure",
        "say what memory costs in a program, and what a fix saves",
    ),
)


def build_parser(words: Sequence[str]) -> argparse.ArgumentParser:
    """Only a command that `words` name is imported, as importing all doubles the start-up."""
    parser = argparse.ArgumentParser(
        prog="allocbench",
        description="Compare and report benchmark results, profile programs, and check GPUs.",
    )
    parser.add_argument("--version", action="version", version=f"allocbench {__version__}")
    parser.set_defaults(passes_flags=False)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, configure, summary in _COMMANDS:
        description = f"{summary[0].upper()}{summary[1:]}."
        own = commands.add_parser(name, help=summary, description=description, allow_abbrev=False)
        if name in words:
            pkgutil.resolve_name(f"allocbench.{configure}")(own)
    return parser


def parse_arguments(words: list[str]) -> argparse.Namespace:
    """Parse the command line. `flags` holds what is meant for a benchmark executable."""
    cut = words.index("--") if "--" in words else len(words)
    parser = build_parser(words[:cut])
    arguments, unknown = parser.parse_known_args(words[:cut])
    arguments.flags = unknown + words[cut + 1 :]
    stray_operand = unknown and not unknown[0].startswith("-")
    if stray_operand or (arguments.flags and not arguments.passes_flags):
        parser.error(f"unrecognized arguments: {' '.join(arguments.flags)}")
    return arguments


class _Notices(io.TextIOBase):
    """Standard error. If it is full or closed, that must not change a verdict."""

    def __init__(self, stream: TextIO | None) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        if self._stream is not None:
            _write_or_abandon(self._stream, text)
        return len(text)

    def isatty(self) -> bool:
        return self._stream is not None and self._stream.isatty()


def _write_or_abandon(stream: TextIO, text: str) -> None:
    """Python's exit status would be 120 if a stream still held text that it cannot write."""
    try:
        stream.write(text)
        stream.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def main(argv: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    gc.set_threshold(100_000)  # inputs become millions of objects, none of them garbage
    with redirect_stderr(_Notices(sys.stderr)):
        status = _run(list(sys.argv[1:] if argv is None else argv))
    if status == 2 and sys.stdout is not None:  # the error may be that it cannot be written
        _write_or_abandon(sys.stdout, "")
    return status


def _run(words: list[str]) -> int:
    """Only a command's own verdict may be 1, which a script takes for a finding."""
    try:
        arguments = parse_arguments(words)
        with signals_as_exceptions():
            return int(arguments.run(arguments))
    except (InputError, OSError) as error:
        notice(f"error: {error}")
    except ModuleNotFoundError as error:
        remedy = f"{sys.executable} -m pip install scipy matplotlib jinja2"
        notice(f"error: {error}; install it with: {remedy}")
    except MemoryError:
        notice("error: out of memory")
    except KeyboardInterrupt:
        return 130
    except Signalled as stop:
        return 128 + stop.number
    except Exception:
        notice(f"error: a fault in allocbench itself\n{traceback.format_exc().rstrip()}")
    return 2
