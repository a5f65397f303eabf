"""Whether two sides measured the same thing."""

from collections.abc import Sequence

from allocbench.compare.sides import Side
from allocbench.results import Run
from allocbench.text import count

_MUST_MATCH = {
    "gpu_name": "GPU",
    "option_clock": "clock",
    "option_cache": "cache mode",
    "option_dtype": "element type",
}
_WORTH_A_WARNING = {
    "cuda_driver": "CUDA driver",
    "cuda_runtime": "CUDA runtime",
    "pcie_link": "PCIe link",
    "num_cpus": "number of CPUs",
    "cpu_last_cache_bytes": "size of CPU cache",
    "library_build_type": "Google Benchmark build type",
}


def obstacles(baseline: Side, contender: Side, common: Sequence[str]) -> list[str]:
    """Reasons not to compare. `common` holds the rows that were measured on both sides."""
    reasons = _differences([*baseline.runs, *contender.runs], _MUST_MATCH)
    if reasons:
        return reasons
    changed = []
    for key in common:
        before, after = baseline.measured(key)[0].mode, contender.measured(key)[0].mode
        if before and after and before != after:
            changed.append(f"{key} has {before} in the baseline and {after} in the contender")
    if changed:
        return [f"another clock or cache mode in {count(len(changed), 'row')}: {changed[0]}"]
    return []


def cautions(baseline: Side, contender: Side) -> list[str]:
    """Differences that may explain a change, and may well be what is being tested."""
    return _differences([*baseline.runs, *contender.runs], _WORTH_A_WARNING)


def _differences(runs: Sequence[Run], keys: dict[str, str]) -> list[str]:
    differences = []
    for key, meaning in keys.items():
        sources = {run.context[key]: run.source for run in runs if key in run.context}
        if len(sources) > 1:
            values = ", ".join(f"'{value}' in {source}" for value, source in sources.items())
            differences.append(f"another {meaning}: {values}")
    return differences
