"""What allocbench says about one of its own rows: the clock, the cache mode and the notes."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

CLOCKS = ("host", "device", "total", "graph")
_TIMES = (*CLOCKS, "median", "least", "greatest", "events", "cpu_probe", "cpu_chain")
TIMERS_COUNTERS = {
    "samples",
    "noise",
    "cpu_drift",
    "cpu_wait_share",
    *(f"{time}_ns" for time in _TIMES),
}
# What one call of the operation did. One that varied is the greatest, beside a `least_` counter.
COUNTS = ("kernels", "upload_bytes", "download_bytes", "driver_allocations", "waits")
CENSUS_COUNTERS = {*COUNTS, *(f"least_{name}" for name in COUNTS)}
TOLERATED = "tolerated_"  # before a counter's name: the most of it that a later run may have
SHARED_GPU = "shared GPU"
DISTURBANCES = {
    SHARED_GPU: "ran while another process used the GPU",
    "instrumented": "ran under a profiler or another tool",
}
# These follow from a row's time.
RATES = (
    *("bytes_per_second", "flop_per_second", "elements_per_second", "items_per_second"),
    *("memory_share", "link_share"),
)
# Under a main other than ours the facts are one counter. Bits 0 to 2 number the clock from 1.
_CLOCK_BITS = 7
_COLD_BIT = 8
_NOTE_BITS = {
    "noisy": 16,
    "throttled": 32,
    SHARED_GPU: 64,
    "ungated": 128,
    "not captured": 256,
    "instrumented": 512,
    "undeclared streams": 1024,
    "paused": 2048,
    "out of turn": 4096,
    "impossible rate": 16384,
    "unseen memory": 32768,
    "host-bound": 65536,
    "not counted": 131072,
    "varying counts": 262144,
}
_LABEL = re.compile(r"clock=(host|device|total|graph) cache=(hot|cold)\b")


class Facts(NamedTuple):
    """All empty in another project's row."""

    clock: str = ""
    cache: str = ""
    notes: tuple[str, ...] = ()


def own_counters(rows: Iterable[Mapping[str, float]]) -> list[str]:
    """From some rows' counters, the names of all but the timer's, and of no peak that is zero."""
    names = dict.fromkeys(
        name for row in rows for name, value in row.items() if name != "peak_bytes" or value >= 1
    )
    timers = TIMERS_COUNTERS | CENSUS_COUNTERS
    return [name for name in names if name not in timers and not name.startswith(TOLERATED)]


def facts_of(entry: Mapping[str, Any], read_label: bool) -> Facts:
    """From one entry of a file's `benchmarks`. Only format 1 keeps facts in the label."""
    if isinstance(stated := entry.get("allocbench"), dict):
        return _from_object(stated)
    labelled = _from_label(str(entry.get("label") or ""))
    if "allocbench_facts" not in entry:
        return labelled if read_label else Facts()
    facts = _from_bits(entry["allocbench_facts"])
    # A workload's own notes, such as "presized", have no bit.
    own = tuple(note for note in labelled.notes if note.partition(": ")[0] not in _NOTE_BITS)
    return facts._replace(notes=facts.notes + own) if facts.clock else facts


def _from_object(stated: Mapping[str, Any]) -> Facts:
    clock, cache, notes = stated.get("clock"), stated.get("cache"), stated.get("notes")
    if clock not in CLOCKS or cache not in ("hot", "cold"):
        return Facts()
    texts = [note for note in notes if isinstance(note, str)] if isinstance(notes, list) else []
    return Facts(clock, cache, tuple(texts))


def _from_bits(value: object) -> Facts:
    """An aggregate holds the mean of its repetitions' values, which may be no set of bits."""
    if not isinstance(value, int | float) or not 0 < value < 2**53 or value != int(value):
        return Facts()
    bits = int(value)
    if not 1 <= bits & _CLOCK_BITS <= len(CLOCKS):
        return Facts()
    notes = tuple(note for note, bit in _NOTE_BITS.items() if bits & bit)
    return Facts(CLOCKS[(bits & _CLOCK_BITS) - 1], "cold" if bits & _COLD_BIT else "hot", notes)


def _from_label(label: str) -> Facts:
    if not (mode := _LABEL.search(label)):
        return Facts()
    return Facts(mode[1], mode[2], tuple(filter(None, label[mode.end() :].split("; ")[1:])))
