"""One fresh pair of processes, which take turns at each row that they have in common."""

import math
import os
import random
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from statistics import median

from allocbench.compare.evidence import Turns
from allocbench.compare.player import Offer, Player, playing
from allocbench.results import Run
from allocbench.runner import Program

_TURN_NS = 0.5e6
_GPU_TURN_NS = 1e6  # the device and graph clocks are steady enough for a turn's overhead to show
_LONG_OPERATION_NS = 2e6  # these need no warm-up after the other side's turn
# Each row gets the least time, and a noisy one more: up to as long as it took to prepare.
_LEAST_SECONDS, _USUAL_SECONDS, _MOST_SECONDS = 0.02, 0.06, 0.4
_SHARED_SECONDS = 0.3  # among few rows, since starting the processes costs more than that
_LEAST_TURNS, _TURNS_TO_JUDGE_NOISE = 3, 8
_ERRORS_PER_THRESHOLD = 8
_MEDIAN_ERROR_PER_MAD = 1.86  # for a normal distribution, and one observation


@dataclass(frozen=True)
class Entrant:
    program: Program
    names: Sequence[str]  # the rows that it will run, in order


@dataclass
class Match:
    runs: list[Run]  # the baseline's and the contender's
    turns: dict[str, Turns] = field(default_factory=dict)


def play(entrants: Sequence[Entrant], flags: Sequence[str], first: int, threshold: float) -> Match:
    """Entrant number `first` starts, prepares and takes its turn before the other."""
    cpu = _choose_cpu()
    share = _SHARED_SECONDS / max(1, len(entrants[0].names))
    met: list[tuple[list[int], Turns]] = []
    with ExitStack() as stack:
        order = [
            stack.enter_context(playing(entrant.program, flags, entrant.names))
            for entrant in (entrants[first], entrants[1 - first])
        ]
        players = order[::-1] if first else order
        for player in order:
            player.await_start()
        for player in order:  # one at a time from here on: preparing uses the GPU
            player.go()
        while offers := _align(players):
            turns = _take_turns(players, offers, first, cpu, share, threshold)
            if turns:
                met.append(([offer.index for offer in offers], turns))
            for player in order:
                if player.offer is offers[players.index(player)]:
                    player.next_row()
        match = Match([player.finish() for player in players])

    # The listing only guided the pairing. The files say which rows really met.
    keys = [dict(enumerate(run.rows)) for run in match.runs]
    for (ours, theirs), turns in met:
        if (key := keys[0].get(ours)) is not None and key == keys[1].get(theirs):
            match.turns[key] = turns
    return match


def _choose_cpu() -> int:
    """Both sides run on one CPU, and so meet the same neighbours and the same clock speed."""
    if not hasattr(os, "sched_getaffinity"):
        return -1
    return random.choice(sorted(os.sched_getaffinity(0)))


def _align(players: Sequence[Player]) -> list[Offer]:
    """Pass over rows until both sides are ready for the same one. Empty when either has ended."""
    one, other = players
    while one.offer and other.offer:
        if one.remaining[:1] == other.remaining[:1]:
            return [one.offer, other.offer]
        # The side to move on is the one whose row the other will reach later, or never.
        (one if _distance(one, other) >= _distance(other, one) else other).next_row()
    return []


def _distance(player: Player, other: Player) -> float:
    if player.remaining and player.remaining[0] in other.remaining:
        return other.remaining.index(player.remaining[0])
    return math.inf


def _take_turns(
    players: Sequence[Player],
    offers: Sequence[Offer],
    first: int,
    cpu: int,
    share: float,
    threshold: float,
) -> Turns | None:
    """Strictly ABAB, so that every turn follows one of the other side's. None if it went wrong."""
    clock = offers[0].clock
    if offers[1].clock != clock:
        return None
    operation_ns = max(1e-3, *(offer.operation_ns for offer in offers))
    length_ns = _GPU_TURN_NS if clock in ("device", "graph") else _TURN_NS
    operations = max(1, min(round(length_ns / operation_ns), *(offer.batch for offer in offers)))
    warm_up = max(1, operations // 4) if operation_ns < _LONG_OPERATION_NS else 0
    preparing = sum(player.preparing_seconds for player in players)
    least = max(_LEAST_SECONDS, share / 4)
    most = min(max(_USUAL_SECONDS, share, preparing), _MOST_SECONDS)

    times: tuple[list[float], list[float]] = [], []
    start = time.monotonic()
    while not _is_enough(times, time.monotonic() - start, least, most, threshold):
        for side in (first, 1 - first):
            took = players[side].turn(operations, warm_up, cpu)
            if took is None or took[0] == 0 or took[1] != clock:
                return None
            times[side].append(took[0])
    return Turns(*times, first, operations, time.monotonic() - start, preparing)


def _is_enough(
    times: Sequence[Sequence[float]], seconds: float, least: float, most: float, threshold: float
) -> bool:
    taken = len(times[0])
    if taken < _LEAST_TURNS:
        return taken > 0 and seconds > 2 * _MOST_SECONDS
    if seconds > most:
        return True
    if seconds < least or taken < _TURNS_TO_JUDGE_NOISE or taken % 4:
        return False
    ratios = [math.log(after / before) for before, after in zip(*times, strict=True)]
    centre = median(ratios)
    error = (
        _MEDIAN_ERROR_PER_MAD * median(abs(ratio - centre) for ratio in ratios) / math.sqrt(taken)
    )
    return error * _ERRORS_PER_THRESHOLD <= threshold
