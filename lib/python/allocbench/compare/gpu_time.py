"""The GPU's time of a row that the host paces, where a slower kernel need not show in the row's.

It stands in for the time in evidence of its own, so that one rule judges both.
"""

from collections.abc import Sequence
from statistics import median

from allocbench._support.units import duration
from allocbench.compare.evidence import Evidence
from allocbench.compare.verdict import REGRESSIONS, Status, Verdict
from allocbench.results.run import Result

_COUNTERS = ("device_ns", "busy_ns")  # the first that both sides have
# The events around a gated batch add to it, by an amount that depends on the batch's length.
_LEAST_RISE_NS, _LEAST_RISE_OF_THE_ROW = 500, 0.01


def risen_gpu_time(row: Evidence, threshold: float) -> Evidence | None:
    """None unless the GPU's time reads slower, in a row that could hide that."""
    usual = row.baseline[0]
    if not usual.clock or usual.is_gpu_paced:
        return None
    for counter in _COUNTERS:
        before, after = (_as_times(side, counter) for side in (row.baseline, row.contender))
        if before and after:
            old, new = (median(one.time for one in side) for side in (before, after))
            least = max(threshold * old, _LEAST_RISE_NS, _LEAST_RISE_OF_THE_ROW * usual.time)
            risen = Evidence(before, after, back_to_back=row.back_to_back)
            return risen if new - old > least else None
    return None


def add_gpu_time(row: Verdict, on_gpu: Verdict) -> None:
    """Carries the verdict on the GPU's time into the row's, which has its counts."""
    before, after = row.figures["gpu_ns"] = on_gpu.baseline_ns or 0.0, on_gpu.contender_ns or 0.0
    said = f"the GPU's time went from {duration(before)} to {duration(after)}"
    if row.status is Status.FASTER and row.counts:  # the GPU has taken over work from the host
        row.remark(said)
    elif on_gpu.status is Status.SLOWER:
        row.fail(Status.SLOWER, said)
    elif on_gpu.status is Status.INCONCLUSIVE and row.status not in REGRESSIONS:
        row.status, row.unsettled = Status.INCONCLUSIVE, row.unsettled or on_gpu.unsettled
        row.remark(f"{said}: {on_gpu.reason}")


def _as_times(results: Sequence[Result], counter: str) -> list[Result]:
    """Of the other counters only `host_ns` still applies: it says how much launches weigh."""
    times = []
    for one in results:
        if (time := one.counters.get(counter, 0.0)) > 0:
            counters = {"host_ns": one.counters.get("host_ns", 0.0)}
            times.append(Result(one.name, time, counters=counters, clock="device", notes=one.notes))
    return times
