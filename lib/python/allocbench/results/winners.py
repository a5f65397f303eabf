"""The rule for a winner.

lib/bench/winners.cpp ranks by the same rule: tests/bench/figures.txt holds the cases for both.
"""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from allocbench.results.dataset import Contest, Group
from allocbench.results.record import CANDIDATE
from allocbench.results.run import GPU_CLOCKS, Result

# Rows that run one after another drift apart by this much, whatever their noise.
_GPU_MARGIN = 0.05
_HOST_MARGIN = 0.10
_LEAST_GPU_NS = 500  # a call with no GPU work still reads the events' cost


class Upset(NamedTuple):
    """The fastest row of a point is beaten on the clock that it was not ranked by."""

    gpu_winner: Result
    callers_winner: Result
    gpu_clock: str
    callers_clock: str
    on_gpu: bool  # where it is beaten
    ratio: float


def beats(first: Result, second: Result, clock: str = "") -> bool:
    """Whether `first` is faster by more than one run can be out by, on its clock or on `clock`."""
    clock = clock or first.clock
    least = _GPU_MARGIN if clock in GPU_CLOCKS else _HOST_MARGIN
    margin = max(least, first.counters.get("noise", 0.0), second.counters.get("noise", 0.0))
    return second.time_on(clock) > first.time_on(clock) * (1 + margin)


def upset_of(ranked: Sequence[Result]) -> Upset | None:
    """From the candidates of one point, fastest first."""
    best = ranked[0]
    on_gpu = best.clock not in GPU_CLOCKS
    other = "device" if on_gpu else "total"
    timed = (row for row in ranked if row.time_on(other))
    rival = min(timed, key=lambda row: row.time_on(other), default=best)
    if not beats(rival, best, other) or (on_gpu and best.time_on(other) < _LEAST_GPU_NS):
        return None
    ratio = best.time_on(other) / rival.time_on(other)
    if on_gpu:
        return Upset(rival, best, other, best.clock, on_gpu, ratio)
    return Upset(best, rival, best.clock, other, on_gpu, ratio)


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
