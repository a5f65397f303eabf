"""What a run says about the hardware: the rows that the link or the memory bounds."""

import functools
import re
from dataclasses import dataclass
from pathlib import Path

from allocbench._support.errors import InputError
from allocbench._support.files import read_input
from allocbench._support.text import shorten
from allocbench._support.units import bandwidth, duration
from allocbench.results.document import without_other_rows
from allocbench.results.names import record_from_name
from allocbench.results.record import size_value
from allocbench.results.run import Run, parse_results, run_from

MAX_FILE_BYTES = 64 << 20
CHECK_KEY = "allocbench_check"  # in the context of a file that `check` saved
_IN_JSON = ("gpu_name", "gpu_pci_address", "gpu_driver_release", "date", "allocbench_edited")
_MIB = 1 << 20
_BYTES = re.compile(r"[\d.]+([KMGT]i?)?B")


@dataclass(frozen=True, eq=False)
class Measure:
    """One property of the hardware, and the rows that show it."""

    title: str
    part: str  # link or memory
    series: tuple[str, ...]  # the rows' names, less their sizes
    least_size: int  # below it, latency or a cache sets the pace
    payloads: int = 1  # how many times a row moves its size; 0 if its figure is a time


UPLOAD = Measure("upload", "link", ("copy/pinned_to_device/memcpy",), 64 * _MIB)
DOWNLOAD = Measure("download", "link", ("copy/device_to_pinned/memcpy",), 64 * _MIB)
BOTH_WAYS = Measure("both at once", "link", ("overlap/both_directions/streams_2",), 64 * _MIB, 2)
KERNEL_COPIES = Measure(
    "kernel copies",
    "link",
    ("copy/pinned_to_device/kernel", "copy/device_to_pinned/kernel"),
    64 * _MIB,
)
LATENCY = Measure("latency", "link", ("latency/read_pinned/chase",), _MIB, 0)
FILL = Measure(
    "fill",
    "memory",
    ("fill/zero/memset", "fill/zero/kernel", "fill/value/memset", "fill/value/kernel"),
    256 * _MIB,
)
DEVICE_COPY = Measure("device copy", "memory", ("copy/device_to_device/memcpy",), 256 * _MIB)
MEASURES = (UPLOAD, DOWNLOAD, BOTH_WAYS, KERNEL_COPIES, LATENCY, FILL, DEVICE_COPY)
_BY_SERIES = {series: measure for measure in MEASURES for series in measure.series}


@dataclass(frozen=True, slots=True)
class Figure:
    measure: Measure
    payload: float  # bytes
    time: float  # ns, of the quickest repetition: whatever disturbs one can only slow it

    @property
    def rate(self) -> float:
        return 1e9 * self.payload / self.time

    @property
    def value(self) -> float:
        return self.rate if self.payload else self.time

    def show(self, value: float) -> str:
        return bandwidth(value) if self.payload else duration(value)

    def __str__(self) -> str:
        return self.show(self.value)

    def as_json(self) -> dict[str, float]:
        return {"bytes_per_second" if self.payload else "ns": self.value}


@dataclass(frozen=True, slots=True, eq=False)
class Reading:
    """One run on one GPU."""

    source: str
    context: dict[str, str]
    figures: dict[str, Figure]  # by row
    notes: frozenset[str]  # the kinds of note on those rows
    failures: dict[str, str]  # by row, of any family

    @property
    def host(self) -> str:
        return self.context.get("host_name") or "unnamed host"

    @property
    def gpu(self) -> str:
        """Format 1 has only the device that was asked for."""
        return self.context.get("gpu_uuid") or self.context.get("option_device") or "cuda"

    @property
    def name(self) -> str:
        known = (self.host, self.gpu, self.context.get("gpu_pci_address", ""))
        name = " ".join(shorten(part, 100) for part in known if part)
        edit = self.context.get("allocbench_edited")
        return f"{name} [not as measured: {shorten(edit, 100)}]" if edit else name

    @property
    def is_check(self) -> bool:
        return CHECK_KEY in self.context

    def best(self, measure: Measure) -> Figure | None:
        own = (figure for figure in self.figures.values() if figure.measure is measure)
        return max(own, key=lambda figure: figure.rate, default=None)

    def number(self, key: str) -> float | None:
        try:
            value = float(self.context.get(key, ""))
        except ValueError:
            return None
        return value if 0 <= value < 1e30 else None

    def as_json(self) -> dict[str, object]:
        known = {key: self.context[key] for key in _IN_JSON if key in self.context}
        rows = {row: figure.as_json() for row, figure in self.figures.items()}
        return {"host": self.host, "gpu": self.gpu, **known, "rows": rows}


@functools.lru_cache(maxsize=4096)
def _meaning(name: str) -> tuple[str, Measure, float] | None:
    """Of a row that shows a measure: its name without suffixes, that measure, and its size."""
    record = record_from_name(name)
    series = f"{record.group}/{record.strategy}"
    measure = _BY_SERIES.get(series)
    size = size_value(record.point) if _BYTES.fullmatch(record.point) else None
    if measure and size and size >= measure.least_size:
        return f"{series}/{record.point}", measure, size
    return None


def _counts(name: str) -> bool:
    return _meaning(name) is not None


def load_reading(path: Path) -> Reading:
    data, source = read_input(path, MAX_FILE_BYTES), str(path)
    try:
        document = parse_results(without_other_rows(data, _BY_SERIES, _counts), source)
    except InputError:
        document = parse_results(data, source)  # so that the message has the right line
    return reading_of(run_from(document, source))


def reading_of(run: Run) -> Reading:
    if run.context.get("gpu_name", "") in ("", "none"):
        raise InputError(f"{run.source}: not a run of allocbench on a GPU: it has no gpu_name")
    figures, failures = {}, {}
    notes: set[str] = set()
    for row in run.rows.values():
        if row.error is not None:
            failures[row.name.removesuffix("/manual_time")] = row.error
        time = min(row.times, default=row.time)
        # The host's clock stops before a copy does.
        if (meaning := _meaning(row.name)) and time > 0 and row.clock not in ("", "host"):
            name, measure, size = meaning
            figures[name] = Figure(measure, size * measure.payloads, time)
            notes.update(note.partition(": ")[0] for note in row.notes)
    return Reading(run.source, run.context, figures, frozenset(notes), failures)
