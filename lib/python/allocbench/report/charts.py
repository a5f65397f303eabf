"""Decides what each chart shows. `drawing` draws it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from allocbench._support.units import bandwidth, duration
from allocbench.report.limits import Limit, limits_of
from allocbench.results.dataset import Dataset, Group, Point, by_size, conditions
from allocbench.results.footprint import by_speed, overhead

MAX_STRATEGIES = 12  # in one chart; more are spread over several


@dataclass
class Series:
    strategy: str
    run: int
    values: dict[str, float] = field(default_factory=dict)  # by size
    overhead: float | None = None


@dataclass(frozen=True)
class Chart:
    form: Literal["lines", "bars", "scatter"]
    title: str
    quantity: str
    subtitle: str
    series: list[Series]
    sizes: list[str]
    show: Callable[[float], str]
    logarithmic: bool = True
    limit: Limit | None = None

    @property
    def caption(self) -> str:
        return f"{self.title}: {self.quantity}"


@dataclass(frozen=True)
class Panel:
    """One family and case, in every run that has it."""

    title: str
    groups: dict[int, Group]  # by the number of the run
    limits: set[Limit | None] = field(default_factory=set)  # each run's

    @property
    def family(self) -> str:
        return next(iter(self.groups.values())).points[0].name.family


def panels(datasets: Sequence[Dataset]) -> list[Panel]:
    found: dict[str, Panel] = {}
    for run, dataset in enumerate(datasets):
        limits = limits_of(dataset)
        for group in dataset.groups:
            panel = found.setdefault(group.title, Panel(group.title, {}))
            panel.groups[run] = group
            panel.limits.add(limits.get(group.title))
    return list(found.values())


def charts_of(panel: Panel) -> Iterator[Chart]:
    first = next(iter(panel.groups.values()))
    usual = first.usual_conditions()
    if first.kind == "replay":
        yield from _replay_charts(panel, usual)
        if all(
            overhead(point) and (point.offline or conditions(point.row) == usual)
            for group in panel.groups.values()
            for point in group.points
        ):
            return  # those charts show every time already

    limit = next(iter(panel.limits)) if len(panel.limits) == 1 else None
    for times in _batches(_series(panel, usual, lambda point: point.row.time)):
        yield _sized(panel.title, "time", usual, times, duration, True, None)
    for rates in _batches(_series(panel, usual, lambda point: point.bandwidth)):
        yield _sized(panel.title, "bandwidth", usual, rates, bandwidth, False, limit)


def _sized(
    title: str,
    quantity: str,
    subtitle: str,
    series: list[Series],
    show: Callable[[float], str],
    logarithmic: bool,
    limit: Limit | None,
) -> Chart:
    sizes = by_size(size for line in series for size in line.values)
    if len(sizes) > 1:
        return Chart("lines", title, quantity, subtitle, series, sizes, show, logarithmic, limit)
    if sizes[0] not in ("", "all"):
        quantity = f"{quantity} at {sizes[0]}"
    return Chart("bars", title, quantity, subtitle, series, sizes, show, False, limit)


def _series(panel: Panel, usual: str, value_of: Callable[[Point], float | None]) -> list[Series]:
    found: dict[tuple[str, int], Series] = {}
    for run, group in panel.groups.items():
        for point in group.points:
            strategy = point.name.strategy or panel.title
            if point.offline:
                if group.kind == "replay":
                    continue  # it would read as the fastest allocator
                strategy += " (no GPU)"
            elif conditions(point.row) != usual:
                strategy += f" ({conditions(point.row) or 'own clock'})"
            if value := value_of(point):
                series = found.setdefault((strategy, run), Series(strategy, run))
                series.values[point.name.size] = value
    return list(found.values())


def _batches(series: list[Series]) -> list[list[Series]]:
    places: dict[str, int] = {}
    batches: dict[int, list[Series]] = {}
    for line in series:
        place = places.setdefault(line.strategy, len(places))
        batches.setdefault(place // MAX_STRATEGIES, []).append(line)
    return list(batches.values())


def _replay_charts(panel: Panel, subtitle: str) -> Iterator[Chart]:
    placed, footprints = [], []
    for run, group in panel.groups.items():
        for point in by_speed(group):
            if ratio := overhead(point):
                placed.append(Series(point.name.strategy, run, {"all": point.row.time}, ratio))
        for point in group.points:
            if ratio := overhead(point):
                name = point.name.strategy + (" (no GPU)" if point.offline else "")
                footprints.append(Series(name, run, {"all": ratio}))
    for batch in _batches(placed):
        quantity = "speed against footprint"
        yield Chart("scatter", panel.title, quantity, subtitle, batch, ["all"], duration)
    for batch in _batches(footprints):
        quantity = "peak reserved over peak live"
        yield Chart("bars", panel.title, quantity, "", batch, ["all"], "{:.3f}×".format, False)
