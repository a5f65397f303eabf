"""`allocbench convert`: a PyTorch memory snapshot to RMM's allocation log."""

import argparse
from dataclasses import dataclass
from pathlib import Path

from allocbench._support.errors import InputError
from allocbench._support.files import check_outputs, read_input, write_output
from allocbench._support.text import count, emit, notice
from allocbench._support.units import byte_size
from allocbench.traces.lifetimes import Lifetimes, find_lifetimes, peak_live, peak_reserved
from allocbench.traces.private_pools import keep_private_pools
from allocbench.traces.snapshot import History, MemoryEvent, read_history

MAX_SNAPSHOT_BYTES = 1 << 30
HEADER = "Thread,Time,Action,Pointer,Size,Stream"


@dataclass(frozen=True)
class Conversion:
    csv: bytes
    peak_live_bytes: int
    pytorch_reserved_bytes: int | None  # None unless it describes the same blocks as the trace
    notices: list[str]


def add_snapshot_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--snapshot-device",
        type=int,
        metavar="N",
        help="which device's history to take (default: the longest)",
    )
    parser.add_argument(
        "--recorded-only",
        action="store_true",
        help="leave out blocks that were allocated before the recording began",
    )


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("snapshot", type=Path, help="a snapshot pickle, plain or gzipped")
    parser.add_argument(
        "-o", "--output", type=Path, metavar="TRACE.csv", help="default: standard output"
    )
    add_snapshot_options(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    check_outputs([arguments.output], [arguments.snapshot])
    data = read_input(arguments.snapshot, MAX_SNAPSHOT_BYTES)
    conversion = convert(arguments.snapshot, data, arguments)
    if arguments.output:
        write_output(arguments.output, conversion.csv)
    else:
        emit(conversion.csv.decode().rstrip())
    return 0


def convert(path: Path, data: bytes, options: argparse.Namespace) -> Conversion:
    """Convert the snapshot `data`, read from `path`, and say on standard error what it held."""
    from allocbench.traces.unpickle import digest_pickle

    if data.startswith(b"PK\x03\x04"):
        raise InputError(
            f"{path}: a zip archive, as torch.save() writes; a memory snapshot is written by "
            "torch.cuda.memory._dump_snapshot()"
        )

    def digest(snapshot: object) -> Conversion:
        history = read_history(snapshot, options.snapshot_device)
        return _convert_history(history, earlier_blocks=not options.recorded_only)

    try:
        conversion = digest_pickle(data, digest)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    for message in conversion.notices:
        notice(f"{path.name}: {message}")
    return conversion


def _convert_history(history: History, *, earlier_blocks: bool) -> Conversion:
    with_pools, kept_bytes = keep_private_pools(history)
    lifetimes = find_lifetimes(with_pools, earlier_blocks=earlier_blocks)
    live = peak_live(lifetimes.events)
    reserved = peak_reserved(history)
    earlier = lifetimes.freed_earlier_blocks + lifetimes.lasting_earlier_blocks
    if reserved is not None and (reserved < live or (earlier and not earlier_blocks)):
        reserved = None
    allocations = [entry for entry in history.entries if entry.action == "alloc"]
    summary = (
        f"{count(len(allocations), 'allocation')} recorded on "
        f"{count(len({entry.stream for entry in allocations}), 'stream')} of device "
        f"{history.device}; peak live {live:,} bytes"
    )
    if reserved is not None:
        summary += f"; PyTorch reserved at most {reserved:,}"
    csv = "\n".join([HEADER, *map(_line, lifetimes.events), ""]).encode()
    notices = [summary, *_remarks(history, lifetimes, earlier_blocks)]
    if kept_bytes:
        notices.append(
            f"{byte_size(kept_bytes)} is in private pools, such as CUDA graphs'; it stays live "
            "after its frees, until its segment is released"
        )
    return Conversion(csv, live, reserved, notices)


def _remarks(history: History, lifetimes: Lifetimes, earlier_blocks: bool) -> list[str]:
    remarks = []
    if history.other_devices:
        others = ", ".join(map(str, history.other_devices))
        remarks.append(f"other devices with a history: {others}; choose with --snapshot-device")
    freed, lasting = lifetimes.freed_earlier_blocks, lifetimes.lasting_earlier_blocks
    if freed or lasting:
        size = byte_size(sum(block.size for block in freed + lasting))
        fate = "they open the trace (--recorded-only drops them)" if earlier_blocks else "left out"
        remarks.append(
            f"the recording starts mid-run, with {count(len(freed), 'free')} of earlier blocks "
            f"and {count(len(lasting), 'block')} live throughout, {size} in all; {fate}"
        )
    if lifetimes.stray_frees:
        remarks.append(f"left out {count(lifetimes.stray_frees, 'free')} of blocks already free")
    if failures := sum(entry.action == "oom" for entry in history.entries):
        remarks.append(f"{count(failures, 'out-of-memory event')}, kept as 'allocate failure'")
    return remarks


def _line(event: MemoryEvent) -> str:
    return trace_row(0, event.time_us, event.action, event.address, event.size, event.stream)


def trace_row(thread: int, time_us: int, action: str, address: int, size: int, stream: int) -> str:
    """A line under HEADER."""
    seconds, microseconds = divmod(time_us, 1_000_000)
    time = f"{seconds // 3600 % 24:02}:{seconds // 60 % 60:02}:{seconds % 60:02}.{microseconds:06}"
    return f"{thread},{time},{action},{address:#x},{size},{stream:#x}"
