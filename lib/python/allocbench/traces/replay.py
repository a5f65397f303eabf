"""`allocbench replay`: runs a trace or a snapshot through every allocator and ranks them."""

import argparse
import os
import re
import tempfile
from pathlib import Path

from allocbench._support.errors import InputError
from allocbench._support.files import GZIP_MAGIC, check_outputs, read_input
from allocbench._support.text import emit, printable, table
from allocbench._support.units import byte_size
from allocbench.programs.runner import Program, add_bench_option, find_bench_alloc
from allocbench.results.dataset import Dataset, Group
from allocbench.results.footprint import footprint_table, speed_table
from allocbench.traces.convert import MAX_SNAPSHOT_BYTES, Conversion, add_snapshot_options, convert
from allocbench.traces.share import time_share

# Protocol 2 and later, the two older protocols' dict, and the zip archive of torch.save().
_PICKLE_STARTS = (b"\x80", b"(dp", b"}q", b"PK\x03\x04")
_PICKLE_SUFFIXES = {".pickle", ".pkl"}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Other flags, and everything after --, go to bench_alloc."
    parser.add_argument(
        "file", type=Path, help="an RMM allocation log or a PyTorch snapshot, plain or gzipped"
    )
    add_bench_option(parser)
    parser.add_argument(
        "--save", type=Path, metavar="RUN.json", help="keep the results, for report or compare"
    )
    add_snapshot_options(parser)
    parser.set_defaults(run=run, passes_flags=True)


def run(arguments: argparse.Namespace) -> int:
    program = Program(find_bench_alloc(arguments.bench), arguments.flags)
    check_outputs([arguments.save], [arguments.file, program.path])
    with tempfile.TemporaryDirectory(prefix="allocbench-") as folder:
        trace, conversion = _prepare(arguments, Path(folder))
        stem = re.sub(rb"[^A-Za-z0-9._-]", b"_", os.fsencode(trace.stem)).decode()
        # bench_alloc may count a character outside ASCII as one or as several.
        case = re.sub("_+", "_+", stem.replace(".", r"\."))
        filtered = any(flag.startswith("--benchmark_filter") for flag in arguments.flags)
        selection = [] if filtered else [f"--benchmark_filter=(^|/)replay/{case}/"]
        results = program.run(
            f"--trace={trace}", *selection, save=arguments.save, show_notices=True
        )

    def is_ours(kind: str, name: str) -> bool:
        return kind == "replay" and re.fullmatch(case, name) is not None

    dataset = Dataset(results)
    groups = [group for group in dataset.groups if is_ours(group.kind, group.case)]
    failures = [row for row in dataset.failed if is_ours(row.record.kind, row.record.case)]
    if not groups and not failures:
        raise InputError(f"{program.path} gave no replay rows for {arguments.file}")
    sections = [section for group in groups for section in _rankings(group, conversion)]
    if failures:
        rows = [(row.record.strategy, row.error or "") for row in failures]
        sections.append(f"Failed\n{table(rows)}")
    emit("\n\n".join([printable(f"Replay of {arguments.file}"), *sections]))
    return int(bool(failures))


def _prepare(arguments: argparse.Namespace, folder: Path) -> tuple[Path, Conversion | None]:
    """A file that bench_alloc can read: the user's own where possible, so that errors name it."""
    path: Path = arguments.file
    named_as_pickle = bool(_PICKLE_SUFFIXES & set(path.suffixes))
    if path.is_file() and not named_as_pickle:
        with path.open("rb") as file:
            if not file.read(4).startswith((GZIP_MAGIC, *_PICKLE_STARTS)):
                return path, None
    data = read_input(path, MAX_SNAPSHOT_BYTES)
    conversion = None
    if named_as_pickle or data.startswith(_PICKLE_STARTS):
        conversion = convert(path, data, arguments)
    trace = folder / f"{Path(path.name.removesuffix('.gz')).stem}.csv"
    trace.write_bytes(conversion.csv if conversion else data)
    return trace, conversion


def _rankings(group: Group, conversion: Conversion | None) -> list[str]:
    pytorch = None
    if conversion and conversion.pytorch_reserved_bytes:
        pytorch = (conversion.pytorch_reserved_bytes, conversion.peak_live_bytes)
    speed, footprint = speed_table(group), footprint_table(group, pytorch)
    sections = [
        f"By speed\n{table(speed, right=(1, 2, 3))}"
        if len(speed) > 1
        else "By speed: no allocator ran on a GPU, so there is nothing to rank."
    ]
    sections += time_share(group)
    if len(footprint) > 1:
        sections.append(f"By footprint\n{table(footprint, right=(1, 2, 3))}")
    for row in group.rows:
        least, live = (row.counters.get(f"{key}_bytes") for key in ("least_limit", "peak_live"))
        if least and live:
            sections.append(
                f"Least memory: {byte_size(least)}, or {least / live:.3f} of the live peak. The "
                f"pool completes this trace with PoolOptions::limit_bytes = {least:.0f}."
            )
    return sections
