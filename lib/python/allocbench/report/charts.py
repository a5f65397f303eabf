"""Decides what each chart shows. `drawing` draws it."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from allocbench._support.units import bandwidth, duration
from allocbench.report.limits import Limit, limits_of
from allocbench.results.dataset import Dataset, Group, usual_conditions
from allocbench.results.footprint import by_speed, overhead
from allocbench.results.record import Value, point_text, size_value
from allocbench.results.run import Result

MAX_STRATEGIES = 12  # in one chart; more are spread over several


@dataclass
class Series:
    strategy: str
    run: int
    values: dict[Value, float] = field(default_factory=dict)  # by the value on the chart's axis
    overhead: float | None = None


@dataclass(frozen=True)
class Chart:
    form: Literal["lines", "bars", "scatter"]
    title: str
    quantity: str
    subtitle: str
    series: list[Series]
    show: Callable[[float], str]
    logarithmic: bool = True
    limit: Limit | None = None
    axis: str = ""  # the parameter that lines run along

    @property
    def caption(self) -> str:
        return f"{self.title}: {self.quantity}"

    @property
    def ticks(self) -> list[Value]:
        """The values on the axis, smallest first."""
        distinct = dict.fromkeys(tick for line in self.series for tick in line.values)
        return sorted(distinct, key=lambda tick: size_value(tick) or 0.0)


@dataclass(frozen=True)
class Panel:
    """One group, in every run that has it."""

    title: str
    groups: dict[int, Group]  # by the number of the run
    limits: set[Limit | None] = field(default_factory=set)  # each run's

    @property
    def family(self) -> str:
        return next(iter(self.groups.values())).rows[0].record.family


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
    usual = usual_conditions(first.rows)
    if first.kind == "replay":
        yield from _replay_charts(panel, usual)
        if all(
            overhead(row) and (row.offline or row.conditions == usual)
            for group in panel.groups.values()
            for row in group.rows
        ):
            return  # those charts show every time already

    limit = next(iter(panel.limits)) if len(panel.limits) == 1 else None
    axis = _axis(panel)
    for times in _batches(_series(panel, usual, axis, lambda row: row.time)):
        yield _shaped(Chart("lines", panel.title, "time", usual, times, duration, axis=axis))
    for rates in _batches(_series(panel, usual, axis, lambda row: row.bandwidth)):
        chart = Chart(
            "lines", panel.title, "bandwidth", usual, rates, bandwidth, False, limit, axis
        )
        yield _shaped(chart)


def _axis(panel: Panel) -> str:
    """The parameter with the most values, and a quantity if one varies. Of equals, the last."""
    values: dict[str, set[Value]] = {}
    for group in panel.groups.values():
        for row in group.rows:
            for name, value in row.record.parameters.items():
                values.setdefault(name, set()).add(value)

    def merit(name: str) -> tuple[bool, int]:
        distinct = len(values[name])
        return distinct > 1 and None not in map(size_value, values[name]), distinct

    return max(reversed(values), key=merit, default="")


def _shaped(chart: Chart) -> Chart:
    """Bars in place of lines that have one point."""
    only, *others = chart.ticks
    if others:
        return chart
    place = f" at {point_text({chart.axis: only})}" if only != "" else ""
    return replace(chart, form="bars", quantity=chart.quantity + place, logarithmic=False)


def _series(
    panel: Panel, usual: str, axis: str, value_of: Callable[[Result], float | None]
) -> list[Series]:
    """One for each run, strategy and choice of the other parameters."""
    found: dict[tuple[str, int], Series] = {}
    for run, group in panel.groups.items():
        seen: Counter[tuple[str, Value]] = Counter()
        for row in group.rows:
            others = dict(row.record.parameters)
            tick = others.pop(axis, "")
            label = f"{row.record.strategy} {point_text(others)}".strip() or panel.title
            if row.offline:
                if group.kind == "replay":
                    continue  # it would read as the fastest allocator
                label += " (no GPU)"
            elif row.conditions != usual:
                label += f" ({row.conditions or 'own clock'})"
            seen[label, tick] += 1
            if seen[label, tick] > 1:  # the names are the same, or differ only in a suffix
                label += f" #{seen[label, tick]}"
            if value := value_of(row):
                found.setdefault((label, run), Series(label, run)).values[tick] = value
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
        for row in by_speed(group):
            if ratio := overhead(row):
                placed.append(Series(row.record.strategy, run, {"": row.time}, ratio))
        for row in group.rows:
            if ratio := overhead(row):
                name = row.record.strategy + (" (no GPU)" if row.offline else "")
                footprints.append(Series(name, run, {"": ratio}))
    for batch in _batches(placed):
        quantity = "speed against footprint"
        yield Chart("scatter", panel.title, quantity, subtitle, batch, duration)
    for batch in _batches(footprints):
        quantity = "peak reserved over peak live"
        yield Chart("bars", panel.title, quantity, "", batch, "{:.3f}×".format, False)
