"""Allocators on a replayed trace, ranked by speed and by footprint."""

from allocbench._support.text import Table
from allocbench._support.units import byte_size, duration, factor
from allocbench.results.dataset import Group
from allocbench.results.run import Result

OFFLINE_NOTE = "bookkeeping only, no GPU"


def reserved(row: Result) -> float | None:
    """None where the allocator does not tell: it cannot reserve less than is live."""
    if row.has_note("presized"):
        return None  # it took its memory beforehand, whatever the need
    counters = row.counters
    peak = max(counters.get("peak_reserved_bytes", 0), counters.get("timed_reserved_bytes", 0))
    return peak if peak > 0 and peak >= counters.get("peak_live_bytes", 0) else None


def overhead(row: Result) -> float | None:
    """Peak reserved over peak live bytes."""
    peak, live = reserved(row), row.counters.get("peak_live_bytes")
    return peak / live if peak and live else None


def by_speed(group: Group) -> list[Result]:
    return [row for contest in group.contests() for row in contest.values()]


def speed_table(group: Group) -> Table:
    ranked = by_speed(group)
    table: Table = [("Allocator", "Per event", "Against best", "99th percentile")]
    for row in ranked:
        tail = row.counters.get("p99_ns")
        relative = factor(row.time / ranked[0].time)
        table.append(
            (
                row.record.strategy,
                duration(row.time),
                relative,
                duration(tail) if tail else "",
            )
        )
    return table


def footprint_table(group: Group, pytorch: tuple[int, int] | None = None) -> Table:
    """`pytorch` is the recording's own peak of reserved and of live bytes."""
    entries = [
        (peak, row.counters.get("peak_live_bytes", 0), row.record.strategy, row.offline)
        for row in group.rows
        if (peak := reserved(row))
    ]
    if pytorch:
        entries.append((*pytorch, "PyTorch, as recorded", False))
    table: Table = [("Allocator", "Peak reserved", "Peak live", "Reserved/live")]
    for peak, live, name, offline in sorted(entries, key=lambda entry: entry[0]):
        figures = (byte_size(live), f"{peak / live:.3f}") if live else ("", "")
        table.append((f"{name} ({OFFLINE_NOTE})" if offline else name, byte_size(peak), *figures))
    return table
