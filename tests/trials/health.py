"""The figures on `allocbench check`. Takes about three seconds for each check.

Usage: health.py BIN_DIR [--checks N] [--save DIR] [--nvbandwidth PROGRAM] [--rounds N]

Runs the check N times, and once more beside a process that uploads. Given nvbandwidth, it then
sets our copies and latency against that program's, by turns.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import time
from collections import Counter, defaultdict
from pathlib import Path
from statistics import median

PEERS = {
    "copy/pinned_to_device/memcpy/256MiB": "host_to_device_memcpy_ce",
    "copy/device_to_pinned/memcpy/256MiB": "device_to_host_memcpy_ce",
    "copy/pinned_to_device/kernel/256MiB": "host_to_device_memcpy_sm",
    "copy/device_to_pinned/kernel/256MiB": "device_to_host_memcpy_sm",
    "latency/read_pinned/chase/2MiB": "host_device_latency_sm",
}


def check(bench, *flags):
    command = [sys.executable, "-m", "allocbench", "check", "--bench", bench, *flags]
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2] / "lib/python")}
    start = time.monotonic()
    done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=False)
    return done.returncode, done.stdout, time.monotonic() - start


def checks(programs, times, save):
    bench = programs / "bench_alloc"
    runs = [check(bench, *([f"--save={save / str(n)}"] if save else [])) for n in range(times)]
    for number, (status, text, _) in enumerate(runs):
        if status or not number:
            print(text, end="")
    seconds = [seconds for _, _, seconds in runs]
    tally = dict(Counter(status for status, _, _ in runs))
    print(f"exit statuses {tally}, in {min(seconds):.1f} to {max(seconds):.1f} s")
    with subprocess.Popen([programs / "neighbour", "uploading"], stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        status, text, seconds = check(bench, *([f"--save={save / 'shared'}"] if save else []))
        other.kill()
    print(f"{text}beside a process that uploads: exit status {status}, in {seconds:.1f} s")


def against(programs, nvbandwidth, rounds):
    ours, theirs = defaultdict(list), defaultdict(list)
    flags = [f"--benchmark_filter=^({'|'.join(PEERS)})/", "--benchmark_min_time=0.1"]
    for _ in range(rounds):
        output = subprocess.check_output(
            [programs / "bench_alloc", *flags, "--benchmark_format=json"]
        )
        for row in json.loads(output)["benchmarks"]:
            figure = row.get("bytes_per_second", 0) / 1e9 or row["real_time"]
            ours[row["name"].removesuffix("/manual_time")].append(figure)
        text = subprocess.check_output([nvbandwidth, "-b", "256", "-t", *PEERS.values()], text=True)
        for test, figure in re.findall(r"^SUM (\w+) ([\d.]+)", text, re.MULTILINE):
            theirs[test].append(float(figure))
    for row, test in PEERS.items():
        mine, peer = median(ours[row]), median(theirs[test])
        unit = "ns" if "latency" in row else "GB/s"
        print(f"{row}: {mine:.1f} {unit}, {mine / peer:.3f} of {test}'s {peer:.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("programs", type=Path)
    parser.add_argument("--checks", type=int, default=10)
    parser.add_argument("--save", type=Path)
    parser.add_argument("--nvbandwidth", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    if arguments.checks:
        checks(arguments.programs, arguments.checks, arguments.save)
    if arguments.nvbandwidth:
        against(arguments.programs, arguments.nvbandwidth, arguments.rounds)
