"""What the host's own state does to a row that it paces, by the evidence that the row carries.

A row is steadied if it was sampled on many CPUs. It then states `cpu_drift`, its standard error
among them. What is left moves all CPUs at once, for seconds or for hours, and two probes that ran
beside the samples show most of it. So steadied times are compared at one speed of the CPU.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean, median

from allocbench.results.run import Result

_TIMES = ("host_ns", "median_ns")  # the counters that move with the time
_NEEDED = ("cpu_drift", "cpu_probe_ns", "cpu_chain_ns")
# A row follows the CPU's clock in full. A busy sibling thread slows it by about this share of what
# it does to `cpu_probe_ns`, and it takes so many samples' probes to know the sibling's part.
_SIBLING_SHARE, _SAMPLES_TO_KNOW_SIBLING = 0.35, 60
_LEAST_DRIFT_TO_FOLLOW = 0.004  # a row that all CPUs agree on is waiting for something else
_PROCESS_DRIFT = 0.02  # what a process adds, as by where its memory lies
_MOST_PROBE_RATIO = 2.0  # a busy sibling thread can halve a core's speed
_MOST_WAIT_SHARE = 0.9


def are_steadied(results: Sequence[Result]) -> bool:
    return all(result.counters.get(name, 0) > 0 for result in results for name in _NEEDED)


def speed_change(baseline: Sequence[Result], contender: Sequence[Result]) -> float:
    """How much slower the CPU should make the contender's steadied times, as a log."""
    usual = baseline[0]
    return fmean(_slowness(one, usual) for one in contender) - fmean(
        _slowness(one, usual) for one in baseline
    )


def follows_cpu(results: Sequence[Result]) -> bool:
    return median(result.counters["cpu_drift"] for result in results) >= _LEAST_DRIFT_TO_FOLLOW


def at_speed_of(baseline: Sequence[Result], results: Sequence[Result]) -> list[Result]:
    """Steadied `results`, as they would read at the mean speed of the baseline's CPUs."""
    return [_scaled(one, math.exp(-speed_change(baseline, [one]))) for one in results]


def process_deviation(results: Sequence[Result]) -> float:
    """How far one steadied process's time lies from the truth, by what the rows state."""
    return math.hypot(_PROCESS_DRIFT, median(one.counters["cpu_drift"] for one in results))


def probe_ratio(faster: Sequence[Result], slower: Sequence[Result]) -> float:
    """How much slower the second side's CPU ran, at most. It is 1 if it did not."""
    before, after = (_usual(side, "cpu_probe_ns") for side in (faster, slower))
    return min(max(after / before, 1), _MOST_PROBE_RATIO) if before and after else 1.0


def crowding(idler: Sequence[Result], busier: Sequence[Result]) -> float:
    """As a log, how much the second side's longer waits for a free CPU may have slowed it.

    Beyond the wait itself, it loses its caches, and any thread that it works with waits too.
    """
    before, after = (
        math.log1p(-min(_usual(side, "cpu_wait_share"), _MOST_WAIT_SHARE))
        for side in (idler, busier)
    )
    return max(2 * (before - after), 0.0)


def _usual(results: Sequence[Result], counter: str) -> float:
    return median(result.counters.get(counter, 0.0) for result in results)


def _slowness(result: Result, usual: Result) -> float:
    clock = math.log(result.counters["cpu_chain_ns"])
    sibling = math.log(result.counters["cpu_probe_ns"]) - clock
    known = min(usual.counters.get("samples", 0) / _SAMPLES_TO_KNOW_SIBLING, 1)
    return clock + _SIBLING_SHARE * known * sibling


def _scaled(result: Result, factor: float) -> Result:
    scaled = {name: result.counters[name] * factor for name in _TIMES if name in result.counters}
    return replace(
        result,
        time=result.time * factor,
        times=tuple(time * factor for time in result.times),
        median=result.median and result.median * factor,
        deviation=result.deviation and result.deviation * factor,
        counters=result.counters | scaled,
    )
