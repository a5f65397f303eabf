"""Counts `allocbench compare`'s catches and false alarms. Takes minutes.

Usage: comparer.py BIN_DIR OUT_DIR TRIAL=COMPARISONS...

self     the program against itself
planted  against the program with slowdowns planted; counts those of 10%
fine     the same at --threshold 1%; counts those of 2%
stored   a stored baseline against that program; counts 10% in GPU-bound rows on the total clock
plants   no comparison: the size of each planted slowdown, from one run of each program
host     bench_alloc against itself, on rows that need no GPU

Each comparison's JSON is kept in OUT_DIR.
"""

import json
import subprocess
import sys
import time
from pathlib import Path

BIN, OUT = map(Path, sys.argv[1:3])
USUAL, PLANTED = BIN / "unplanted_rows", BIN / "planted_rows"
GPU_ROWS = [
    "plant",
    "create/(empty|zeros|normal)/(pool|malloc_async)/1024x1024/",
    "create/(zeros/cuda_malloc|upload/pool)/32x32/",
    "fill/value/(memset|kernel)/(4KiB|16MiB|256MiB)/",
    "copy/device_to_(device|pinned|pageable)/memcpy/(4KiB|1MiB)/",
    "alloc/reuse/(pool|pool_raw|malloc_async|cub_caching)/4MiB/",
    "alloc/churn/(pool|cub_caching|malloc_async)/1000/",
    "batch/pageable_to_device/packed/",
    "strided/rows_(16B|1KiB)/kernel/",
    "index/(host/flat|device/download_once)/",
    "replay/.*/pool/",
    "timer/kernel/spin/100us/",
]
HOST_ROWS = ["index/host/", "replay/.*/pool_offline/", "alloc/first_touch/pageable/4MiB/"]


def only(rows):
    return f"--benchmark_filter=^({'|'.join(rows)})"


def compare(name, *words):
    start = time.monotonic()
    saved = OUT / f"{name}.json"
    command = [BIN / "allocbench", "compare", *words, "--all", f"--json={saved}"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if not saved.exists():
        sys.exit(done.stderr)
    seconds = time.monotonic() - start
    print(f"{name}: {seconds:.0f} s, {done.stdout.splitlines()[-1]}", flush=True)
    return json.loads(saved.read_text())["rows"]


def show_plants():
    """What each plant comes to in whole runs, which is not always what its name says."""
    flags = "--benchmark_filter=^plant", "--benchmark_format=json"
    usual, planted = (
        json.loads(subprocess.check_output([program, *flags]))["benchmarks"]
        for program in (USUAL, PLANTED)
    )
    for before, after in zip(usual, planted, strict=True):
        print(f"{before['name']}: {after['real_time'] / before['real_time'] - 1:+.1%}")


def record_baseline():
    path = OUT / "baseline.json"
    command = [BIN / "allocbench", "baseline", USUAL, "-o", path, only(GPU_ROWS)]
    subprocess.run(command, capture_output=True, check=True)
    return path


def prepare(trial):
    """What to compare, and how the names of the rows that must be caught begin."""
    match trial:
        case "self":
            return [USUAL, USUAL, only(GPU_ROWS)], ()
        case "planted":
            return [USUAL, PLANTED, only(GPU_ROWS)], ("plant10/host/", "plant10/gpu/")
        case "fine":
            return [USUAL, PLANTED, only(GPU_ROWS), "--threshold=1%"], ("plant2/",)
        case "stored":
            return [record_baseline(), PLANTED, only(GPU_ROWS)], ("plant10/gpu/total/",)
        case "host":
            return [BIN / "bench_alloc", BIN / "bench_alloc", only(HOST_ROWS)], ()
    sys.exit(__doc__)


def run(trial, comparisons):
    words, targets = prepare(trial)
    results = [compare(f"{trial}-{number}", *words) for number in range(comparisons)]
    rows = [row for result in results for row in result]
    for target in targets:
        statuses = [row["status"] for row in rows if row["name"].startswith(target)]
        print(f"{trial}: {target} caught {statuses.count('slower')} times in {len(statuses)}")
    unchanged = [row for row in rows if not (targets and row["name"].startswith("plant"))]
    for status in sorted({row["status"] for row in unchanged} - {"ok"}):
        names = [row["name"] for row in unchanged if row["status"] == status]
        print(
            f"{trial}: {len(names)} of {len(unchanged)} unchanged rows were {status}", *set(names)
        )


if __name__ == "__main__":
    OUT.mkdir(parents=True, exist_ok=True)
    for request in sys.argv[3:]:
        kind, _, number = request.partition("=")
        show_plants() if kind == "plants" else run(kind, int(number or 1))
