"""Copies that do more than copy, as shares of the speed of one that does not."""

import statistics
from collections.abc import Sequence

from allocbench._support.text import Table
from allocbench._support.units import duration
from allocbench.report.choices import choose
from allocbench.report.finding import Bar, Bars, Finding
from allocbench.report.strategies import glossary, strategy_of
from allocbench.results.dataset import Group


def of_flat_copy(question: str, groups: Sequence[Group]) -> Finding | None:
    return _shares(question, groups, "memcpy", "flat copy")


def of_link(question: str, groups: Sequence[Group]) -> Finding | None:
    return _shares(question, groups, "link", "pinned copy")


def _shares(question: str, groups: Sequence[Group], limit_row: str, noun: str) -> Finding | None:
    table: Table = [("Case", "Size", "Strategy", "Time", f"Share of a {noun}")]
    found: dict[str, list[Bar]] = {}
    names = {}
    for group in groups:
        for size, contest in group.contests().items():
            limit = contest.pop(limit_row, None)
            if limit is None:
                continue
            for strategy, point in contest.items():
                share = limit.row.time / point.row.time
                found.setdefault(strategy, []).append(Bar(group.case, share, f"{share:.0%}"))
                table.append((group.case, size, strategy, duration(point.row.time), f"{share:.0%}"))
                names[strategy] = point.name
    if not found:
        return choose(question, groups)
    means = {name: statistics.geometric_mean(bar.value for bar in found[name]) for name in found}
    ranked = sorted(means, key=lambda name: -means[name])
    best = sorted(found[ranked[0]], key=lambda bar: bar.value)
    evidence = [f"`{name}` reaches {means[name]:.0%}." for name in ranked[1:]]
    if len(best) > 1:
        evidence.append(
            f"The hardest case for `{ranked[0]}` is {best[0].label}, at {best[0].text}."
        )
    return Finding(
        question,
        f"`{ranked[0]}` reaches {means[ranked[0]]:.0%} of a {noun}'s speed.",
        evidence,
        [Bars(f"{ranked[0]}: share of a {noun}", best[:8], max(1, best[-1].value))],
        glossary(names.values()),
        strategy_of(names[ranked[0]]).code,
        table,
        f"The {noun} moves as many bytes. A share of several cases is a geometric mean.",
    )
