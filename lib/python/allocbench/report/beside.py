"""What each way of copying costs the work beside it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from allocbench._support.units import duration, factor
from allocbench.report.finding import Bar, Bars, Finding, listing, matters
from allocbench.report.strategies import glossary, is_ours, strategy_of
from allocbench.results.dataset import Group
from allocbench.results.run import Result

_SMALL_COPY = "small_copy"
_NEIGHBOURS = {
    "matmul": "a matrix product",
    "stream": "a streaming kernel",
    "launches": "short kernels",
    _SMALL_COPY: "a small copy",
}
CASES = f"beside/(.+)_({'|'.join(_NEIGHBOURS)})"


def _counter(neighbour: str) -> str:
    return "beside_stall_ns" if neighbour == _SMALL_COPY else "beside_slowdown"


@dataclass
class _Way:
    """One strategy for one kind of copy."""

    rows: dict[str, Result] = field(default_factory=dict)  # by the work beside it

    @property
    def alone(self) -> Result:
        """One of its rows, with the time that the copy takes alone."""
        row = next(iter(self.rows.values()))
        return replace(row, time=row.counters.get("alone_ns", row.time))

    def harm(self, neighbour: str, prefix: str = "") -> float:
        return self.rows[neighbour].counters[prefix + _counter(neighbour)]

    def cell(self, neighbour: str) -> str:
        if neighbour not in self.rows:
            return ""
        return (duration if neighbour == _SMALL_COPY else factor)(self.harm(neighbour))

    def spares(self, other: "_Way") -> list[str]:
        """The work that `other` harms more, by as much as would fail a comparison."""
        shared = (name for name in self.rows if name in other.rows)
        return [name for name in shared if other.harm(name) > self.harm(name, "tolerated_")]


def gentlest(question: str, groups: Sequence[Group]) -> Finding | None:
    """For each kind of copy, at its largest size."""
    copies: dict[str, dict[str, _Way]] = {}
    for group in groups:
        copy, neighbour = re.findall(CASES, f"beside/{group.case}")[0]
        for contest in group.contests()[-1:]:
            for name, row in contest.items():
                if {_counter(neighbour), f"tolerated_{_counter(neighbour)}"} <= row.counters.keys():
                    ways = copies.setdefault(copy.replace("_", " "), {})
                    ways.setdefault(name, _Way()).rows[neighbour] = row
    chosen = {copy: _choose(ways) for copy, ways in copies.items() if len(ways) > 1}
    if not chosen:
        return None
    advice = (
        f"`{name}` for {listing(copy for copy in chosen if chosen[copy] == name)}"
        for name in dict.fromkeys(chosen.values())
    )
    evidence = [
        _harm_text(copy, name, way, copies[copy][best], best)
        for copy, best in chosen.items()
        for name, way in copies[copy].items()
        if copies[copy][best].spares(way)
    ]
    every = [(copy, name, way) for copy, ways in copies.items() for name, way in ways.items()]
    first, best = next(iter(chosen.items()))
    return Finding(
        question,
        f"Use {'; '.join(advice)}.",
        evidence,
        [_harm_bars(copy, copies[copy], name) for copy, name in chosen.items()],
        strategies=glossary(way.alone.record for *_, way in every),
        code=strategy_of(copies[first][best].alone.record).code,
        table=[
            ("Copy", "Strategy", "Alone", *map(str.capitalize, _NEIGHBOURS.values())),
            *(
                (copy, name, duration(way.alone.time), *map(way.cell, _NEIGHBOURS))
                for copy, name, way in every
            ),
        ],
        note="A factor is the kernels' slowdown. A time is the small copy's longest stall.",
    )


def _choose(ways: dict[str, _Way]) -> str:
    """The one that is least often the more harmful. Ours must gain something over a stock way."""

    def rank(name: str) -> tuple[int, bool, float]:
        way = ways[name]
        stock = [one.alone for one in ways.values() if not is_ours(one.alone.record)]
        is_needless = is_ours(way.alone.record) and not all(matters(way.alone, s) for s in stock)
        losses = {work for other in ways.values() for work in other.spares(way)}
        return len(losses), is_needless, way.alone.time

    return min(ways, key=rank)


def _harm_bars(copy: str, ways: dict[str, _Way], best: str) -> Bars:
    """For the work on which the ways differ most."""

    def harms(work: str) -> dict[str, float]:
        return {name: way.harm(work) for name, way in ways.items() if work in way.rows}

    work = max(
        ways[best].rows,
        key=lambda one: max(harms(one).values()) / ways[best].harm(one, "tolerated_"),
    )
    bars = [
        Bar(name, harm, ways[name].cell(work), name == best)
        for name, harm in sorted(harms(work).items(), key=lambda item: item[1])
    ]
    figure = "stall" if work == _SMALL_COPY else "slowdown"
    return Bars(f"{copy}: the {figure} of {_NEIGHBOURS[work]}", bars, bars[-1].value or 1)


def _harm_text(copy: str, name: str, way: _Way, best: _Way, best_name: str) -> str:
    work = max(best.spares(way), key=lambda one: way.harm(one) / best.harm(one, "tolerated_"))
    verb = "stalls {} for {}" if work == _SMALL_COPY else "slows {} by {}"
    harm = verb.format(_NEIGHBOURS[work], way.cell(work))
    return f"From {copy}, `{name}` {harm}, against {best.cell(work)} for `{best_name}`."
