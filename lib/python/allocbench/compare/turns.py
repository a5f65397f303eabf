"""Fresh pairs of processes. The two of a pair take turns at each row that they have in common."""

import math
import os
import random
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import chain
from statistics import median

from allocbench._support.text import notice, shorten
from allocbench.compare.conversation import ListedProgram, Offer, PairedProcess
from allocbench.compare.measurements import TurnTimes
from allocbench.results.run import GPU_CLOCKS, Run

_TURN_NS = 0.5e6
_GPU_TURN_NS = 1e6  # the device and graph clocks are steady enough for a turn's overhead to show
_LONG_OPERATION_NS = 2e6  # these need no warm-up after the other side's turn
# Each row gets the least time, and a noisy one more: up to as long as it took to prepare.
_LEAST_SECONDS, _USUAL_SECONDS, _MOST_SECONDS = 0.02, 0.06, 0.4
_SHARED_SECONDS = 0.3  # among few rows, since starting the processes costs more than that
# A slow path on every hundredth call shows only in a long look: so many timed calls, if they fit.
_LONG_LOOK_CALLS = 400
_LONG_LOOK_SHARED_SECONDS, _LONG_LOOK_MOST_SECONDS = 20.0, 3.0
_CHANCE_OF_A_SHIFT = 0.3
_LEAST_TURNS, _TURNS_TO_JUDGE_NOISE = 3, 8
_ERRORS_PER_THRESHOLD = 8
_SECONDS_BETWEEN_NOTICES = 5.0
_MEDIAN_ERROR_PER_MAD = 1.86  # for a normal distribution, and one observation


@dataclass
class PairResult:
    runs: list[Run]  # the baseline's and the contender's
    turns: dict[str, TurnTimes] = field(default_factory=dict)


class Pairs:
    """Fresh pairs of processes, which start together and then run one pair at a time.

    Starting Python or CUDA takes longer than a few rows' turns do, and would disturb them. So those
    that have started wait, idle, until their pair's round.
    """

    def __init__(
        self, programs: Sequence[ListedProgram], flags: Sequence[str], number: int = 1
    ) -> None:
        self._stack = ExitStack()
        self._programs, self._flags, self._number = programs, flags, number
        self._waiting: list[list[PairedProcess]] = []

    def __len__(self) -> int:
        """How many have yet to run."""
        return self._number

    def run_next(self, rows: Mapping[str, bool], first: int, threshold: float) -> PairResult:
        """Take turns at `rows`, which says for each name whether it gets a long look.

        Side number `first` prepares and goes before the other.
        """
        if not self._waiting:
            self._start(first)
        self._number -= 1
        return _run_pair(self._waiting.pop(0), rows, first, 1 + 2 * self._number, threshold)

    def close(self) -> None:
        for process in chain(*self._waiting):  # so that they exit at once, not one by one
            process.hang_up()
        self._stack.close()

    def _start(self, first: int) -> None:
        step = -1 if first else 1
        for _ in range(self._number):
            pair = [PairedProcess(one, self._flags, self._stack) for one in self._programs[::step]]
            self._waiting.append(pair[::step])
        for process in chain(*self._waiting):
            process.await_start()


def _run_pair(
    processes: Sequence[PairedProcess],
    rows: Mapping[str, bool],
    first: int,
    partners: int,
    threshold: float,
) -> PairResult:
    cpu = _choose_cpu()
    share = _SHARED_SECONDS / max(1, len(rows))
    long_share = _LONG_LOOK_SHARED_SECONDS / max(1, sum(rows.values()))
    long_look = min(max(_MOST_SECONDS, long_share), _LONG_LOOK_MOST_SECONDS)
    order = processes[::-1] if first else processes
    met: list[tuple[list[int], TurnTimes]] = []
    for process in order:  # one at a time from here on: preparing uses the GPU
        process.go(partners)
    last_notice = time.monotonic()
    while offers := _align(processes):
        name = next(iter(processes[0].remaining), None)
        if name and time.monotonic() - last_notice > _SECONDS_BETWEEN_NOTICES:
            notice(f"at {shorten(name, 200)}, with {len(processes[0].remaining) - 1:,} to go")
            last_notice = time.monotonic()
        if name is None or name in rows:
            seconds = share, long_look if rows.get(name or "") else 0.0
            if turns := _take_turns(processes, offers, first, cpu, *seconds, threshold):
                met.append(([offer.index for offer in offers], turns))
        for process in order:
            if process.offer is offers[processes.index(process)]:
                process.next_row()
    pair = PairResult([process.finish() for process in processes])

    # The listing only guided the pairing. The files say which rows really met.
    keys = [dict(enumerate(run.rows)) for run in pair.runs]
    for (ours, theirs), turns in met:
        if (key := keys[0].get(ours)) is not None and key == keys[1].get(theirs):
            pair.turns[key] = turns
    return pair


def _choose_cpu() -> int:
    """Both sides run on one CPU, and so meet the same neighbours and the same clock speed."""
    if not hasattr(os, "sched_getaffinity"):
        return -1
    return random.choice(sorted(os.sched_getaffinity(0)))


def _align(processes: Sequence[PairedProcess]) -> list[Offer]:
    """Pass over rows until both sides are ready for the same one. Empty when either has ended."""
    one, other = processes
    while one.offer and other.offer:
        if one.remaining[:1] == other.remaining[:1]:
            return [one.offer, other.offer]
        # The side to move on is the one whose row the other will reach later, or never.
        (one if _distance(one, other) >= _distance(other, one) else other).next_row()
    return []


def _distance(one: PairedProcess, other: PairedProcess) -> float:
    if one.remaining and one.remaining[0] in other.remaining:
        return other.remaining.index(one.remaining[0])
    return math.inf


def _take_turns(
    processes: Sequence[PairedProcess],
    offers: Sequence[Offer],
    first: int,
    cpu: int,
    share: float,
    long_look: float,
    threshold: float,
) -> TurnTimes | None:
    """Strictly ABAB, so that every turn follows one of the other side's. None if it went wrong."""
    clock = offers[0].clock
    if offers[1].clock != clock:
        return None
    operation_ns = max(1e-3, *(offer.operation_ns for offer in offers))
    length_ns = _GPU_TURN_NS if clock in GPU_CLOCKS else _TURN_NS
    operations = max(1, min(round(length_ns / operation_ns), *(offer.batch for offer in offers)))
    warm_up = max(1, operations // 4) if operation_ns < _LONG_OPERATION_NS else 0
    preparing = sum(process.preparing_seconds for process in processes)
    least = max(_LEAST_SECONDS, share / 4)
    most = min(max(_USUAL_SECONDS, share, preparing), _MOST_SECONDS)

    times: tuple[list[float], list[float]] = [], []
    start = time.monotonic()
    while True:
        seconds = time.monotonic() - start
        is_looking = seconds < long_look and len(times[0]) * operations < _LONG_LOOK_CALLS
        if not is_looking and _is_enough(times, seconds, least, most, threshold):
            break
        # Without a turn that counts for nothing now and then, a slow path with a period could
        # fall on the untimed calls every time.
        order = first, 1 - first
        is_shifted = warm_up and random.random() < _CHANCE_OF_A_SHIFT
        if is_shifted and not all(processes[side].turn(operations, 0, cpu) for side in order):
            return None
        for side in order:
            took = processes[side].turn(operations, warm_up, cpu)
            if took is None or took[0] == 0 or took[1] != clock:
                return None
            times[side].append(took[0])
    return TurnTimes(*times, first, operations, time.monotonic() - start, preparing)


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
    deviation = _MEDIAN_ERROR_PER_MAD * median(abs(ratio - centre) for ratio in ratios)
    return deviation / math.sqrt(taken) * _ERRORS_PER_THRESHOLD <= threshold
