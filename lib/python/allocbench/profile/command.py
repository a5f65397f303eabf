"""`allocbench profile`: runs a program as it is, and says which changes would save the most."""

import argparse
import os
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from allocbench._support.arguments import bounded
from allocbench._support.errors import InputError
from allocbench._support.files import check_outputs, make_folder, write_output
from allocbench._support.text import notice
from allocbench.profile import output
from allocbench.profile.findings import Profile
from allocbench.profile.prices import Prices
from allocbench.profile.recording import Recording, collect, load, save, watching_environment
from allocbench.profile.trace import as_trace
from allocbench.programs.process import run_in_foreground
from allocbench.programs.runner import Program, add_bench_option, find_bench_alloc
from allocbench.results.run import Run, load_run

_ROWS = "rows.json"
_MEASURING_SECONDS = 120
_LONGEST_NAME = 1000


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] -- COMMAND [ARGUMENT ...]"
    parser.epilog = "The findings go to standard error. The exit status is the command's own."
    for flag, name, meaning in (
        ("--json", "FILE", "write the findings as JSON"),
        ("--html", "FILE", "write the findings as a page"),
        ("--trace", "FILE", "write the device allocations as a trace, for replay"),
        ("--baseline", "RUN.json", "take the cures' costs from this run, and measure nothing"),
        ("--save", "FOLDER", "keep the logs in this new or empty folder"),
        ("--load", "FOLDER", "analyse what --save kept, in place of running a command"),
    ):
        parser.add_argument(flag, type=Path, metavar=name, help=meaning)
    parser.add_argument(
        "--max-records",
        type=bounded(int, 1, 100_000_000),
        default=1_000_000,
        metavar="N",
        help="calls to record in each process; later ones are only counted (default: a million)",
    )
    parser.add_argument(
        "--region", metavar="NAME", help="look only at the time inside NVTX ranges of this name"
    )
    add_bench_option(parser)
    parser.set_defaults(run=run, passes_flags=True)


def run(arguments: argparse.Namespace) -> int:
    baseline = _check(arguments)
    if arguments.load:
        recording, kept = load(arguments.load), arguments.load / _ROWS
        if arguments.region not in (None, recording.region and recording.region.name):
            raise InputError(f"{arguments.load}: was not recorded with that --region")
        _report(arguments, recording, baseline or (load_run(kept) if kept.is_file() else None))
        return 0
    with ExitStack() as stack:
        folder = arguments.save or Path(
            stack.enter_context(
                tempfile.TemporaryDirectory(prefix="allocbench-", ignore_cleanup_errors=True)
            )
        )
        environment = watching_environment(folder, arguments.max_records, arguments.region)
        make_folder(folder)
        start = time.monotonic_ns()
        status = run_in_foreground(arguments.flags, environment)
        run_time = time.monotonic_ns() - start
        try:
            recording = collect(folder, arguments.flags, status, run_time, arguments.region)
            if arguments.save:
                save(recording, folder)
            _report(arguments, recording, baseline)
        except (InputError, OSError) as error:
            notice(f"error: {error}")
            status = status or 2
        return status if status >= 0 else 128 - status


def _check(arguments: argparse.Namespace) -> Run | None:
    """Refuse all that can be refused before the program has run. Returns the baseline."""
    command = arguments.flags
    if command and command[0].startswith("-"):
        raise InputError(f"{command[0]} is not an option of allocbench profile")
    if bool(command) == bool(arguments.load) or (arguments.load and arguments.save):
        raise InputError("give either a command after --, or --load with no --save")
    if arguments.region is not None and not 0 < len(os.fsencode(arguments.region)) <= _LONGEST_NAME:
        raise InputError(f"--region needs a range's name, of up to {_LONGEST_NAME:,} bytes")
    if (kept := arguments.save) and kept.exists() and (not kept.is_dir() or any(kept.iterdir())):
        raise InputError(f"{kept}: --save needs a new or empty folder")
    # Unlike Path's, this test takes any argument, however long.
    inputs = [Path(word) for word in command if os.path.isfile(word)]  # noqa: PTH113
    inputs += arguments.load.glob("*") if arguments.load else []
    inputs += filter(None, [arguments.baseline])
    check_outputs([arguments.json, arguments.html, arguments.trace], inputs)
    if arguments.html:
        import jinja2  # noqa: F401
    if arguments.bench:
        find_bench_alloc(arguments.bench)
    if not arguments.baseline:
        return None
    baseline = load_run(arguments.baseline)
    if not Prices(baseline):
        raise InputError(
            f"{arguments.baseline}: has no copy or alloc rows on the total or host clock"
        )
    return baseline


def _report(arguments: argparse.Namespace, recording: Recording, rows: Run | None) -> None:
    prices = Prices(rows)
    profile = Profile(recording, prices)
    source = rows.source if rows else ""
    # With no rows, each finding is all the time that its calls took, which no cure can beat.
    if not rows and profile.findings:
        flags = prices.flags_to_measure(finding.kind for finding in profile.findings)
        if flags and (rows := _measure(arguments, flags)):
            profile, source = Profile(recording, Prices(rows)), "rows measured just now"
    if rows and (gpu := rows.context.get("gpu_name")):
        source += f" ({gpu})"
    if nothing := output.why_nothing(recording):
        notice(nothing)
    else:
        print("allocbench:", output.as_text(profile, source), file=sys.stderr)
    if arguments.json:
        write_output(arguments.json, output.as_json(profile, source).encode())
    if arguments.html and not nothing:
        from allocbench.profile.page import render

        write_output(arguments.html, render(profile, source).encode())
    if arguments.trace and not nothing:
        write_output(arguments.trace, as_trace(recording.logs))


def _measure(arguments: argparse.Namespace, flags: list[str]) -> Run | None:
    try:
        program = Program(find_bench_alloc(arguments.bench), flags, _MEASURING_SECONDS)
        notice("measuring the cures at this program's sizes")
        return program.run(save=arguments.save and arguments.save / _ROWS)
    except InputError as error:
        notice(f"the cures could not be measured: {error}")
    except KeyboardInterrupt:
        notice("the cures were not measured")
    return None
