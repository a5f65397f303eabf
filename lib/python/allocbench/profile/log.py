"""Reads the two files that lib/profiler writes for each process. format.hpp has their layout."""

import json
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from allocbench._support.errors import InputError
from allocbench._support.files import read_input

LOG_FORMAT = 1
MAX_SITES = 4096
MAGIC = b"ABCALLS\n"
HEADER = struct.Struct("<8sIIQ")
DROPPED = struct.Struct("<QQQ")
RECORD = struct.Struct("<QQQQQIHH")
HEADER_BYTES = 128 << 10
MAX_TEXT_BYTES = 256 << 20
_RECORDS_AT_ONCE = 16384

PROBED, STREAM_BUSY, OTHERS_BUSY, OTHERS_BUSY_AFTER = 1, 2, 4, 8
CAPTURING, STRIDED, FAULTED, READ_DISK, MAIN_THREAD = 16, 32, 64, 128, 256

COPIES = ("upload_pageable", "upload_pinned", "download_pageable", "download_pinned")
RELEASES = {"free": "allocate", "unpin": "pin", "unregister": "register"}
ACTIONS = ("wait", *RELEASES.values(), *RELEASES, "allocate_async", "free_async", *COPIES)


class Call(NamedTuple):
    start: int  # ns, on a clock that all processes share
    duration: int
    address: int
    size: int  # 0 for a release
    stream: int
    thread: int
    site: int
    flags: int


@dataclass
class Use:
    """What some calls came to."""

    calls: int = 0
    size: int = 0
    time: int = 0  # ns, with any wait for earlier work

    def add(self, calls: int, size: int, time: int) -> None:
        self.calls += calls
        self.size += size
        self.time += time


@dataclass(frozen=True)
class Site:
    """One action, and the stacks that led to it, innermost first."""

    action: str
    python: tuple[tuple[str, int, str], ...] = ()  # file, line, function
    native: tuple[tuple[str, int], ...] = ()  # module, offset
    ends: tuple[tuple[int, int], ...] = ()  # the last line and column of each Python frame's call

    @cached_property
    def in_pytorch(self) -> bool:
        modules = (module for module, _ in self.native)
        return bool(self.python) and any("/libtorch" in m or "/libc10" in m for m in modules)


@dataclass(eq=False)
class Log:
    path: Path
    ended: bool
    records: int
    dropped: dict[int, Use]  # by site
    program: str = ""
    sites: dict[int, Site] = field(default_factory=dict)
    problems: dict[str, str] = field(default_factory=dict)  # each with its detail

    def calls(self) -> Iterator[Call]:
        """In the order in which they ended, a few at a time."""
        with self.path.open("rb") as file:
            file.seek(HEADER_BYTES)
            for first in range(0, self.records, _RECORDS_AT_ONCE):
                data = file.read(RECORD.size * min(_RECORDS_AT_ONCE, self.records - first))
                for call in map(Call._make, RECORD.iter_unpack(data)):
                    if call.site not in self.sites:
                        raise self.unknown_site(call.site)
                    yield call

    def last_time(self) -> int:
        """When the last recorded call ended, or 0."""
        if not self.records:
            return 0
        with self.path.open("rb") as file:
            file.seek(HEADER_BYTES + (self.records - 1) * RECORD.size)
            call = Call._make(RECORD.unpack(file.read(RECORD.size)))
        return call.start + call.duration

    def unknown_site(self, site: int) -> InputError:
        return InputError(f"{self.path}: damaged: its .sites file lacks site {site}")


def read_logs(folder: Path) -> list[Log]:
    return [log for path in sorted(folder.glob("*.calls")) if (log := _read_log(path))]


def _read_log(path: Path) -> Log | None:
    _refuse_if_special(path)
    with path.open("rb") as file:
        header = file.read(HEADER_BYTES)
    if not header[: HEADER.size].strip(b"\0"):  # the process ended while making it
        return None
    if len(header) < HEADER_BYTES or not header.startswith(MAGIC):
        raise InputError(f"{path}: not a log of allocbench profile, or one that was cut short")
    _, version, ended, records = HEADER.unpack_from(header)
    check_format(path, version)
    if path.stat().st_size < HEADER_BYTES + records * RECORD.size:
        raise InputError(f"{path}: cut short: it should hold {records:,} calls")
    table = DROPPED.iter_unpack(header[HEADER.size : HEADER.size + MAX_SITES * DROPPED.size])
    dropped = {site: Use(*entry) for site, entry in enumerate(table) if entry[0]}
    log = Log(path, bool(ended), records, dropped)
    sites = path.with_suffix(".sites")
    if records or dropped or sites.exists():
        _read_sites(sites, log)
    for site in dropped.keys() - log.sites.keys():
        raise log.unknown_site(site)
    return log


def check_format(path: Path, version: object) -> None:
    if version != LOG_FORMAT:
        raise InputError(
            f"{path}: has log format {version!r:.20}, and this allocbench reads {LOG_FORMAT}; "
            "use the allocbench that recorded it"
        )


def read_lines(path: Path) -> list[bytes]:
    """With their ends. A process that was killed while making the file leaves it empty."""
    _refuse_if_special(path)
    if path.exists() and not path.stat().st_size:
        return []
    return read_input(path, MAX_TEXT_BYTES).splitlines(keepends=True)


def _refuse_if_special(path: Path) -> None:
    if path.exists() and not path.is_file():  # a FIFO would be read for ever
        raise InputError(f"{path}: not a regular file")


def _read_sites(path: Path, log: Log) -> None:
    for number, line in enumerate(read_lines(path), start=1):
        try:
            if line.strip():
                _take(json.loads(line), log)
        except (ValueError, TypeError, KeyError, OverflowError, RecursionError) as error:
            if line.endswith(b"\n"):  # or else the process was killed while writing it
                raise InputError(f"{path}: line {number} is damaged") from error


def _take(entry: Any, log: Log) -> None:
    if "program" in entry:
        log.program = str(entry["program"])
    elif "problem" in entry:
        log.problems[str(entry["problem"])] = str(entry["detail"])
    elif entry["action"] in ACTIONS:
        python = ((str(file), int(line), str(name)) for file, line, name in entry.get("python", ()))
        native = ((str(file) or log.program, int(at)) for file, at in entry.get("native", ()))
        ends = tuple((int(line), int(column)) for line, column in entry.get("ends", ()))
        log.sites[int(entry["site"])] = Site(entry["action"], tuple(python), tuple(native), ends)
    else:
        raise ValueError("unknown action")
