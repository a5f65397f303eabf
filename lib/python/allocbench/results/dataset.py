"""A run's rows, arranged by group."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from allocbench._support.text import count
from allocbench.results.record import CANDIDATE, size_value
from allocbench.results.run import Result, Run

Contest = dict[str, Result]  # the rows of one group and point, by strategy, fastest first


def usual_conditions(rows: Iterable[Result]) -> str:
    """The clock and cache mode of most of the candidates, or of most rows if there is none."""
    tally = Counter((row.record.role == CANDIDATE, row.conditions) for row in rows)
    return max(tally, key=lambda key: (key[0], tally[key]))[1]


def contest_of(rows: Iterable[Result]) -> Contest:
    """Of the rows at one point, those whose times can fairly be compared."""
    timed = [row for row in rows if row.time > 0 and not row.offline]
    usual = timed and usual_conditions(timed)
    contest: Contest = {}
    for row in sorted(timed, key=lambda row: row.time):
        if row.conditions == usual:
            contest.setdefault(row.record.strategy, row)
    return contest


@dataclass
class Group:
    """Rows that do one job, each by its strategy and at its point."""

    rows: list[Result]

    @property
    def title(self) -> str:
        return self.rows[0].record.group

    @property
    def kind(self) -> str:
        return self.rows[0].record.kind

    @property
    def case(self) -> str:
        return self.rows[0].record.case

    def contests(self) -> list[Contest]:
        """One for each point, smallest size first."""
        by_point: dict[frozenset[object], list[Result]] = {}
        for row in sorted(self.rows, key=_size):
            by_point.setdefault(frozenset(row.record.parameters.items()), []).append(row)
        return list(filter(None, map(contest_of, by_point.values())))


def _size(row: Result) -> float:
    return size_value(row.record.parameters.get("size", 0)) or 0


class Dataset:
    def __init__(self, run: Run, title: str = "") -> None:
        self.run = run
        self.title = title or run.source
        self.failed = [row for row in run.rows.values() if row.error is not None]
        self.skipped = [row for row in run.rows.values() if row.skipped is not None]
        groups: dict[str, Group] = {}
        for row in self.measured():
            groups.setdefault(row.record.group, Group([])).rows.append(row)
        self.groups = list(groups.values())

    def measured(self) -> Iterator[Result]:
        return (row for row in self.run.rows.values() if row.measured)

    def figure(self, key: str) -> float | None:
        """A positive number from the context, if it is there."""
        try:
            value = float(self.run.context.get(key, ""))
        except ValueError:
            return None
        return value if 1 <= value < 1e30 else None

    def overview(self) -> str:
        parts = [f"{count(sum(len(group.rows) for group in self.groups), 'row')} measured"]
        for rows, fate in ((self.failed, "failed"), (self.skipped, "skipped")):
            if rows:
                parts.append(f"{len(rows):,} {fate}")
        gpu = self.run.context.get("gpu_name")
        machine = "no GPU" if gpu == "none" else gpu or self.run.context.get("host_name")
        return f"{machine}: {', '.join(parts)}" if machine else ", ".join(parts)
