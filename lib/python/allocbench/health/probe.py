"""Has bench_alloc list the GPUs and measure one, near its CPUs and within a time limit."""

import json
import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from allocbench._support.errors import InputError
from allocbench.health.reading import CHECK_KEY
from allocbench.programs.process import describe_exit, log_tail, started
from allocbench.results.run import NEWEST_FORMAT, parse_results

Gpu = dict[str, str]  # as `bench_alloc --list_gpus` describes it

# Rows of a full run, so that `fleet` can set either kind of file against the other.
ROWS = (
    "fill/value/kernel/1GiB",
    "copy/pinned_to_device/memcpy/256MiB",
    "copy/device_to_pinned/memcpy/256MiB",
    "copy/device_to_device/memcpy/1GiB",
    "overlap/both_directions/streams_2/64MiB",
    "latency/read_pinned/chase/2MiB",
)
_FLAGS = (
    f"--benchmark_filter=^({'|'.join(ROWS)})/",
    "--benchmark_repetitions=3",
    "--benchmark_format=json",
)
_ROWS_SHARE = 0.8  # of the time limit; the rest is for reading the counters again
_GROWING = ("pcie_replays", "gpu_ecc_corrected", "gpu_power_throttled_ns", "gpu_heat_throttled_ns")
_LATEST = (*_GROWING, "gpu_ecc_uncorrected", "gpu_remapped_rows", "gpu_remapping")


def list_gpus(bench: Path, timeout: float) -> list[Gpu]:
    output, problem = _run(bench, ["--list_gpus"], timeout, {0})
    if problem:
        raise InputError(f"cannot list the GPUs: {problem}")
    with suppress(ValueError, TypeError, AttributeError, RecursionError):
        gpus = [{key: str(value) for key, value in gpu.items()} for gpu in json.loads(output)]
        if gpus and all(gpu.keys() >= {"gpu_uuid", "gpu_name"} for gpu in gpus):
            return gpus
    raise InputError(f"{bench} --list_gpus listed no GPU: is it this version's bench_alloc?")


def measure(bench: Path, gpus: Sequence[Gpu], index: int, timeout: float) -> dict[str, Any]:
    """A results file. Whatever goes wrong, it has all that was learnt, and says what was not."""
    gpu, start = gpus[index], time.monotonic()
    with _alone_visible(index), _on_cpus(gpu.get("gpu_nearest_cpus", "")) as cpus:
        output, problem = _run(bench, _FLAGS, _ROWS_SHARE * timeout, {0, 1})
        after: Gpu = {}
        with suppress(InputError):
            after = list_gpus(bench, start + timeout - time.monotonic())[0]
    stated, entries = _salvage(output)
    if stated.get("gpu_uuid") != gpu["gpu_uuid"]:
        problem = problem or f"{bench.name} gave no results for this GPU"
        stated, entries = {}, []
    context: dict[str, Any] = {
        "date": datetime.now().astimezone().isoformat(timespec="seconds"),
        "host_name": socket.gethostname(),
        "allocbench_format": str(NEWEST_FORMAT),
    }
    context |= gpu | stated | {CHECK_KEY: "1", "gpu_count": str(len(gpus)), "check_cpus": cpus}
    if after.get("gpu_uuid") == gpu["gpu_uuid"]:
        context |= _counters(context, after)
    if problem:
        context["check_incomplete"] = problem
    context["check_seconds"] = f"{time.monotonic() - start:.1f}"
    return {"context": context, "benchmarks": entries}


def _counters(before: dict[str, Any], after: Gpu) -> Gpu:
    counters = {key: after[key] for key in _LATEST if key in after}
    causes = ", ".join(str(one.get("gpu_throttle", "none")) for one in (before, after))
    if seen := set(causes.split(", ")) - {"none"}:
        counters["gpu_throttle"] = ", ".join(sorted(seen))
    for key in _GROWING:
        with suppress(KeyError, ValueError):
            if (growth := int(after[key]) - int(before[key])) >= 0:
                counters[f"{key}_during_check"] = str(growth)
    return counters


def _salvage(output: bytes) -> tuple[dict[str, Any], list[Any]]:
    """The context and the repetitions. Each row is printed as it ends, so a cut run has some."""
    for text in (output, output.rpartition(b"\n    }")[0] + b"}]}"):
        with suppress(InputError, KeyError, TypeError, ValueError, AttributeError):
            document = parse_results(text, "")
            entries = [one for one in document["benchmarks"] if one.get("run_type") != "aggregate"]
            return dict(document["context"]), entries
    return {}, []


def _run(bench: Path, flags: Sequence[str], timeout: float, sound: set[int]) -> tuple[bytes, str]:
    """The standard output, and what went wrong if the exit status is not a sound one."""
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as log:
        with started(bench, flags, stdout=output, stderr=log) as process:
            try:
                status = process.wait(timeout)
                problem = "" if status in sound else describe_exit(status) + log_tail(log)
            except subprocess.TimeoutExpired:
                problem = f"had not finished after {timeout:.1f} s; --timeout gives it longer"
        output.seek(0)
        problem = problem.replace("\n  allocbench: ", ": ").replace("\n  ", ": ")
        return output.read(), problem and f"{bench.name} {problem}"


@contextmanager
def _alone_visible(index: int) -> Iterator[None]:
    """CUDA takes longer to start for each GPU that it sees, and one that is stuck can stall it."""
    before = dict(os.environ)
    visible = before.get("CUDA_VISIBLE_DEVICES", "").split(",")
    chosen = visible[index].strip() if index < len(visible) else ""
    try:
        os.environ["CUDA_VISIBLE_DEVICES"] = chosen or str(index)
        for name in before:
            if name.startswith("BENCHMARK_"):  # Google Benchmark would take it as a flag
                del os.environ[name]
        yield
    finally:
        del os.environ["CUDA_VISIBLE_DEVICES"]
        os.environ.update(before)


@contextmanager
def _on_cpus(listed: str) -> Iterator[str]:
    """Child processes inherit the CPUs, and so take their memory there. Yields "" if it cannot.

    A launcher's own binding is set aside, but Linux keeps the process within its control group.
    """
    before = os.sched_getaffinity(0)
    try:
        spans = [part.split("-") for part in listed.split(",")]
        os.sched_setaffinity(0, (n for s in spans for n in range(int(s[0]), int(s[-1]) + 1)))
    except (ValueError, OSError):
        listed = ""
    try:
        yield listed
    finally:
        os.sched_setaffinity(0, before)
