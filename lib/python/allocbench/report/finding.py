"""What a finding is, and what counts as a difference worth stating."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from allocbench.report.dataset import Point

Table = list[Sequence[str]]  # the first row is the header

_DEVICE_MARGIN = 0.02
_HOST_MARGIN = 0.10


@dataclass(frozen=True)
class Finding:
    question: str
    answers: list[str]
    table: Table = field(default_factory=list)
    note: str = ""
    highlight: tuple[str, str] | None = None  # one figure and its caption, for the top of the page


def beats(first: Point, second: Point) -> bool:
    """Whether `first` is faster by more than one run can be out by."""
    return second.row.time > first.row.time * (1 + margin(first, second))


def margin(*points: Point) -> float:
    noise = max(point.row.counters.get("noise", 0.0) for point in points)
    if points[0].row.clock != "device":
        return max(_HOST_MARGIN, noise)
    return max(_DEVICE_MARGIN, noise, *(point.row.launch_drift for point in points))


def leaders(ranked: Sequence[Point]) -> str:
    """The fastest strategy, with those too close to it to call."""
    tied = [point.name.strategy for point in ranked if not beats(ranked[0], point)]
    return " ≈ ".join(tied if len(tied) <= 4 else [*tied[:3], f"{len(tied) - 3} more"])
