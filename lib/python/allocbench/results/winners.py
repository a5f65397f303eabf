"""The rule for a winner.

lib/bench/winners.cpp ranks by the same rule: tests/bench/figures.txt holds the cases for both.
"""

import math
from collections.abc import Iterable, Sequence

from allocbench.results.dataset import Contest, Group
from allocbench.results.record import CANDIDATE
from allocbench.results.run import GPU_CLOCKS, Result

# Rows that run one after another drift apart by this much, whatever their noise.
_GPU_MARGIN = 0.05
_HOST_MARGIN = 0.10


def beats(first: Result, second: Result) -> bool:
    """Whether `first` is faster by more than one run can be out by."""
    noise = max(row.counters.get("noise", 0.0) for row in (first, second))
    least = _GPU_MARGIN if first.clock in GPU_CLOCKS else _HOST_MARGIN
    return second.time > first.time * (1 + max(least, noise))


def speed_up(first: Result, second: Result) -> float:
    return second.time / first.time


def candidates(contest: Contest) -> Contest:
    """The rows that may win, fastest first."""
    return {name: row for name, row in contest.items() if name and row.record.role == CANDIDATE}


def contests_of(groups: Iterable[Group]) -> list[Contest]:
    """Those in which two or more candidates met, less the other rows."""
    every = (candidates(contest) for group in groups for contest in group.contests())
    return [contest for contest in every if len(contest) > 1]


def winner_of(contests: Sequence[Contest]) -> Result:
    """Of the strategies that ran most often, the one with the least geometric mean time."""
    behind: dict[str, list[float]] = {}
    for contest in contests:
        best = next(iter(contest.values()))
        for name, row in contest.items():
            behind.setdefault(name, []).append(math.log(speed_up(best, row)))
    name = min(behind, key=lambda name: (-len(behind[name]), sum(behind[name])))
    return next(contest[name] for contest in contests if name in contest)
