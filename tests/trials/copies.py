"""Sets the copies against their peers, as ratios within one run. Takes about a minute.

Usage: copies.py BIN_DIR [TRIAL...]

link  staged copies, files and new tensors against the pinned copy; and the batch against a loop
busy  the automatic route against the stock copy, beside a spinning process on every CPU
few   the same on two CPUs, with nothing else running

Rows are repeated in a shuffled order. Each ratio is the peer's total time over ours.
"""

import json
import os
import subprocess
import sys
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

WAYS = {
    "pageable_to_device": "pinned_to_device",
    "device_to_pageable": "device_to_pinned",
}


def race(pairs, sizes, seconds, repetitions, prefix=()):
    names = {name for pair in pairs for name in pair}
    command = [
        *prefix,
        Path(sys.argv[1]) / "bench_alloc",
        f"--benchmark_filter=^({'|'.join(names)})/",
        f"--sizes={','.join(sizes)}",
        f"--benchmark_min_time={seconds}",
        f"--benchmark_repetitions={repetitions}",
        "--benchmark_enable_random_interleaving=true",
        "--benchmark_format=json",
    ]
    times = defaultdict(float)
    for row in json.loads(subprocess.check_output(command))["benchmarks"]:
        if row["run_type"] == "iteration":
            times[row["name"].removesuffix("/manual_time")] += row["real_time"] / repetitions
    for size in sizes:
        for ours, peer in pairs:
            mine, theirs = times[f"{ours}/{size}"], times[f"{peer}/{size}"]
            print(f"  {ours}/{size}: {mine / 1e3:,.0f} us, {theirs / mine:.2f} of {peer}")


def link():
    pinned = "copy/pinned_to_device/memcpy"
    staged = [(f"copy/{way}/staged", f"copy/{peer}/memcpy") for way, peer in WAYS.items()]
    race(staged, ["4MiB", "256MiB"], 0.05, 3)
    race([("copy/file_to_device/upload_file", pinned)], ["256MiB", "2GiB"], 0.1, 1)
    fresh = ("copy/device_to_fresh/download", "copy/device_to_fresh/memcpy")
    race([("create/upload/pool", pinned), fresh], ["8192x8192"], 0.1, 1)
    batch = "batch/pageable_to_device"
    race([(f"{batch}/packed", f"{batch}/loop")], ["1000x1024"], 0.05, 3)


def against_stock(repetitions, prefix=()):
    pairs = [(f"copy/{way}/auto", f"copy/{way}/memcpy") for way in WAYS]
    race(pairs, ["4MiB", "256MiB"], 0.1, repetitions, prefix)


def busy():
    with ExitStack() as stack:
        # Each is held to its CPU, so that no row can have a CPU to itself by luck.
        for cpu in os.sched_getaffinity(0):
            spin = ["taskset", "-c", str(cpu), "timeout", "300", "sh", "-c", "while :; do :; done"]
            spinner = stack.enter_context(subprocess.Popen(spin))
            stack.callback(spinner.terminate)
        against_stock(6)


def few():
    cpus = ",".join(map(str, sorted(os.sched_getaffinity(0))[:2]))
    against_stock(2, ["taskset", "-c", cpus])


if __name__ == "__main__":
    trials = {trial.__name__: trial for trial in (link, busy, few)}
    if len(sys.argv) < 2 or not set(sys.argv[2:]) <= set(trials):
        sys.exit(__doc__)
    for name in sys.argv[2:] or trials:
        print(f"{name}:", flush=True)
        trials[name]()
