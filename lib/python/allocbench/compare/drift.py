"""How far a row is assumed to move between processes, where no measurement says."""

from collections.abc import Sequence
from statistics import median

from allocbench.compare.evidence import Evidence
from allocbench.results import Result

GPU_DRIFT = 0.03
# A host-bound row shifts by up to 30% with the process, and by as much again for seconds at a time.
HOST_DRIFT = 0.70
_MOST_PROBE_RATIO = 2.0  # a busy sibling thread can halve a core's speed
_GPU_CLOCKS = ("device", "graph")
_EVENT_RESOLUTION_NS = 500
_LAUNCH_SIZED_NS = 20_000


def assumed_drift(evidence: Evidence, stated: float | None, cpu_ratio: float) -> float:
    """`stated` is --drift, and `cpu_ratio` how much slower the CPU ran on the slower side."""
    host = (1 + HOST_DRIFT) * cpu_ratio - 1 if stated is None else stated
    usual = evidence.baseline[0]
    if not usual.clock:  # another project's row: with one process, nothing could ever exceed it
        return host if stated is not None or len(evidence.baseline) > 1 else 0.0
    results = (*evidence.baseline, *evidence.contender)
    if not is_gpu_paced(usual) or 2 * sum(r.has_note("throttled") for r in results) >= len(results):
        return host
    noise = median(result.counters.get("noise", 0.0) for result in results)
    # On the total clock, the host takes over the pace once its part has grown to fill the time.
    overtaking = _share(usual, "host_ns") * (1 + host) - 1 if usual.clock == "total" else 0.0
    return min(host, max(GPU_DRIFT + noise, usual.launch_drift, overtaking))


def is_gpu_paced(result: Result) -> bool:
    """Whether the row's time is the GPU's or the link's, whatever its clock."""
    if result.time < _EVENT_RESOLUTION_NS or result.clock not in ("total", *_GPU_CLOCKS):
        return False
    if result.clock in _GPU_CLOCKS:
        return True
    host = _share(result, "host_ns")
    return 0 < host <= 0.1 or (0 < host < 0.9 and _share(result, "device_ns") >= 0.9)


def cpu_ratios(evidence: Evidence) -> tuple[float, float]:
    """How much slower, and how much faster, the contender's CPU ran. One of the two is 1."""
    before, after = _probe(evidence.baseline), _probe(evidence.contender)
    ratio = after / before if before and after else 1.0
    return min(max(ratio, 1), _MOST_PROBE_RATIO), min(max(1 / ratio, 1), _MOST_PROBE_RATIO)


def kind_of(result: Result) -> tuple[str, bool]:
    """Rows of one kind spread alike: they share a clock, and the host matters to all or none."""
    if result.clock in _GPU_CLOCKS:
        return result.clock, result.time < _LAUNCH_SIZED_NS
    return result.clock, not 0 < _share(result, "host_ns") < 0.5


def _share(result: Result, counter: str) -> float:
    return result.counters.get(counter, 0.0) / result.time


def _probe(results: Sequence[Result]) -> float:
    return median(result.counters.get("cpu_probe_ns", 0.0) for result in results)
