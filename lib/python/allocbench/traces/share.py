"""How much of the recorded program's time each allocator would take."""

from allocbench._support.text import table
from allocbench._support.units import duration
from allocbench.results.dataset import Group
from allocbench.results.footprint import by_speed

NEGLIGIBLE = 0.01


def time_share(group: Group) -> list[str]:
    """A section for `replay`, or none if the trace has no times."""
    results = [result for result in by_speed(group) if result.counters.get("recorded_ns")]
    if not results:
        return []
    span = results[0].counters["recorded_ns"]
    events = results[0].counters.get("recorded_events", 0)
    rows = [("Allocator", "Once warm", "Share", "From a cold start", "Share")]
    negligible = []
    for result in results:
        warm = result.time * events
        cold = result.counters.get("first_pass_ns", 0) * events
        rows.append((result.record.strategy, *_cells(warm, span), *_cells(cold, span)))
        if warm < NEGLIGIBLE * span:
            negligible.append(result.record.strategy)
    section = (
        f"By share of the program's time, {duration(span)} as recorded\n"
        f"{table(rows, right=(1, 2, 3, 4))}"
    )
    if negligible:
        section += (
            f"\nOnce warm, allocation is under {NEGLIGIBLE:.0%} of this program's time with "
            f"{', '.join(negligible)}. From any of those, a faster allocator would gain next to "
            "nothing."
        )
    return [section]


def _cells(nanoseconds: float, span: float) -> tuple[str, str]:
    return (duration(nanoseconds), f"{nanoseconds / span:.2%}") if nanoseconds else ("", "")
