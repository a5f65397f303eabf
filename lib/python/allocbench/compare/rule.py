"""The decision rule: one interval for each row's change. docs/reference/compare.md explains it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist, median

from allocbench._support.text import count
from allocbench._support.units import byte_size
from allocbench.compare import cpu_speed
from allocbench.compare.comparable import Distrust
from allocbench.compare.evidence import Change, Evidence, t_quantile, t_test
from allocbench.compare.verdict import Status, Verdict
from allocbench.results.run import MEMORY_COUNTERS, Result

# The chance, at one look, that the interval's top is too low. "No regression" needs every row's top
# to be under the threshold, so one wrong top is enough, and more rows add no risk.
MISS_CHANCE = 0.01
_ROUNDING = 1e-9  # so that exactly 5% is not "more than 5%"
_WIDEST = 50.0  # keeps the exponential of a margin finite
# Drift is how far a row is assumed to move between processes, where no measurement says.
_GPU_DRIFT = 0.03
# A host-bound row shifts by up to 30% with the process, and by as much again for seconds at a time.
_HOST_DRIFT = 0.70
_STEADIED_HOST_DRIFT = 0.25  # for the host's part of a row that the GPU paces
# Standard deviations that all processes of a steadied side share: what the probes do not show, on
# one machine and between two, and the share of what they do show that the row may not follow.
_UNSEEN_DRIFT, _UNSEEN_DRIFT_OF_HOSTS, _PROBE_DOUBT = 0.007, 0.03, 0.3
# Now and then a lone process lies much further out than its rows state, by nearly this much.
_OUTLYING_PROCESS = 0.18
_WORTH_A_REMARK = 0.03  # a change in the host's state
_TOLERANCE_OF_FILES = 0.25  # equal code often differs by less, and nothing can be run to settle it
_MEDIAN_OVER_MEAN = 0.25  # a median that outgrows its mean by more shows pauses in the baseline
_STEADIED_MEDIAN_OVER_MEAN = 0.7  # its samples lie in two groups, and the median may be in either


@dataclass(frozen=True, slots=True)
class Judgement:
    verdict: Verdict
    change: Change | None = None  # none if a time is zero
    below: float = 0.0  # how far the interval reaches, as logs
    above: float = 0.0
    drift: float = 0.0  # the assumed drift as a log, if the interval rests on it
    is_no_slower: bool = False  # the whole interval is at or under zero, on one machine


@dataclass(frozen=True)
class Rule:
    threshold: float
    memory_threshold: float
    alpha: float  # the chance that noise makes one row slower, at one look
    drift: float | None = None  # --drift
    same_host: bool = True
    programs: int = 0  # how many of the two sides run

    @property
    def both_run(self) -> bool:
        """Two executables have no excuse for a row that is not guarded."""
        return self.programs == 2

    def apply(
        self, name: str, evidence: Evidence, change: Change | None, distrust: Distrust | None = None
    ) -> Judgement:
        """`distrust` says why the times cannot be set against each other. The memory still can."""
        processes = len(evidence.baseline), len(evidence.contender)
        verdict = Verdict(name, Status.OK, processes=processes, pairs=evidence.pairs)
        if change:
            judged = self._judge_time(verdict, evidence, change)
        else:
            judged = _judge_zero(verdict, evidence)
        if distrust:
            cause, detail, verdict.status = distrust
            verdict.unsettled = False
            verdict.untrusted = cause if verdict.status is Status.INCONCLUSIVE else ""
            verdict.reason = f"{cause}: {detail}" if detail else cause
            verdict.interval = verdict.detectable = verdict.p_value = None
            if detail:  # the two are not even the same quantity
                verdict.change = None
            judged = replace(judged, is_no_slower=False)
        self._judge_memory(verdict, evidence)
        return judged

    def _margin(
        self, evidence: Evidence, change: Change, chance: float, excused: bool
    ) -> tuple[float, float]:
        """How far the truth may lie to one side of the change, and the drift assumed in that.

        `excused` asks for the side on which the host's state would excuse the contender.
        """
        if change.source == "pairs":
            return change.margin(chance), 0.0
        sides = (evidence.baseline, evidence.contender)[:: 1 if excused else -1]
        if evidence.cpu_change is not None and self.drift is None:
            margin, drift = self._steadied_margin(
                evidence, change, chance, evidence.cpu_change, excused
            )
        else:
            cpu_ratio = cpu_speed.probe_ratio(*sides) if self.drift is None else 1.0
            margin, drift = self._assumed_margin(evidence, change, chance, cpu_ratio)
        return margin + cpu_speed.crowding(*sides), drift

    def _steadied_margin(
        self, evidence: Evidence, change: Change, chance: float, cpu_change: float, excused: bool
    ) -> tuple[float, float]:
        """By the processes' spread, or else by what each row states of its own drift."""
        unseen = math.hypot(
            _UNSEEN_DRIFT if self.same_host else _UNSEEN_DRIFT_OF_HOSTS, _PROBE_DOUBT * cpu_change
        )
        own = (
            cpu_speed.process_deviation(side) / math.sqrt(len(side))
            for side in (evidence.baseline, evidence.contender)
        )
        deviations = -NormalDist().inv_cdf(chance)
        stated = deviations * math.hypot(unseen, *own)
        if not change.spans_processes:
            if excused:  # nor can one process show that a faster CPU would have helped the row
                stated = max(stated, math.log1p(_OUTLYING_PROCESS)) - min(evidence.cpu_allowance, 0)
            return max(change.margin(chance), stated), stated
        measured = math.hypot(change.margin(chance), deviations * unseen)
        return min(measured, max(stated, 2 * change.width)), 0.0

    def _assumed_margin(
        self, evidence: Evidence, change: Change, chance: float, cpu_ratio: float
    ) -> tuple[float, float]:
        measured = change.margin(chance)
        drift = math.log1p(_assumed_drift(evidence, self.drift, cpu_ratio))
        assumed = max(drift, 2 * change.width)
        if not change.spans_processes:
            return max(measured, assumed), drift
        if not self.same_host:
            return assumed, drift
        if not evidence.baseline[0].is_gpu_paced:
            measured += math.log(cpu_ratio)
        return min(measured, assumed), 0.0  # so that three processes never tell less than one

    def _judge_time(self, verdict: Verdict, evidence: Evidence, change: Change) -> Judgement:
        below, drift = self._margin(evidence, change, self.alpha, excused=True)
        above, _ = self._margin(evidence, change, MISS_CHANCE, excused=False)
        limit = math.log1p(self.threshold) + _ROUNDING
        size, known = change.size, bool(change.degrees or drift)
        verdict.baseline_ns = _rounded(change.baseline_ns)
        verdict.contender_ns = _rounded(
            change.baseline_ns * math.exp(size + evidence.cpu_allowance)
        )
        verdict.change = verdict.contender_ns / verdict.baseline_ns - 1
        verdict.evidence = change.source
        if abs(size) > limit and change.degrees:
            verdict.p_value = t_test(size, change.error, change.degrees)

        # Pauses on a busy host raise the baseline's mean, and so could hide a slower call.
        gap = _MEDIAN_OVER_MEAN if evidence.cpu_change is None else _STEADIED_MEDIAN_OVER_MEAN
        hidden = change.median_size > max(limit, size + math.log1p(gap))
        highest = max(size + above, change.mean_size, change.median_size if hidden else -math.inf)
        cleared = known and highest <= limit
        if size > max(limit, below):
            verdict.status, verdict.reason = Status.SLOWER, _basis(change)
        elif hidden:
            verdict.status = Status.INCONCLUSIVE
            verdict.reason = (
                f"its median rose by {_as_share(change.median_size):.0%}, and its mean did not "
                "follow; record the baseline again on an idle machine"
            )
            verdict.unsettled = change.median_size > self._tolerance(evidence, change)
        elif -size > limit and -size > self._margin(evidence, change, self.alpha, False)[0]:
            verdict.status, verdict.reason = Status.FASTER, _basis(change)
        elif size > limit or (self.both_run and not cleared):
            verdict.status = Status.INCONCLUSIVE
            verdict.reason = self._doubt(change, drift)
            verdict.unsettled = size > self._tolerance(evidence, change) + _ROUNDING
        elif not cleared:
            verdict.reason = "not guarded" if known else "not guarded: its spread is unknown"
        elif -size > limit:
            verdict.reason = "noise or drift could explain the gain"

        if change.source != "pairs" and max(abs(size), abs(size + evidence.cpu_allowance)) > limit:
            verdict.remark(_host_state(evidence))
        if known:
            verdict.interval = _as_share(size - below), _as_share(size + above)
            # Between two executables, whatever reads over the threshold is noticed.
            unseen = max(highest, 0.0 if self.both_run else below)
            unseen = below if verdict.status is Status.SLOWER else unseen
            verdict.detectable = max(self.threshold, 0.0 if cleared else _as_share(unseen))
        is_no_slower = known and highest <= 0 and self.same_host
        return Judgement(verdict, change, below, above, drift, is_no_slower)

    def _tolerance(self, evidence: Evidence, change: Change) -> float:
        """How much slower an inconclusive row may read, as a log, and still let the whole pass."""
        limit, between_files = math.log1p(self.threshold), math.log1p(_TOLERANCE_OF_FILES)
        if self.programs == 0:
            return max(limit, between_files)
        if not evidence.back_to_back:
            return limit
        slowest = max(result.time for result in evidence.baseline)  # of the recorded processes
        return max(limit, min(math.log(slowest / change.baseline_ns), between_files))

    def _doubt(self, change: Change, drift: float) -> str:
        """Why a row is inconclusive, and what would settle it."""
        if self.both_run:
            cause = "its spread is unknown" if change.source == "threshold" else "within noise"
            return f"{cause}; filter for it, or raise --rounds or --budget"
        if change.spans_processes or change.size <= 2 * change.width:
            return "within the spread between processes; give both executables"
        if change.size <= drift:
            return "could be drift between processes; give both executables, or lower --drift"
        # A repetition of a sampled row is the mean of all its samples.
        sampled = "samples" in change.source
        deviation = change.error / math.sqrt(2) if sampled else change.deviation
        for repetitions in (5, 10, 20, 50, 100, 200, 500, 1000):
            kept = repetitions - 2 * (repetitions // 5)
            margin = 2 * deviation / math.sqrt(kept) * t_quantile(2 * kept - 2, self.alpha)
            if (sampled or repetitions > min(change.counts)) and margin < change.size:
                return f"within noise; run both with --benchmark_repetitions={repetitions}"
        return "within noise; run both with a longer --benchmark_min_time and more repetitions"

    def _judge_memory(self, verdict: Verdict, evidence: Evidence) -> None:
        for counter in MEMORY_COUNTERS:
            before, after = peaks(evidence.baseline, counter), peaks(evidence.contender, counter)
            if not before or not after:
                continue
            # Should the peak vary between processes, only growth beyond that variation counts.
            most, least = verdict.memory[counter] = max(before), min(after)
            if least <= most * (1 + self.memory_threshold):
                continue
            growth = f"{counter} grew by {byte_size(least - most)}, to {byte_size(least)}"
            verdict.fail(Status.MORE_MEMORY, growth)


def peaks(results: Sequence[Result], counter: str) -> list[int]:
    return [round(result.counters[counter]) for result in results if counter in result.counters]


def _assumed_drift(evidence: Evidence, stated: float | None, cpu_ratio: float) -> float:
    """`stated` is --drift, and `cpu_ratio` how much slower the CPU ran on the slower side."""
    host = (1 + _HOST_DRIFT) * cpu_ratio - 1 if stated is None else stated
    usual = evidence.baseline[0]
    if not usual.clock:  # another project's row: with one process, nothing could ever exceed it
        return host if stated is not None or len(evidence.baseline) > 1 else 0.0
    results = evidence.results
    throttled = sum(result.has_note("throttled") for result in results)
    if not usual.is_gpu_paced or 2 * throttled >= len(results):
        return host
    if cpu_speed.are_steadied(results) and stated is None:
        host = (1 + _STEADIED_HOST_DRIFT) * cpu_ratio - 1
    noise = median(result.counters.get("noise", 0.0) for result in results)
    # On the total clock, the host takes over the pace once its part has grown to fill the time.
    overtaking = usual.share("host_ns") * (1 + host) - 1 if usual.clock == "total" else 0.0
    return min(host, max(_GPU_DRIFT + noise, usual.launch_drift, overtaking))


def _host_state(evidence: Evidence) -> str:
    """What changed in the host, and has been allowed for."""
    if cpu_speed.crowding(evidence.baseline, evidence.contender) > _WORTH_A_REMARK:
        return "the contender had to wait for a CPU: run it on an idle machine"
    if abs(allowance := evidence.cpu_allowance) > _WORTH_A_REMARK:
        return f"the CPU's speed accounts for {_as_share(allowance):+.0%}"
    return ""


def _judge_zero(verdict: Verdict, evidence: Evidence) -> Judgement:
    verdict.baseline_ns = min(result.time for result in evidence.baseline)
    verdict.contender_ns = min(result.time for result in evidence.contender)
    verdict.reason = "a time of zero gives no ratio; make the benchmark do more work"
    if verdict.baseline_ns != verdict.contender_ns:
        verdict.status = Status.INCONCLUSIVE
        verdict.unsettled = verdict.baseline_ns == 0
    return Judgement(verdict)


def _basis(change: Change) -> str:
    if change.source == "pairs":
        where = ", in occasional long turns" if change.occasional else ""
        return f"{change.counts[0]} pairs of processes{where}"
    if change.source == "threshold":
        return "one run against one run, with no repetitions"
    sources = change.source.split("+")
    nouns = {"processes": "run", "repetitions": "repetition", "samples": "sample"}
    return " against ".join(
        count(number, nouns.get(source, "run"))
        for number, source in zip(change.counts, (sources[0], sources[-1]), strict=True)
    )


def _as_share(change: float) -> float:
    return math.expm1(min(change, _WIDEST))


def _rounded(nanoseconds: float) -> float:
    """Undo the error of a logarithm and its inverse."""
    return float(f"{nanoseconds:.13g}")
