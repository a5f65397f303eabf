"""Figures as people read them."""

from collections.abc import Sequence

# lib/bench/units.cpp writes these too: tests/bench/figures.txt holds the cases for both.


def _scaled(value: float, step: int, units: Sequence[str]) -> str:
    index = 0
    while abs(value) >= step - 0.5 and index + 1 < len(units):
        value /= step
        index += 1
    return f"{three_digits(value)} {units[index]}"


def three_digits(value: float) -> str:
    return f"{value:,.0f}" if 99.95 <= abs(value) < 1e15 else f"{value:.3g}"


def duration(nanoseconds: float) -> str:
    return _scaled(nanoseconds, 1000, ("ns", "µs", "ms", "s"))


def byte_size(size: float) -> str:
    return _scaled(size, 1024, ("B", "KiB", "MiB", "GiB", "TiB"))


def bandwidth(bytes_per_second: float) -> str:
    return _scaled(bytes_per_second, 1000, ("B/s", "kB/s", "MB/s", "GB/s"))


def factor(ratio: float) -> str:
    return f"{three_digits(ratio)}×"
