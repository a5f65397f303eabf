"""What a finding is, what counts as a difference, and how one is worded."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from allocbench._support.text import Table
from allocbench._support.units import duration, factor, three_digits
from allocbench.report.strategies import glossary
from allocbench.results.dataset import Point, conditions
from allocbench.results.run import GPU_CLOCKS

# lib/bench/winners.cpp has these margins too: tests/bench/figures.txt holds the cases for both.
_GPU_MARGIN = 0.05
_HOST_MARGIN = 0.10
_MOST_NAMED = 4


@dataclass(frozen=True)
class Bar:
    label: str
    value: float
    text: str
    stressed: bool = False


@dataclass(frozen=True)
class Bars:
    """A small chart. A bar of the value `full` fills its width."""

    caption: str
    bars: list[Bar]
    full: float


@dataclass(frozen=True)
class Finding:
    """Its sentences put each name from `strategies` between backticks."""

    question: str
    recommendation: str
    evidence: list[str] = field(default_factory=list)
    charts: list[Bars] = field(default_factory=list)
    strategies: dict[str, str] = field(default_factory=dict)  # what each is, where that is known
    code: str = ""
    table: Table = field(default_factory=list)
    note: str = ""
    tabled: dict[str, str] = field(default_factory=dict)  # as `strategies`, for the table

    @property
    def key(self) -> dict[str, str]:
        """The meanings that the recommendation does not give already."""
        meanings = self.strategies.items()
        return {name: meaning for name, meaning in meanings if meaning not in self.recommendation}

    def extended(self, sentence: str, named: Iterable[Point]) -> "Finding":
        """With one more piece of evidence, which names those points' strategies."""
        strategies = self.strategies | glossary(point.name for point in named)
        return replace(self, evidence=[*self.evidence, sentence], strategies=strategies)


def glossary_of(found: Iterable[Finding], with_tables: bool) -> list[tuple[str, str]]:
    """Each strategy that the findings name, with its meaning: some have one in each family."""
    named = (one.strategies | (one.tabled if with_tables else {}) for one in found)
    return sorted({entry for meanings in named for entry in meanings.items() if entry[1]})


def beats(first: Point, second: Point) -> bool:
    """Whether `first` is faster by more than one run can be out by."""
    noise = max(point.row.counters.get("noise", 0.0) for point in (first, second))
    least = _GPU_MARGIN if first.row.clock in GPU_CLOCKS else _HOST_MARGIN
    return second.row.time > first.row.time * (1 + max(least, noise))


def speed_up(first: Point, second: Point) -> float:
    return second.row.time / first.row.time


def time_bars(points: Iterable[Point], stressed: Point, place: str) -> Bars:
    bars = [
        Bar(point.name.strategy, point.row.time, duration(point.row.time), point is stressed)
        for point in sorted(points, key=lambda point: point.row.time)
    ]
    caption = ", ".join(filter(None, [place, conditions(stressed.row)]))
    return Bars(caption, bars, bars[-1].value)


def place_of(point: Point) -> str:
    case = point.name.case.replace("_to_", " to ")
    return case if point.name.size == "all" else f"{case} at {point.name.size}"


def span(ratios: Iterable[float]) -> str:
    ordered = sorted(ratios)
    ends = (ordered[0], ordered[-1])
    low, high = (float(f"{ratio:.{3 if ratio < 1.2 else 2}g}") for ratio in ends)
    return factor(high) if low == high else f"{three_digits(low)}–{factor(high)}"


def listing(words: Iterable[str], last: str = "and") -> str:
    distinct = list(dict.fromkeys(words))
    if len(distinct) > _MOST_NAMED:
        distinct[_MOST_NAMED - 1 :] = [f"{len(distinct) - _MOST_NAMED + 1} more"]
    return f" {last} ".join(filter(None, [", ".join(distinct[:-1]), distinct[-1]]))


def quoted(points: Iterable[Point], last: str = "and") -> str:
    return listing((f"`{point.name.strategy}`" for point in points), last)
