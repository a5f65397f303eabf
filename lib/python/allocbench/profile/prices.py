"""What an operation costs on this machine, from bench_alloc's rows."""

import bisect
import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from allocbench.results.record import size_value
from allocbench.results.run import Run

MIB = 1 << 20
_LARGEST_MEASURED = 256 * MIB
_BYTES_DOMINATE_FROM = MIB  # below this, much of a copy's time is fixed
_MOST_PIECES = 2048
_BATCH_PIECE = 4096  # in a batch row whose size is not a shape
_FLOAT = 4


class Amount(NamedTuple):
    size: int
    pieces: int = 1


class Prices:
    """Also notes what it is asked, so that a first analysis says which rows to measure."""

    def __init__(self, run: Run | None = None) -> None:
        self._asked: defaultdict[tuple[str, str], Counter[Amount]] = defaultdict(Counter)
        self._rows: dict[str, list[tuple[Amount, float]]] = {}
        self._look_up = lru_cache(maxsize=4096)(self._interpolate)
        for row in run.rows.values() if run else ():
            record = row.record
            size = size_value(record.point)
            # The other clocks leave out the host's part, which is what a program waits for.
            usable = row.clock in ("total", "host") and row.cache == "hot" and row.time > 0
            if not (usable and size and record.kind in ("copy", "alloc", "batch")):
                continue
            shaped = "x" in record.point
            if shaped:  # the element's size is not in the name
                size = row.counters.get("bytes_per_second", 0) * row.time / 1e9 or size * _FLOAT
            pieces = 1
            if record.kind == "batch":
                pieces = (
                    int(record.point.split("x")[0]) if shaped else math.ceil(size / _BATCH_PIECE)
                )
            points = self._rows.setdefault(f"{record.kind}/{record.case}/{record.strategy}", [])
            bisect.insort(points, (Amount(math.ceil(size), pieces), row.time))

    def __bool__(self) -> bool:
        return bool(self._rows)

    def time(self, purpose: str, row: str, size: int, pieces: int = 1) -> float | None:
        """In ns, or None if there is no such row at any size."""
        if not self._rows:
            self._asked[purpose, row][_measurable(size or 1, pieces)] += 1
        return self._look_up(row, size or 1, pieces)

    def _interpolate(self, row: str, size: int, pieces: int) -> float | None:
        if not (points := self._rows.get(row)):
            return None
        if pieces > 1:
            return _nearest_batch(points, Amount(size, pieces))
        above = bisect.bisect_left(points, ((size, 1),))
        if above == 0:
            (least, _), time = points[0]
            shrinks = row.startswith("copy/")
            return time * min(1, max(size, _BYTES_DOMINATE_FROM) / least) if shrinks else time
        (low, _), low_time = points[above - 1]
        if above == len(points):
            return low_time * size / low
        (high, _), high_time = points[above]
        return low_time + (high_time - low_time) * (size - low) / (high - low)

    def flags_to_measure(self, purposes: Iterable[str]) -> list[str]:
        """For bench_alloc: each row that was asked for, at the ends and the bulk of its sizes."""
        names, sizes = set(), set()
        wanted = set(purposes)
        for (purpose, row), asked in self._asked.items():
            if purpose in wanted:
                weights = {amount: uses * (amount.size + MIB) for amount, uses in asked.items()}
                heaviest = sorted(weights, key=weights.__getitem__)[-2:]
                for size in map(_size_name, {min(asked), max(asked), *heaviest}):
                    names.add(f"{row}/{size}")
                    sizes.add(size)
        selection = f"--benchmark_filter=^({'|'.join(sorted(names))})/"
        return [selection, f"--sizes={','.join(sorted(sizes))}"] if names else []


def _nearest_batch(points: list[tuple[Amount, float]], wanted: Amount) -> float:
    def ratios(amount: Amount) -> tuple[float, float]:
        return wanted.size / amount.size, wanted.pieces / amount.pieces

    amount, time = min(points, key=lambda point: sum(abs(math.log(r)) for r in ratios(point[0])))
    scale = max(ratios(amount))
    # Part of a batch's time is fixed, so a smaller one is not cheaper in proportion.
    return time * max(scale, math.sqrt(scale))


def _rounded(number: int) -> int:
    """Down, by at most a sixteenth, so that sizes that are nearly the same share a row."""
    spare_bits = max(0, number.bit_length() - 5)
    return number >> spare_bits << spare_bits


@lru_cache(maxsize=4096)
def _measurable(size: int, pieces: int) -> Amount:
    if pieces == 1:
        return Amount(_rounded(min(size, _LARGEST_MEASURED)))
    measured = _rounded(min(pieces, _MOST_PIECES))
    return Amount(measured * _FLOAT * _rounded(max(1, size // pieces // _FLOAT)), measured)


def _size_name(amount: Amount) -> str:
    """As bench_alloc spells it in a row's name."""
    if amount.pieces > 1:
        return f"{amount.pieces}x{amount.size // amount.pieces // _FLOAT}"
    for unit, step in (("MiB", MIB), ("KiB", 1 << 10)):
        if amount.size % step == 0:
            return f"{amount.size // step}{unit}"
    return f"{amount.size}B"
