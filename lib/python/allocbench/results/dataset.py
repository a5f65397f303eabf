"""A run's rows arranged by family and case, strategy and size."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from allocbench._support.text import count
from allocbench.results.names import Name, parse_name, size_value
from allocbench.results.run import Result, Run

_ARGUMENT = re.compile(r"(\w+:)?-?\d+")  # as Google Benchmark appends them to a name


_OFFLINE = tuple(
    f"pool{compact}{rule}_offline" for compact in ("", "_compact") for rule in ("", "_per_stream")
)


@dataclass(frozen=True, slots=True)
class Point:
    name: Name
    row: Result

    @property
    def offline(self) -> bool:
        """A model of an allocator: its footprint is real, its speed is not."""
        # Under another program's main, a row cannot carry a note of its own.
        return self.row.has_note("offline") or self.name.strategy in _OFFLINE

    @property
    def bandwidth(self) -> float | None:
        return self.row.counters.get("bytes_per_second") or None


Contest = dict[str, Point]  # the rows of one case and size, by strategy, fastest first


def by_size(sizes: Iterable[str]) -> list[str]:
    """Distinct sizes, smallest first."""
    return sorted(dict.fromkeys(sizes), key=lambda size: size_value(size) or 0.0)


def conditions(row: Result) -> str:
    return f"{row.clock} clock, {row.cache} cache" if row.clock else ""


@dataclass
class Group:
    """The rows of one family and case, which are alternatives; or those of one benchmark."""

    title: str
    kind: str
    case: str
    points: list[Point] = field(default_factory=list)

    def usual_conditions(self) -> str:
        real = [point for point in self.points if not point.offline] or self.points
        return Counter(conditions(point.row) for point in real).most_common(1)[0][0]

    def contests(self) -> dict[str, Contest]:
        """By size: the rows whose times can fairly be ranked."""
        usual = self.usual_conditions()
        sizes = by_size(point.name.size for point in self.points)
        contests: dict[str, Contest] = {size: {} for size in sizes}
        for point in sorted(self.points, key=lambda point: point.row.time):
            if conditions(point.row) == usual and point.row.time > 0 and not point.offline:
                contests[point.name.size].setdefault(point.name.strategy, point)
        return {size: contest for size, contest in contests.items() if contest}


class Dataset:
    def __init__(self, run: Run, title: str = "") -> None:
        self.run = run
        self.title = title or run.source
        self.failed: list[Point] = []
        self.skipped: list[Point] = []
        groups: dict[str, Group] = {}
        seen: Counter[Name] = Counter()
        for row in run.rows.values():
            name = _split(row.name)
            seen[name] += 1
            if seen[name] > 1:  # the names are the same, or differ only in a suffix
                name = replace(name, strategy=f"{name.strategy} #{seen[name]}")
            if row.measured:
                group = groups.setdefault(name.group, Group(name.group, name.kind, name.case))
                group.points.append(Point(name, row))
            else:
                (self.skipped if row.error is None else self.failed).append(Point(name, row))
        self.groups = list(groups.values())

    def points(self) -> Iterator[Point]:
        return (point for group in self.groups for point in group.points)

    def of_kind(self, kind: str) -> list[Group]:
        return [group for group in self.groups if group.kind == kind]

    def figure(self, key: str) -> float | None:
        """A positive number from the context, if it is there."""
        try:
            value = float(self.run.context.get(key, ""))
        except ValueError:
            return None
        return value if 1 <= value < 1e30 else None

    def overview(self) -> str:
        parts = [f"{count(sum(len(group.points) for group in self.groups), 'row')} measured"]
        for points, fate in ((self.failed, "failed"), (self.skipped, "skipped")):
            if points:
                parts.append(f"{len(points):,} {fate}")
        gpu = self.run.context.get("gpu_name")
        machine = "no GPU" if gpu == "none" else gpu or self.run.context.get("host_name")
        return f"{machine}: {', '.join(parts)}" if machine else ", ".join(parts)


def _split(text: str) -> Name:
    """`Fixture/sort/8` and `Fixture/scan/8` are two benchmarks: only arguments make a series."""
    name = parse_name(text)
    if name.case or not name.strategy:
        return name
    words = name.strategy.split("/")
    arguments: list[str] = []
    while words and _ARGUMENT.fullmatch(words[-1]):
        arguments.insert(0, words.pop())
    return Name("/".join([name.family, *words]), "", "/".join(arguments), name.size)
