"""Figures as people read them."""

from collections.abc import Callable, Sequence
from functools import cache

# lib/text/units.hpp writes these too: tests/bench/figures.txt holds the cases for both.
_FLOP = [f"{prefix}FLOP/s" for prefix in ("", "k", "M", "G", "T")]


def _scaled(value: float, step: int, units: Sequence[str]) -> str:
    index = 0
    while abs(value) >= step - 0.5 and index + 1 < len(units):
        value /= step
        index += 1
    # Google Benchmark cannot be given a time of zero, so a file holds a tiny one in its place.
    if abs(value) < 0.1:
        value = round(1000 * value) / 1000
    return f"{three_digits(value)} {units[index]}"


def three_digits(value: float) -> str:
    return f"{value:,.0f}" if 99.95 <= abs(value) < 1e15 else f"{value:.3g}"


def duration(nanoseconds: float) -> str:
    return _scaled(nanoseconds, 1000, ("ns", "µs", "ms", "s"))


def byte_size(size: float) -> str:
    return _scaled(size, 1024, ("B", "KiB", "MiB", "GiB", "TiB"))


def bandwidth(bytes_per_second: float) -> str:
    return _scaled(bytes_per_second, 1000, ("B/s", "kB/s", "MB/s", "GB/s"))


def percent(share: float) -> str:
    return f"{share:.1%}"


def figure(counter: str, value: float) -> str:
    """A counter's value in the unit that ends its name. Any other is a plain number."""
    return _writer(counter)(value)


@cache
def _writer(counter: str) -> Callable[[float], str]:
    writers = {
        "_ns": duration,
        "_bytes": byte_size,
        "_bytes_per_second": bandwidth,
        "_flop_per_second": lambda rate: _scaled(rate, 1000, _FLOP),
        "_per_second": lambda rate: _scaled(rate, 1000, ("/s", "k/s", "M/s", "G/s", "T/s")),
        "_noise": percent,
        "_share": percent,
    }
    found = (write for unit, write in writers.items() if f"_{counter}".endswith(unit))
    return next(found, three_digits)


def factor(ratio: float) -> str:
    return f"{three_digits(ratio)}×"
