"""Estimates of a row's time, and tests of their difference. Times are natural logs of ns."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from allocbench.results import Result

_IQR_PER_DEVIATION = 1.349  # of a normal distribution
_TRIM_FROM = 8  # processes; with fewer, trimming costs too many degrees of freedom


@dataclass(frozen=True, slots=True)
class Estimate:
    centre: float
    deviation: float | None  # of one observation, relative to the time; None if unknown
    count: int
    source: str  # processes, repetitions, samples or threshold
    values: Sequence[float]  # one for each process, in order of size, outliers pulled in


def estimate(rows: Sequence[Result]) -> Estimate:
    """From one row for each process, using the broadest kind of spread that they show."""
    if len(rows) > 1:
        return _across_processes(sorted(math.log(row.time) for row in rows))
    row = rows[0]
    centre = math.log(row.time)
    if row.deviation is not None:
        return Estimate(centre, row.deviation / row.time, row.repetitions, "repetitions", [centre])
    samples = int(row.counters.get("samples", 0))
    if "noise" in row.counters and samples > 1:
        deviation = row.counters["noise"] / _IQR_PER_DEVIATION
        return Estimate(centre, deviation, samples, "samples", [centre])
    return Estimate(centre, None, 1, "threshold", [centre])


def _across_processes(values: list[float]) -> Estimate:
    """Yuen's trimmed mean and winsorized variance, so that one disturbed process cannot decide."""
    trim = len(values) // 5 if len(values) >= _TRIM_FROM else 0
    kept = values[trim : len(values) - trim]
    pulled_in = [kept[0]] * trim + kept + [kept[-1]] * trim
    mean = sum(pulled_in) / len(pulled_in)
    variance = sum((value - mean) ** 2 for value in pulled_in) / (len(kept) - 1)
    return Estimate(sum(kept) / len(kept), math.sqrt(variance), len(kept), "processes", pulled_in)


def standard_error(first: Estimate, second: Estimate) -> tuple[float, float] | None:
    """Of the difference, with Welch's degrees of freedom. None if neither shows any spread."""
    known = [(side.deviation, side.count) for side in (first, second) if side.deviation is not None]
    if not known:
        return None
    if len(known) == 1:  # the other side is taken as one more observation of the same kind
        deviation, count = known[0]
        return deviation * math.sqrt(1 / count + 1), count - 1
    parts = [(deviation**2 / count, count - 1) for deviation, count in known]
    variance = sum(part for part, _ in parts)
    if variance == 0:
        return 0.0, 1
    return math.sqrt(variance), 1 / sum((part / variance) ** 2 / df for part, df in parts)


def t_test(difference: float, error: float, degrees: float) -> float:
    """The one-sided chance of so large a difference from noise alone."""
    if error == 0:
        return 0.0
    from scipy.special import stdtr

    return float(stdtr(degrees, -abs(difference) / error))


def ranks_differ(faster: Sequence[Result], slower: Sequence[Result], alpha: float) -> bool:
    """Mann-Whitney's test over processes. It assumes nothing about how the machine drifts."""
    if math.comb(len(faster) + len(slower), len(faster)) * alpha < 1:
        return False  # too few processes, whatever their order
    from scipy.stats import mannwhitneyu

    method = "exact" if len(faster) + len(slower) <= 60 else "asymptotic"
    times = [[row.time for row in side] for side in (faster, slower)]
    return bool(mannwhitneyu(*times, alternative="less", method=method).pvalue <= alpha)
