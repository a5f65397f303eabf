"""A run's rows arranged by family and case, strategy and size."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from allocbench.names import Name, parse_name, size_value
from allocbench.results import Row, Run

_MODELS = ("pool_offline",)


@dataclass(frozen=True, slots=True)
class Point:
    name: Name
    row: Row

    @property
    def offline(self) -> bool:
        """A model of an allocator: its footprint is real, its speed is not."""
        return self.name.strategy in _MODELS or "; offline" in self.row.label

    @property
    def bandwidth(self) -> float | None:
        return self.row.counters.get("bytes_per_second") or None


def by_size(sizes: Iterable[str]) -> list[str]:
    """Distinct sizes, smallest first."""
    return sorted(dict.fromkeys(sizes), key=lambda size: size_value(size) or 0.0)


@dataclass
class Group:
    """The rows of one family and case, which are alternatives to each other."""

    title: str
    kind: str
    case: str
    points: list[Point] = field(default_factory=list)

    def usual_mode(self) -> str:
        real = [point for point in self.points if not point.offline] or self.points
        return Counter(point.row.mode for point in real).most_common(1)[0][0]

    def contests(self) -> dict[str, dict[str, Point]]:
        """By size, then strategy, fastest first: the rows whose times can fairly be ranked."""
        mode = self.usual_mode()
        sizes = by_size(point.name.size for point in self.points)
        contests: dict[str, dict[str, Point]] = {size: {} for size in sizes}
        for point in sorted(self.points, key=lambda point: point.row.time):
            if point.row.mode == mode and point.row.time > 0 and not point.offline:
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
            name = parse_name(row.name)
            seen[name] += 1
            if seen[name] > 1:  # the names are the same, or differ only in a suffix
                name = Name(name.family, name.case, f"{name.strategy} #{seen[name]}", name.size)
            if row.measured:
                group = groups.setdefault(name.group, Group(name.group, name.kind, name.case))
                group.points.append(Point(name, row))
            else:
                (self.skipped if row.error is None else self.failed).append(Point(name, row))
        self.groups = list(groups.values())

    def of_kind(self, kind: str) -> list[Group]:
        return [group for group in self.groups if group.kind == kind]

    def figure(self, key: str) -> float | None:
        """A positive number from the context, if it is there."""
        try:
            value = float(self.run.context.get(key, ""))
        except ValueError:
            return None
        return value if 1 <= value < 1e30 else None
