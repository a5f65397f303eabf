"""The points of one group's rows, in order along their axes."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

from allocbench.results.record import point_text, size_value, value_text
from allocbench.results.run import Result

Point = tuple[str, ...]  # the text of its value on each axis; empty where its rows have none
_Item = TypeVar("_Item")


class Grid:
    """Quantities run from the smallest, and other values in the order in which they came."""

    def __init__(self, rows: Iterable[Result]) -> None:
        stated = [
            (row, {name: value_text(value) for name, value in row.record.parameters.items()})
            for row in rows
        ]
        names = dict.fromkeys(name for _, values in stated for name in values)
        self.points: dict[Point, list[Result]] = {}
        for row, values in stated:
            self.points.setdefault(tuple(values.get(name, "") for name in names), []).append(row)
        self.axes = {
            name: list(dict.fromkeys(filter(None, values)))
            for name, values in zip(names, zip(*self.points, strict=True), strict=True)
        }
        self.numeric = [name for name in names if None not in map(size_value, self.axes[name])]
        for name in self.numeric:
            self.axes[name].sort(key=lambda value: size_value(value) or 0)
        ranks = [{value: rank for rank, value in enumerate(axis)} for axis in self.axes.values()]

        def place(point: Point) -> list[int]:
            return [rank.get(value, -1) for rank, value in zip(ranks, point, strict=True)]

        self.points = {point: self.points[point] for point in sorted(self.points, key=place)}

    def text(self, point: Point) -> str:
        return point_text({name: one for name, one in zip(self.axes, point, strict=True) if one})

    def lines(self, axis: str) -> dict[str, dict[str, Point]]:
        """The points that differ only on `axis`: by their other parameters, then by that one."""
        index = list(self.axes).index(axis)
        lines: dict[str, dict[str, Point]] = {}
        for point in self.points:
            others = self.text((*point[:index], "", *point[index + 1 :]))
            lines.setdefault(others, {})[point[index]] = point
        return lines


def spread(items: Sequence[_Item], most: int) -> list[_Item]:
    """At most so many, evenly spaced, which end with the last."""
    if len(items) <= most or most == 1:
        return list(items[-most:])
    return [items[index * (len(items) - 1) // (most - 1)] for index in range(most)]
