"""One run of a Google Benchmark program, with each benchmark's repetitions folded into a row."""

import math
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from allocbench.document import parse_document
from allocbench.errors import InputError
from allocbench.files import read_input
from allocbench.text import shorten

MAX_RESULT_BYTES = 512 << 20
COUNTERS = (
    "bytes_per_second",
    "samples",
    "noise",
    "peak_live_bytes",
    "peak_reserved_bytes",
    "p99_ns",
    "host_ns",
    "cpu_probe_ns",
)
# What a launch costs the GPU differs between processes and between streams, by up to a tenth of
# what it costs the host, and by less than a fifth of itself.
_LAUNCH_DRIFT_PER_HOST_NS = 0.1
_MOST_LAUNCH_DRIFT = 0.2
_NANOSECONDS = {"ns": 1.0, "us": 1e3, "ms": 1e6, "s": 1e9}
_LARGEST = 1e30  # no real figure comes near, and squares and ratios stay finite
_SMALLEST = 1e-30
_CANNOT_RUN = "cannot run here: "
_MODE = re.compile(r"clock=(host|device|total) cache=(hot|cold)\b")

Entry = dict[str, Any]


@dataclass(slots=True)
class Row:
    name: str
    time: float = 0.0  # ns, the mean of the repetitions
    repetitions: int = 1
    deviation: float | None = None  # ns, the standard deviation of the repetitions
    counters: dict[str, float] = field(default_factory=dict)
    label: str = ""
    clock: str = ""  # this and `cache` are empty in other projects' rows
    cache: str = ""
    error: str | None = None
    skipped: str | None = None

    @property
    def measured(self) -> bool:
        return self.error is None and self.skipped is None

    @property
    def mode(self) -> str:
        return f"clock={self.clock} cache={self.cache}" if self.clock else ""

    @property
    def launch_drift(self) -> float:
        """The share by which a device-clock time can move with the cost of its launches."""
        if self.time <= 0:
            return 0.0
        drift = _LAUNCH_DRIFT_PER_HOST_NS * self.counters.get("host_ns", 0.0) / self.time
        return min(drift, _MOST_LAUNCH_DRIFT)


@dataclass(frozen=True)
class Run:
    source: str
    context: dict[str, str]
    rows: dict[str, Row]  # by name; a second benchmark of the same name is "name #2"


def load_run(path: Path, source: str | None = None) -> Run:
    """Read a result file. `source` is what messages call it."""
    source = source or str(path)
    data = read_input(path, MAX_RESULT_BYTES)
    try:
        document = parse_document(data)
        return Run(source, _context(document.get("context")), _rows(document["benchmarks"]))
    except InputError as error:
        raise InputError(f"{source}: {error}") from error


def _context(raw: object) -> dict[str, str]:
    given = raw if isinstance(raw, dict) else {}
    context = {
        key: str(value) for key, value in given.items() if isinstance(value, str | int | float)
    }
    # Google Benchmark does not name the CPU, but its caches tell one model from another.
    caches = given.get("caches")
    if isinstance(caches, list) and caches and isinstance(caches[-1], dict):
        size = caches[-1].get("size")
        if isinstance(size, int):
            context.setdefault("cpu_last_cache_bytes", str(size))
    return context


def _rows(entries: list[Any]) -> dict[str, Row]:
    instances: dict[tuple[str, str, str], list[Entry]] = {}
    for index, entry in enumerate(entries):
        name = entry.get("run_name", entry.get("name")) if isinstance(entry, dict) else None
        if not isinstance(name, str):
            raise InputError(f"entry {index + 1} of 'benchmarks' has no name")
        if entry.get("aggregate_name") not in ("BigO", "RMS"):
            family, instance = entry.get("family_index"), entry.get("per_family_instance_index")
            instances.setdefault((name, str(family), str(instance)), []).append(entry)
    rows: dict[str, Row] = {}
    occurrences: dict[str, int] = {}
    for (name, _, _), group in instances.items():
        key = name
        while key in rows:
            occurrences[name] = occurrences.get(name, 1) + 1
            key = f"{name} #{occurrences[name]}"
        try:
            rows[key] = _fold(name, group)
        except InputError as error:
            raise InputError(f"benchmark '{shorten(name, 200)}' {error}") from error
    return rows


def _fold(name: str, entries: list[Entry]) -> Row:
    for entry in entries:
        if entry.get("error_occurred") in (True, "true"):
            message = str(entry.get("error_message") or "no message")
            if message.startswith(_CANNOT_RUN):
                return Row(name, skipped=message)
            return Row(name, error=message)
    ran = [entry for entry in entries if entry.get("skipped") not in (True, "true")]
    if not ran:
        return Row(name, skipped=str(entries[0].get("skip_message") or "no message"))

    repetitions = [entry for entry in ran if entry.get("run_type") != "aggregate"]
    row = _from_repetitions(name, repetitions) if repetitions else _from_aggregates(name, ran)
    if math.isnan(row.time):
        return Row(name, error="its time is negative or not a finite number")
    row.label = str(ran[0].get("label") or "")
    if mode := _MODE.search(row.label):
        row.clock, row.cache = mode.groups()
    return row


def _from_repetitions(name: str, entries: list[Entry]) -> Row:
    times = [_time(entry) for entry in entries]
    row = Row(name, sum(times) / len(times), len(times), counters=_counters(entries))
    if len(times) > 1:
        row.deviation = math.sqrt(sum((time - row.time) ** 2 for time in times) / (len(times) - 1))
    return row


def _from_aggregates(name: str, entries: list[Entry]) -> Row:
    aggregates = {str(entry.get("aggregate_name")): entry for entry in entries}
    centre = aggregates.get("mean") or aggregates.get("median")
    if centre is None:
        raise InputError("has neither repetitions nor a mean or median")
    row = Row(name, _time(centre), counters=_counters([centre]))
    repetitions = _number(centre.get("repetitions", centre.get("iterations")))
    deviation = _time(aggregates["stddev"]) if "stddev" in aggregates else math.nan
    if repetitions >= 2 and not math.isnan(deviation):
        row.repetitions, row.deviation = int(repetitions), deviation
    return row


def _time(entry: Entry) -> float:
    if "real_time" not in entry:
        raise InputError("has no real_time: is this a Google Benchmark file?")
    value, unit = entry["real_time"], str(entry.get("time_unit"))
    if unit not in _NANOSECONDS:
        raise InputError(f"has the time_unit '{shorten(unit, 20)}'; expected ns, us, ms or s")
    if value is not None and type(value) not in (int, float):  # jq turns NaN into null
        raise InputError(f"has a real_time that is not a number: {shorten(repr(value), 40)}")
    return _number(value) * _NANOSECONDS[unit]


def _counters(entries: list[Entry]) -> dict[str, float]:
    counters = {}
    for key in COUNTERS:
        if key in entries[0]:
            total = 0.0
            for entry in entries:
                total += _number(entry.get(key))
            if not math.isnan(total):
                counters[key] = total / len(entries)
    return counters


def _number(value: object) -> float:
    """NaN for anything but a usable, non-negative number."""
    if isinstance(value, (int, float)) and 0 <= value < _LARGEST:
        return float(value) if value > _SMALLEST else 0.0
    return math.nan
