"""Edited copies of one real check of an H200, marked as such, and a program that gives them."""

import json
import math
import statistics
from pathlib import Path

from builders import executable

DATA = Path(__file__).parent / "data/health"
REAL = json.loads((DATA / "h200.json").read_text())
SPREADS = json.loads((DATA / "spread.json").read_text())["ns"]
LINK = ("copy/pinned_to_device/", "copy/device_to_pinned/", "overlap/")
MEMORY = ("fill/", "copy/device_to_device/")


def node(host="node1", gpu=0, speeds=(), notes=(), **context):
    """`speeds` pairs rows' prefixes with a factor. A context key of None is taken out."""
    edits = {"host_name": host, "gpu_uuid": f"GPU-{host}-{gpu}", "allocbench_edited": "for a test"}
    entries = []
    for entry in REAL["benchmarks"]:
        speed = math.prod(factor for rows, factor in speeds if entry["name"].startswith(rows))
        edited = entry | {"real_time": entry["real_time"] / speed}
        edited["allocbench"] = entry["allocbench"] | {"notes": list(notes)}
        if "bytes_per_second" in entry:
            edited["bytes_per_second"] *= speed
        entries.append(edited)
    stated = REAL["context"] | edits | context
    return {
        "context": {key: value for key, value in stated.items() if value is not None},
        "benchmarks": entries,
    }


def real_spread(random, spread):
    """Speeds drawn from a normal distribution with the covariance of real checks' rows."""
    logs = {row: [math.log(time) for time in times] for row, times in spread.items()}
    weights = [random.gauss(0, 1) for _ in range(max(map(len, logs.values())))]
    speeds = []
    for row, own in logs.items():
        mean = statistics.fmean(own)
        drawn = sum(weight * (mean - log) for weight, log in zip(weights, own, strict=False))
        speeds.append((row, math.exp(drawn / math.sqrt(len(own) - 1))))
    return speeds


def write_nodes(folder, documents):
    Path(folder).mkdir(exist_ok=True)
    for index, document in enumerate(documents):
        Path(folder, f"{index:05}.json").write_text(json.dumps(document))
    return folder


def fake_bench(*gpus, **behaviour):
    """A stand-in for bench_alloc on a host whose GPUs give these documents. See fake_bench."""
    return executable("bench", "fake_bench.py", {"gpus": gpus, **behaviour})
