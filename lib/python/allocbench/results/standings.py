"""Who wins where in one group: the best of each point, the others' ratios, and what they show.

lib/bench/standings.cpp says the same: tests/bench/figures.txt holds the cases for both.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from allocbench._support.text import Table, count, shorten
from allocbench._support.units import duration, factor, figure
from allocbench.results.dataset import contest_of
from allocbench.results.facts import DISTURBANCES, RATES, own_counters
from allocbench.results.grid import Grid, Point, spread
from allocbench.results.record import CANDIDATE
from allocbench.results.run import Result, Run
from allocbench.results.winners import Upset, beats, speed_up, upset_of

MOST_POINTS = 50  # a table of more is cut down to a sample
_SAMPLE = 20
_MOST_LISTED = 4  # crossovers of an axis, leaders in a crossover, and notes


class Sheet(NamedTuple):
    """A table with a line for each point."""

    title: str
    table: Table
    keys: int  # how many of its columns name the point


class Standings:
    def __init__(self, rows: Sequence[Result]) -> None:
        """`rows` are those of one group, the failed ones too."""
        self.group, self.rows = rows[0].record.group, rows
        self._roles = {row.record.strategy: row.record.role for row in rows if row.record.strategy}
        self.has_rivals = len(self._roles) > 1 and CANDIDATE in self._roles.values()
        self.grid = Grid(rows)
        self._contests = {point: contest_of(rows) for point, rows in self.grid.points.items()}
        self._ranked = {point: rows for point in self._contests if (rows := self._rank(point))}

    def _rank(self, point: Point) -> list[Result]:
        """Fastest first. A row whose only rivals are on another clock has beaten none of them."""
        ranked = [row for row in self._contests[point].values() if self._may_lead(row)]
        timed = (row for row in self.grid.points[point] if row.time > 0 and self._may_lead(row))
        return [] if len(ranked) == 1 < len({row.record.strategy for row in timed}) else ranked

    def _may_lead(self, row: Result) -> bool:
        return not self.has_rivals or (row.record.role == CANDIDATE and row.record.strategy != "")

    @cached_property
    def upsets(self) -> dict[Point, Upset]:
        return {point: one for point, rows in self._ranked.items() if (one := upset_of(rows))}

    def winner(self, point: Point) -> str:
        """The strategy that beats every other there, if one does."""
        level = self._level(point) if self.has_rivals and point in self._ranked else []
        return level[0] if len(level) == 1 else ""

    def sheets(self, whole: bool = False) -> list[Sheet]:
        """The times, and then each counter in which the strategies differ."""
        points = list(self.grid.points)
        if not whole and len(points) > MOST_POINTS:
            points = spread(points, _SAMPLE)
        counters = own_counters(row.counters for row in self.rows)
        if not self.has_rivals:
            counters = ["host_ns", "device_ns", "noise", *counters]
        apart = [name for name in counters if name not in RATES and self._differs(name)]
        leaders = [self._ranked.get(point, [None])[0] for point in points]
        columns = [["time", *map(self._time, points)]]
        if self.has_rivals:
            columns.insert(0, ["fastest", *(row.record.strategy if row else "" for row in leaders)])
            for name, role in self._roles.items():
                heading = name if role == CANDIDATE else f"{name} ({role})"
                columns.append([heading, *(self._ratio(point, name) for point in points)])
        for heading, on_gpu in (("fastest on the GPU", True), ("fastest for the caller", False)):
            upsets = map(self.upsets.get, points)
            texts = (_upset_text(one) if one and one.on_gpu == on_gpu else "" for one in upsets)
            columns.append([heading, *texts])
        for name in counters:
            if name not in apart:
                columns.append([name, *(_counter(row, name) for row in leaders)])
        total = len(self.grid.points)
        sample = f"; {len(points)} of {total:,} points" if len(points) < total else ""
        sheets = [self._sheet(self._title() + sample, points, columns)]
        for name in apart:
            columns = [
                [strategy, *(_counter(self._row(point, strategy), name) for point in points)]
                for strategy in self._roles
            ]
            sheets.append(self._sheet(f"{self.group}: {name}{sample}", points, columns))
        return sheets

    @cached_property
    def remarks(self) -> list[str]:
        """What the table of times shows, in sentences."""
        remarks = [*self._tally(), *self._crossovers(), *self._upset(), *self._failures()]
        if any(row.has_note(note) for row in self.rows if row.notes for note in DISTURBANCES):
            remarks.append("Another process or a tool disturbed some rows, so measure again.")
        return remarks

    def notes(self) -> list[str]:
        """The commonest of the rows' notes."""
        notes = [note for row in self.rows for note in row.notes]
        examples = {note.partition(": ")[0]: note for note in reversed(notes)}
        return [
            f"Noted in {count(number, 'row')}: {shorten(examples[kind], 200)}"
            for kind, number in Counter(note.partition(": ")[0] for note in notes).most_common()
        ][: 2 * _MOST_LISTED]

    def _sheet(self, title: str, points: Sequence[Point], columns: list[list[str]]) -> Sheet:
        keys = zip(self.grid.axes, *points, strict=True)
        filled = (column for column in columns if any(column[1:]) or column[0] == "time")
        return Sheet(title, list(zip(*keys, *filled, strict=True)), len(self.grid.axes))

    def _title(self) -> str:
        leaders = [rows[0] for rows in self._ranked.values() if rows[0].clock]
        clocks = " or ".join(sorted({row.clock for row in leaders}))
        caches = " or ".join(sorted({row.cache for row in leaders}))
        return f"{self.group}: {clocks} clock, {caches} cache" if leaders else self.group

    def _row(self, point: Point, strategy: str) -> Result | None:
        unranked = (row for row in self.grid.points[point] if row.record.strategy == strategy)
        return self._contests[point].get(strategy) or next(unranked, None)

    def _differs(self, counter: str) -> bool:
        return self.has_rivals and any(
            len({row.counters.get(counter) for row in rows if row.measured}) > 1
            for rows in self.grid.points.values()
        )

    def _time(self, point: Point) -> str:
        if point in self._ranked:
            return duration(self._ranked[point][0].time)
        return min(filter(None, map(_fate, self.grid.points[point])), default="")

    def _ratio(self, point: Point, strategy: str) -> str:
        row = self._row(point, strategy)
        if row is None or not row.measured:
            return _fate(row) if row else ""
        if point not in self._ranked or strategy not in self._contests[point]:
            return f"({duration(row.time)})"
        best = self._ranked[point][0]
        is_close = row is not best and not beats(best, row) and not beats(row, best)
        return ("≈" if is_close else "") + factor(speed_up(best, row))

    def _level(self, point: Point) -> list[str]:
        """The fastest, and those that it does not beat."""
        rows = self._ranked[point]
        return [row.record.strategy for row in rows if not beats(rows[0], row)]

    def _tally(self) -> Iterator[str]:
        if self.has_rivals and self._ranked and len(self.grid.points) > MOST_POINTS:
            wins = Counter(map(self.winner, self._ranked))
            parts = [f"{name} wins {wins[name]:,}" for name in self._roles if wins[name]]
            parts += [f"{wins['']:,} too close to call"] if wins[""] else []
            yield f"Of {len(self.grid.points):,} points: {'; '.join(parts)}."

    def _crossovers(self) -> Iterator[str]:
        for axis in self.grid.numeric if self.has_rivals else ():
            lines = self.grid.lines(axis)
            found: dict[str, list[str]] = {}
            for others, line in lines.items():
                if text := self._crossover(line):
                    found.setdefault(text, []).append(others)
            listed = spread(list(found), _MOST_LISTED)
            for text in listed:
                first, *rest = found[text]
                where = f" at {first}" + (f" and {len(rest):,} more" if rest else "")
                yield f"Along {axis}{where if 1 + len(rest) < len(lines) else ''}: {text}."
            if len(found) > len(listed):
                yield f"Along {axis}: {count(len(found) - len(listed), 'other crossover')}."

    def _crossover(self, line: dict[str, Point]) -> str:
        """A strategy keeps the lead until it is beaten, so that a tie is no crossover."""
        levels = {at: self._level(one) for at, one in line.items() if at and one in self._ranked}
        leads: list[tuple[list[str], list[str]]] = []  # the unbeaten, and over which values
        for value, level in levels.items():
            if kept := [name for name in level if leads and name in leads[-1][0]]:
                leads[-1][0][:] = kept
                leads[-1][1].append(value)
            else:
                leads.append((list(level), [value]))
        if not 2 <= len(leads) <= _MOST_LISTED:
            return f"the lead changes {len(leads) - 1:,} times" if leads[1:] else ""
        spans: list[str] = []
        for (unbeaten, values), (heirs, _) in pairwise(leads):
            # Where the next leader has drawn level, neither is named.
            last = next(value for value in reversed(values) if heirs[0] not in levels[value])
            span = f"at {last}" if last == values[0] else f"from {values[0]} to {last}"
            spans.append(f"{unbeaten[0]} {span if spans else f'up to {last}'}")
        return ", ".join([*spans, f"{leads[-1][0][0]} from {leads[-1][1][0]}"])

    def _upset(self) -> Iterator[str]:
        if not self.upsets:
            return
        point, upset = max(self.upsets.items(), key=lambda item: item[1].ratio)
        pair = upset.gpu_winner, upset.callers_winner
        names = [row.record.strategy for row in pair]
        gpu = [row.time_on(upset.gpu_clock) for row in pair]
        caller = [row.time_on(upset.callers_clock) for row in pair]
        host, idle = pair[0].time_on("host"), caller[0] - gpu[0]
        why = "The host's time does not explain that."
        if 0.1 * gpu[0] < idle <= 2 * host:
            why = f"A call of {names[0]} holds the host for {duration(host)}, so the GPU waits."
        yield (
            "The GPU's time and the caller's name different winners at "
            f"{count(len(self.upsets), 'point')}. The GPU needs {duration(gpu[0])} for {names[0]} "
            f"and {duration(gpu[1])} for {names[1]}{self._at(point)}, but the caller waits "
            f"{duration(caller[0])} and {duration(caller[1])}. {why}"
        )

    def _failures(self) -> Iterator[str]:
        failed: dict[str, list[tuple[Point, str]]] = {}
        for point, rows in self.grid.points.items():
            for row in rows:
                if row.error is not None:
                    failed.setdefault(row.record.strategy, []).append((point, row.error))
        for strategy, ((point, error), *rest) in sorted(failed.items()):
            more = f" and {len(rest):,} more" if rest else ""
            yield f"{strategy or self.group} failed{self._at(point)}{more}: {shorten(error, 300)}"

    def _at(self, point: Point) -> str:
        return f" at {self.grid.text(point)}" if any(point) else ""


def standings_of(run: Run) -> dict[str, Standings]:
    """By group. A model of an allocator has no speed, and so no place."""
    groups: dict[str, list[Result]] = {}
    for row in run.rows.values():
        if not row.offline:
            groups.setdefault(row.record.group, []).append(row)
    return {group: Standings(rows) for group, rows in groups.items()}


def _fate(row: Result) -> str:
    return "" if row.measured else "skipped" if row.error is None else "failed"


def _counter(row: Result | None, name: str) -> str:
    if row and name in row.counters:
        return figure(name, row.counters[name])
    return _fate(row) if row else ""


def _upset_text(upset: Upset) -> str:
    rival = upset.gpu_winner if upset.on_gpu else upset.callers_winner
    return f"{rival.record.strategy}, by {factor(upset.ratio)}"
