"""NVBench's JSON, as nvbench/json_printer.cu writes it, turned into Google Benchmark's."""

from collections.abc import Iterator
from typing import Any

from allocbench._support.errors import InputError
from allocbench.results.record import CANDIDATE, Value, value_text

_FORMAT = 1
_ERROR = "Unexpected error: "  # NVBench skips a state that throws, with this reason
_TYPES = {"int64": int, "float64": float, "string": str}  # it writes every value as text
# Each measurement's tags for its figures and its times, and our clock and cache mode for it.
_MEASUREMENTS = (
    ("nv/cold", "time/gpu", "device", "cold"),
    ("nv/batch", "time/gpu", "total", "hot"),  # the host may set a batch's pace
    ("nv/cpu_only", "time/cpu", "host", "hot"),
)


def is_nvbench(document: dict[str, Any]) -> bool:
    return any(isinstance(one, dict) and "states" in one for one in document["benchmarks"][:1])


def from_nvbench(document: dict[str, Any]) -> dict[str, Any]:
    """Each state gives a row for each of its measurements. Raises InputError if malformed."""
    try:
        if (version := document["meta"]["version"]["json"]["major"]) != _FORMAT:
            raise InputError(f"NVBench's JSON of version {version!r}; only {_FORMAT} can be read")
        states = [(one, state) for one in document["benchmarks"] for state in one["states"] or ()]
        used = {state["device"] for _, state in states}
        gpus = sorted({gpu["name"] for gpu in document["devices"] or () if gpu["id"] in used})
        entries = [
            entry | {"family_index": index}
            for index, (benchmark, state) in enumerate(states)
            for entry in _entries(benchmark["name"], state, several_gpus=len(used) > 1)
        ]
        return {"context": {"gpu_name": ", ".join(gpus) or "none"}, "benchmarks": entries}
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise InputError(
            f"not NVBench's JSON as it writes it ({cause}); write it again with --json FILE"
        ) from error


def _entries(group: str, state: dict[str, Any], several_gpus: bool) -> Iterator[dict[str, Any]]:
    axes: dict[str, Value] = {
        axis["name"]: _TYPES[axis["type"]](axis["value"]) for axis in state["axis_values"] or ()
    }
    if several_gpus:
        axes["nvbench_device" if "device" in axes else "device"] = state["device"]
    for cache, facts, figures in _measurements(state):
        parameters = axes | {"nvbench_cache" if "cache" in axes else "cache": cache}
        parts = (f"{name}:{value_text(value)}" for name, value in parameters.items())
        record = {"group": group, "strategy": "", "role": CANDIDATE, "parameters": parameters}
        yield {"name": "/".join([group, *parts]), "allocbench": record | facts, **figures}


def _measurements(state: dict[str, Any]) -> list[tuple[str, dict[str, str], dict[str, Any]]]:
    """For each: its cache mode, what our rows state about themselves, and its figures."""
    summaries = {
        summary["tag"]: datum["value"]
        for summary in state["summaries"] or ()
        for datum in summary.get("data", ())
        if datum["name"] == "value"
    }
    found = []
    for kind, times, clock, cache in _MEASUREMENTS:
        tags = (
            ("real_time", f"{kind}/{times}/mean"),
            ("samples", f"{kind}/sample_size"),
            ("noise", f"{kind}/{times}/stdev/relative"),  # older releases have no other
            ("noise", f"{kind}/{times}/iqr/relative"),
            ("bytes_per_second", f"{kind}/bw/global/bytes_per_second"),
            ("items_per_second", f"{kind}/bw/item_rate"),
        )
        figures = {key: float(summaries[tag]) for key, tag in tags if tag in summaries}
        if "real_time" in figures:
            found.append((cache, {"clock": clock, "cache": cache}, {"time_unit": "s", **figures}))
    if found and not state["is_skipped"]:
        return found
    reason = str(state.get("skip_reason", "NVBench gave it no time"))
    outcome = {"skipped": True, "skip_message": reason}
    if reason.startswith(_ERROR):
        outcome = {"error_occurred": True, "error_message": reason}
    return [(cache, {}, outcome) for cache in ("cold", "hot")]
