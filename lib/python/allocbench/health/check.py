"""`allocbench check`: measures each GPU of this machine, and says whether it is healthy."""

import argparse
import json
import socket
from collections.abc import Iterator
from pathlib import Path

from allocbench._support.arguments import seconds
from allocbench._support.errors import InputError
from allocbench._support.files import make_folder, safe_name, write_output
from allocbench._support.text import emit, notice, printable, shorten
from allocbench.health import probe
from allocbench.health.item import Item, Status, worst
from allocbench.health.layout import labelled
from allocbench.health.ranks import Rank, claim, host_lock, leave, own_rank
from allocbench.health.reading import LATENCY, Reading, load_reading, reading_of
from allocbench.health.verdict import items_of, judge
from allocbench.programs.runner import add_bench_option, find_bench_alloc
from allocbench.results.link import link_argument
from allocbench.results.run import run_from

_MOST_GPUS_ON_A_HOST = 16  # only for how long to wait for other hosts


def add_verdict_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--link",
        type=link_argument,
        metavar="GenNxM",
        help="the PCIe link to expect (default: the most that the card and its ports can do)",
    )
    parser.add_argument(
        "--format", choices=("table", "json"), default="table", help="of standard output"
    )


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "Under mpirun or srun, the ranks of a host divide its GPUs and take turns. "
        "Exit status: 0 healthy, 1 a finding, 2 cannot tell."
    )
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--save", type=Path, metavar="DIR", help="write a file for each GPU there")
    source.add_argument(
        "--from", type=Path, dest="saved", metavar="FILE", help="judge a saved file instead"
    )
    add_verdict_options(parser)
    parser.add_argument(
        "--timeout", type=seconds, default=10, metavar="SECONDS", help="for one GPU (default: 10)"
    )
    add_bench_option(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    if arguments.saved:
        return _tell(load_reading(arguments.saved), arguments).value
    if arguments.save:
        make_folder(arguments.save)
    rank = own_rank()
    statuses: list[Status] = []
    try:
        for status in _check_each(arguments, rank):
            statuses.append(status)
    except (InputError, OSError) as error:  # this rank must still wait for the others
        notice(f"error: {socket.gethostname()}: {error}" if rank else f"error: {error}")
        statuses.append(Status.UNKNOWN)
    if rank:
        patience = _MOST_GPUS_ON_A_HOST * arguments.timeout
        leave(rank, arguments.save, worst(statuses) is not Status.HEALTHY, patience)
    return worst(statuses).value


def _check_each(arguments: argparse.Namespace, rank: Rank | None) -> Iterator[Status]:
    bench = find_bench_alloc(arguments.bench)
    with host_lock():
        gpus = probe.list_gpus(bench, 3 * arguments.timeout)
    for step in range(len(gpus)):
        # A launcher that binds ranks to CPUs tends to put rank N near GPU N.
        index = (step + (rank.on_host if rank else 0)) % len(gpus)
        with host_lock() as claims:
            if rank and not claim(claims, rank, gpus[index]["gpu_uuid"]):
                continue
            document = probe.measure(bench, gpus, index, arguments.timeout)
        reading = reading_of(run_from(document, f"the output of {bench}"))
        yield _tell(reading, arguments)
        if arguments.save:
            name = f"{safe_name(reading.host)}_{safe_name(reading.gpu)}.json"
            write_output(arguments.save / name, f"{json.dumps(document, indent=2)}\n".encode())


def _tell(reading: Reading, arguments: argparse.Namespace) -> Status:
    parts = judge(reading, arguments.link)
    status = worst(item.status for item in items_of(parts))
    emit((_as_json if arguments.format == "json" else _as_text)(reading, status, parts))
    return status


def _as_json(reading: Reading, status: Status, parts: dict[str, list[Item]]) -> str:
    """One line for each GPU, so that the ranks' outputs can be joined."""
    items = [item.as_json() for item in items_of(parts)]
    return json.dumps(reading.as_json() | {"verdict": str(status), "items": items})


def _as_text(reading: Reading, status: Status, parts: dict[str, list[Item]]) -> str:
    verdict = "NOT HEALTHY" if status is Status.FINDING else status
    model = shorten(reading.context["gpu_name"], 100)
    lines = [printable(f"{verdict}: {model} at {reading.name}")]
    for part, items in parts.items():
        texts = [str(item) for item in items if item.status is Status.HEALTHY]
        if part == "link" and (latency := reading.best(LATENCY)):
            texts.append(f"latency {latency}")
        if texts:
            lines.append(labelled(part, ", ".join(texts), 9))
    for kind in (Status.FINDING, Status.UNKNOWN):
        lines += [labelled(str(kind), str(one), 9) for one in items_of(parts) if one.status is kind]
    lines += [
        labelled("note", f"{one.name}: {one.note}.", 9) for one in items_of(parts) if one.note
    ]
    return "\n".join(lines)
