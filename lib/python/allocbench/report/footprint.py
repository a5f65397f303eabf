"""Allocators on a replayed trace, ranked by speed and by footprint."""

from allocbench.report.dataset import Dataset, Group, Point
from allocbench.report.finding import Finding, Table, leaders
from allocbench.units import byte_size, duration, factor

OFFLINE_NOTE = "bookkeeping only, no GPU"


def reserved(point: Point) -> float | None:
    """None where the allocator does not tell: it cannot reserve less than is live."""
    counters = point.row.counters
    peak = counters.get("peak_reserved_bytes", 0)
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


def traces(dataset: Dataset) -> Finding | None:
    answers = []
    table: Table = [("Trace", "Allocator", "Per event", "Peak reserved", "Reserved/live")]
    for group in dataset.of_kind("replay"):
        ranked = by_speed(group)
        models = [point for point in group.points if point.offline]
        if parts := _trace_answer(ranked, models):
            answers.append(f"{group.case}: {'; '.join(parts)}.")
        for point in ranked + models:
            peak, ratio = reserved(point), overhead(point)
            table.append(
                (
                    group.case,
                    point.name.strategy,
                    OFFLINE_NOTE if point.offline else duration(point.row.time),
                    byte_size(peak) if peak else "",
                    f"{ratio:.3f}" if ratio else "",
                )
            )
    return Finding("Which allocator suits a real program?", answers, table) if answers else None


def _trace_answer(ranked: list[Point], models: list[Point]) -> list[str]:
    parts = []
    if ranked:
        ratio = overhead(ranked[0])
        memory = f", reserving {ratio:.3f}× the live peak" if ratio else ""
        parts.append(
            f"fastest is {leaders(ranked)} ({duration(ranked[0].row.time)} an event{memory})"
        )
    ratios = [(ratio, point) for point in ranked or models if (ratio := overhead(point))]
    if ratios:
        ratio, point = min(ratios, key=lambda entry: entry[0])
        name = point.name.strategy
        parts.append(
            f"{name} ({OFFLINE_NOTE}) reserves {ratio:.3f}× the live peak"
            if point.offline
            else f"leanest is {name} ({duration(point.row.time)}, {ratio:.3f}×)"
        )
    return parts
