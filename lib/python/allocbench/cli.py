"""The command line: picks a subcommand and turns errors into messages."""

import argparse
import gc
import io
import sys
from collections.abc import Sequence

from allocbench import __version__, baseline
from allocbench.compare import command as compare
from allocbench.errors import InputError
from allocbench.health import check, fleet
from allocbench.process import Signalled, signals_as_exceptions
from allocbench.profile import command as profile
from allocbench.report import command as report
from allocbench.text import notice
from allocbench.traces import convert, replay


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="allocbench",
        description="Compare and report benchmark results, profile programs, and check GPUs.",
    )
    parser.add_argument("--version", action="version", version=f"allocbench {__version__}")
    parser.set_defaults(passes_flags=False)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary, configure in (
        ("compare", "fail if the contender is slower than the baseline", compare.configure),
        ("baseline", "record several processes of a program in one file", baseline.configure),
        ("report", "write findings and charts as one HTML page", report.configure_report),
        ("summary", "print the findings of a run", report.configure_summary),
        ("check", "say whether each GPU of this machine is healthy", check.configure),
        ("fleet", "name the GPUs that are slower than their like", fleet.configure),
        ("convert", "turn a PyTorch memory snapshot into a trace", convert.configure),
        ("replay", "rank the allocators on a trace or a snapshot", replay.configure),
        ("profile", "say what memory costs in a program, and what a fix saves", profile.configure),
    ):
        description = f"{summary[0].upper()}{summary[1:]}."
        configure(
            commands.add_parser(name, help=summary, description=description, allow_abbrev=False)
        )
    return parser


def parse_arguments(words: list[str]) -> argparse.Namespace:
    """Parse the command line. `flags` holds what is meant for a benchmark executable."""
    cut = words.index("--") if "--" in words else len(words)
    parser = build_parser()
    arguments, unknown = parser.parse_known_args(words[:cut])
    arguments.flags = unknown + words[cut + 1 :]
    stray_operand = unknown and not unknown[0].startswith("-")
    if stray_operand or (arguments.flags and not arguments.passes_flags):
        parser.error(f"unrecognized arguments: {' '.join(arguments.flags)}")
    return arguments


def main(argv: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    gc.set_threshold(100_000)  # inputs become millions of objects, none of them garbage
    arguments = parse_arguments(list(sys.argv[1:] if argv is None else argv))
    try:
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
    return 2
