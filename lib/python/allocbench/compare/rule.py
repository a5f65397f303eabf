"""The decision rule for a row that was measured on both sides. docs/comparing.md explains it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

from allocbench.compare.evidence import Estimate, estimate, ranks_differ, standard_error, t_test
from allocbench.compare.verdict import Status, Verdict
from allocbench.results import Result
from allocbench.text import count
from allocbench.units import byte_size

# How far a row may move between two processes with no change in the code. A host-bound row shifts
# by up to 30% with the process and by as much again for seconds at a time: 1.3 * 1.3.
DEVICE_DRIFT = 0.03
HOST_DRIFT = 0.70
# A busy sibling thread can halve a core's speed. The CPU probe shows that, though less than fully.
_DRIFT_PER_PROBE = 1.5
_MOST_PROBE_RATIO = 2.0
_UNSTEADY_NOTES = ("noisy", "throttled", "ungated")
_EVENT_RESOLUTION_NS = 500
_ROUNDING = 1e-9  # so that exactly 5% is not "more than 5%"
_MORE_PROCESSES = "give both executables, with --runs=12 or more"


@dataclass(frozen=True)
class Rule:
    threshold: float
    memory_threshold: float
    alpha: float  # for one test of one row
    drift: float | None = None  # overrides the allowance for rows that the host paces

    def judge(self, name: str, baseline: Sequence[Result], contender: Sequence[Result]) -> Verdict:
        """Each side holds one measured row for each process."""
        verdict = Verdict(name, Status.OK, processes=(len(baseline), len(contender)))
        if all(row.time > 0 for row in (*baseline, *contender)):
            self._judge_time(verdict, baseline, contender)
        else:
            verdict.baseline_ns = min(row.time for row in baseline)
            verdict.contender_ns = min(row.time for row in contender)
            if verdict.baseline_ns != verdict.contender_ns:
                verdict.status = Status.INCONCLUSIVE
                verdict.reason = "a time of zero gives no ratio; make the benchmark do more work"
        self._judge_memory(verdict, baseline, contender)
        return verdict

    def allowance(self, baseline: Sequence[Result], contender: Sequence[Result]) -> float:
        """The slowdown that drift between processes could explain."""
        rows = (*baseline, *contender)
        if _is_steady(baseline) and _is_steady(contender):
            drift = max(DEVICE_DRIFT, *(row.launch_drift for row in baseline))
            return drift if self.drift is None else min(drift, self.drift)
        if self.drift is not None:
            return self.drift
        # Another project's row says nothing of its clock. With one process on a side, drift could
        # never be ruled out, so it is assumed only where more processes can settle the matter.
        can_settle = len(baseline) > 1 and len(contender) > 1
        if not can_settle and not any(row.clock for row in rows):
            return 0.0
        return max(HOST_DRIFT, _DRIFT_PER_PROBE * _probe_ratio(baseline, contender) - 1)

    def _judge_time(
        self, verdict: Verdict, baseline: Sequence[Result], contender: Sequence[Result]
    ) -> None:
        before, after = estimate(baseline), estimate(contender)
        difference = after.centre - before.centre
        verdict.baseline_ns = baseline[0].time if len(baseline) == 1 else math.exp(before.centre)
        verdict.contender_ns = contender[0].time if len(contender) == 1 else math.exp(after.centre)
        verdict.change = verdict.contender_ns / verdict.baseline_ns - 1
        verdict.evidence = "+".join(dict.fromkeys((before.source, after.source)))
        if abs(difference) <= math.log1p(self.threshold) + _ROUNDING:
            return
        if spread := standard_error(before, after):
            verdict.p_value = t_test(difference, *spread)

        faster, slower = (baseline, contender) if difference > 0 else (contender, baseline)
        allowance = self.allowance(baseline, contender)
        several = min(len(baseline), len(contender)) > 1
        if abs(difference) <= math.log1p(allowance) and not ranks_differ(
            faster, slower, self.alpha
        ):
            advice = _MORE_PROCESSES if several else "give both executables, or lower --drift"
            doubt = f"could be drift between processes; {advice}"
        elif not several and not _clear_of_each_other(before, after):
            doubt = f"within the spread between processes; {_MORE_PROCESSES}"
        elif verdict.p_value is not None and verdict.p_value > self.alpha:
            doubt = f"within noise; {self._more_evidence(before, after)}"
        else:
            verdict.status = Status.SLOWER if difference > 0 else Status.FASTER
            verdict.reason = _basis(before, after)
            return
        if difference > 0:
            verdict.status, verdict.reason = Status.INCONCLUSIVE, doubt
        else:
            verdict.reason = "noise or drift could explain the gain"

    def _more_evidence(self, before: Estimate, after: Estimate) -> str:
        if "processes" in (before.source, after.source):
            return _MORE_PROCESSES
        # A repetition of a sampled row is the mean of all its samples.
        variance = max(
            (side.deviation or 0) ** 2 / (side.count if side.source == "samples" else 1)
            for side in (before, after)
        )
        done = min(side.count if side.source == "repetitions" else 1 for side in (before, after))
        for repetitions in (5, 10, 20, 50, 100, 200, 500, 1000):
            error = math.sqrt(2 * variance / repetitions)
            p_value = t_test(after.centre - before.centre, error, 2 * repetitions - 2)
            if repetitions > done and p_value <= self.alpha:
                return f"run both with --benchmark_repetitions={repetitions}"
        return "run both with a longer --benchmark_min_time and more --benchmark_repetitions"

    def _judge_memory(
        self, verdict: Verdict, baseline: Sequence[Result], contender: Sequence[Result]
    ) -> None:
        before, after = reserved_bytes(baseline), reserved_bytes(contender)
        if not before or not after:
            return
        # Should the peak vary between processes, only growth beyond that variation counts.
        most, least = max(before), min(after)
        verdict.reserved_bytes = (most, least)
        if least > most * (1 + self.memory_threshold):
            growth = f"peak_reserved_bytes grew by {byte_size(least - most)}, to {byte_size(least)}"
            if verdict.status is Status.SLOWER:
                verdict.reason += f"; {growth}"
            else:
                verdict.status, verdict.reason = Status.MORE_MEMORY, growth


def reserved_bytes(rows: Sequence[Result]) -> list[int]:
    key = "peak_reserved_bytes"
    return [round(row.counters[key]) for row in rows if key in row.counters]


def _probe_ratio(*sides: Sequence[Result]) -> float:
    """How much slower the CPU itself ran on the side that took longer."""
    faster, slower = (
        [row.counters.get("cpu_probe_ns", 0.0) for row in side]
        for side in sorted(sides, key=lambda side: median(row.time for row in side))
    )
    usual = median(faster)
    return min(max(slower) / usual, _MOST_PROBE_RATIO) if usual > 0 else 1.0


def _is_steady(rows: Sequence[Result]) -> bool:
    """Whether the GPU alone paced the row, in most processes."""
    steady = sum(
        row.clock == "device"
        and row.time >= _EVENT_RESOLUTION_NS
        and not any(row.has_note(note) for note in _UNSTEADY_NOTES)
        for row in rows
    )
    return 2 * steady > len(rows)


def _clear_of_each_other(first: Estimate, second: Estimate) -> bool:
    """A lone process may be an outlier: it must lie further from the others than they spread."""
    low, high = sorted((first, second), key=lambda side: side.centre)
    width = max(side.values[-1] - side.values[0] for side in (low, high))
    return high.values[0] - low.values[-1] > width


def _basis(before: Estimate, after: Estimate) -> str:
    def describe(side: Estimate) -> str:
        if side.source == "processes":
            return f"{len(side.values)} processes"
        return "1 run" if side.deviation is None else count(side.count, side.source[:-1])

    if before.deviation is None and after.deviation is None:
        return "by the threshold alone: no repetitions"
    return f"{describe(before)} against {describe(after)}"
