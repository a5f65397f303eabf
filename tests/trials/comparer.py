"""Counts `allocbench compare`'s catches and false alarms. Takes minutes.

Usage: comparer.py BIN_DIR OUT_DIR TRIAL=COMPARISONS... [--FLAG=VALUE of compare]...

self     the program against itself
planted  against the program with slowdowns planted; counts those of 10%
fine     the same at --threshold 1%; counts those of 2%
stored   a stored baseline against that program; counts 10% in GPU-bound rows on the total clock
plants   no comparison: the size of each planted slowdown, from one run of each program
host     bench_alloc against itself, on rows that need no GPU
six      the program against itself, on six rows; see the seconds
six_planted  against the planted program, on those rows
python_self  a pytest suite against itself, at --threshold 2.5%
python_host, python_gpu, python_memory  against a checkout with one row 5% slower or 10% larger
python_all   against one with all three

The Python trials need pytest, PyTorch and the installed package in ALLOCBENCH_PYTHON.
Each comparison's JSON is kept in OUT_DIR.
"""

import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

BIN, OUT = map(Path, sys.argv[1:3])
FLAGS = [word for word in sys.argv[3:] if word.startswith("--")]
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
SIX_ROWS = [
    "plant10/host/(pool|malloc_async|small_launch)/",
    "plant10/gpu/[a-z]+/memset/",
    "plant10/memory/",
]
PYTHON_PLANTS = ("host", "gpu", "memory")


def only(rows):
    return f"--benchmark_filter=^({'|'.join(rows)})"


def compare(name, *words):
    start = time.monotonic()
    saved = OUT / f"{name}.json"
    saved.unlink(missing_ok=True)
    command = [BIN / "allocbench", "compare", *words, "--all", f"--json={saved}", *FLAGS]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if not saved.exists():
        sys.exit(done.stderr)
    seconds = time.monotonic() - start
    result = json.loads(saved.read_text())
    rounds = " ".join(f"{one['seconds']:.1f}" for one in result["rounds"])
    print(f"{name}: {seconds:.1f} s ({rounds}), {done.stdout.splitlines()[-1]}", flush=True)
    return result["rows"]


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


def checkout(*plants):
    folder = OUT / "_".join(["checkout", *plants])
    folder.mkdir(exist_ok=True)
    shutil.copy(Path(__file__).with_name("planted_suite.py"), folder / "test_rows.py")
    (folder / "plants.txt").write_text(" ".join(plants))
    return folder


def prepare(trial):
    """What to compare, and how the names of the rows that must be caught begin."""
    match trial:
        case "self":
            return [USUAL, USUAL, only(GPU_ROWS)], ()
        case "planted":
            return [USUAL, PLANTED, only(GPU_ROWS)], (
                "plant10/host/",
                "plant10/gpu/",
                "plant10/memory/",
            )
        case "fine":
            return [USUAL, PLANTED, only(GPU_ROWS), "--threshold=1%"], ("plant2/",)
        case "stored":
            return [record_baseline(), PLANTED, only(GPU_ROWS)], ("plant10/gpu/total/",)
        case "host":
            return [BIN / "bench_alloc", BIN / "bench_alloc", only(HOST_ROWS)], ()
        case "six":
            return [USUAL, USUAL, only(SIX_ROWS)], ()
        case "six_planted":
            return [USUAL, PLANTED, only(SIX_ROWS)], ("plant10/",)
    kind = trial.removeprefix("python_")
    if kind not in ("self", "all", *PYTHON_PLANTS):
        sys.exit(__doc__)
    plants = [plant for plant in PYTHON_PLANTS if kind in (plant, "all")]
    words = [checkout(), checkout(*plants), "--pytest=test_rows.py", "--threshold=2.5%"]
    return words, tuple(f"test_rows/test_plant_{plant}" for plant in plants)


def run(trial, comparisons):
    words, targets = prepare(trial)
    results = [compare(f"{trial}-{number}", *words) for number in range(comparisons)]
    rows = [row for result in results for row in result]
    for target in targets:
        statuses = [row["status"] for row in rows if row["name"].startswith(target)]
        caught = statuses.count("slower") + statuses.count("more memory")
        print(f"{trial}: {target} caught {caught} times in {len(statuses)}")
    changed = ("plant", *targets) if targets else ()
    unchanged = [row for row in rows if not row["name"].startswith(changed)]
    for status in sorted({row["status"] for row in unchanged} - {"ok"}):
        names = [row["name"] for row in unchanged if row["status"] == status]
        print(
            f"{trial}: {len(names)} of {len(unchanged)} unchanged rows were {status}", *set(names)
        )


if __name__ == "__main__":
    OUT.mkdir(parents=True, exist_ok=True)
    for request in (word for word in sys.argv[3:] if word not in FLAGS):
        kind, _, number = request.partition("=")
        show_plants() if kind == "plants" else run(kind, int(number or 1))
