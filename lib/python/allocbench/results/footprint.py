"""Allocators on a replayed trace, ranked by speed and by footprint."""

from allocbench._support.text import Table
from allocbench._support.units import byte_size, duration, factor
from allocbench.results.dataset import Group, Point

OFFLINE_NOTE = "bookkeeping only, no GPU"


def reserved(point: Point) -> float | None:
    """None where the allocator does not tell: it cannot reserve less than is live."""
    if point.row.has_note("presized"):
        return None  # it took its memory beforehand, whatever the need
    counters = point.row.counters
    peak = max(counters.get("peak_reserved_bytes", 0), counters.get("timed_reserved_bytes", 0))
    return peak if peak > 0 and peak >= counters.get("peak_live_bytes", 0) else None


def overhead(point: Point) -> float | None:
    """Peak reserved over peak live bytes."""
    peak, live = reserved(point), point.row.counters.get("peak_live_bytes")
    return peak / live if peak and live else None


def by_speed(group: Group) -> list[Point]:
    return [point for contest in group.contests().values() for point in contest.values()]


def speed_table(group: Group) -> Table:
    ranked = by_speed(group)
    table: Table = [("Allocator", "Per event", "Against best", "99th percentile")]
    for point in ranked:
        tail = point.row.counters.get("p99_ns")
        relative = factor(point.row.time / ranked[0].row.time)
        table.append(
            (
                point.name.strategy,
                duration(point.row.time),
                relative,
                duration(tail) if tail else "",
            )
        )
    return table


def footprint_table(group: Group, pytorch: tuple[int, int] | None = None) -> Table:
    """`pytorch` is the recording's own peak of reserved and of live bytes."""
    entries = [
        (peak, point.row.counters.get("peak_live_bytes", 0), point.name.strategy, point.offline)
        for point in group.points
        if (peak := reserved(point))
    ]
    if pytorch:
        entries.append((*pytorch, "PyTorch, as recorded", False))
    table: Table = [("Allocator", "Peak reserved", "Peak live", "Reserved/live")]
    for peak, live, name, offline in sorted(entries, key=lambda entry: entry[0]):
        figures = (byte_size(live), f"{peak / live:.3f}") if live else ("", "")
        table.append((f"{name} ({OFFLINE_NOTE})" if offline else name, byte_size(peak), *figures))
    return table
