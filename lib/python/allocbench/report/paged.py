"""From which block size each way of copying scattered blocks wins."""

from collections.abc import Sequence
from itertools import groupby

from allocbench._support.units import factor
from allocbench.report.finding import Finding, place_of, time_bars
from allocbench.report.strategies import glossary, is_ours, strategy_of
from allocbench.results.dataset import Group
from allocbench.results.run import Result
from allocbench.results.winners import beats, contests_of

_BESIDE = "_launches"
_HARMFUL = 1.25  # a slowdown of the short kernels beside it, at which a way is not advised


def by_block_size(question: str, groups: Sequence[Group]) -> Finding | None:
    slowdowns = {
        (group.case.removesuffix(_BESIDE), row.record.strategy): row.counters["beside_slowdown"]
        for group in groups
        for row in group.rows
        if "beside_slowdown" in row.counters
    }
    advice, evidence, charts, named = [], [], [], []
    for group in (group for group in groups if not group.case.endswith(_BESIDE)):
        copy, contests = group.case.replace("_", " "), contests_of([group])
        harm = {way: by for (case, way), by in slowdowns.items() if case == group.case}
        harmful = {way for way in harm if harm[way] >= _HARMFUL}
        fastest = [_winner(list(contest.values())) for contest in contests]
        gentle = [
            _winner([row for way, row in contest.items() if way not in harmful] or [best])
            for contest, best in zip(contests, fastest, strict=True)
        ]
        advice += [f"For {copy}, use {_ranges(gentle)}."] if gentle else []
        evidence += [
            f"For {copy}, `{way}` is the fastest at some sizes, but it slows short kernels beside "
            f"it by {factor(harm[way])}."
            for way in sorted(harmful & {row.record.strategy for row in fastest})
        ]
        if contests:
            charts.append(time_bars(contests[0].values(), gentle[0], place_of(gentle[0])))
        named += [*gentle, *fastest]
    if not named:
        return None
    return Finding(
        question,
        " ".join(advice),
        evidence,
        charts,
        strategies=glossary(row.record for row in named),
        code=strategy_of(named[0].record).code,
        note="A size is that of one block, and so is a time. A stock way wins a tie.",
    )


def _winner(ranked: Sequence[Result]) -> Result:
    level = (row for row in ranked if not is_ours(row.record) and not beats(ranked[0], row))
    return next(level, ranked[0])


def _ranges(winners: Sequence[Result]) -> str:
    firsts = (next(run) for _, run in groupby(winners, lambda row: row.record.strategy))
    return ", then ".join(f"`{row.record.strategy}` from {row.record.point}" for row in firsts)
