"""Counts `allocbench compare`'s false alarms and catches on a GPU. Takes minutes; run by hand.

Usage: gate_trial.py BIN_DIR [SELF_COMPARISONS [PLANTED_COMPARISONS]]
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROWS = [
    "planted/",
    "create/(empty|zeros|full|normal)/(pool|malloc_async|cub_caching)/1024x1024",
    "fill/.*/(4KiB|16MiB|256MiB)",
    "copy/device_to_(device|pinned|pageable)/memcpy/(4KiB|1MiB)",
    "alloc/reuse/(pool|pool_raw|malloc_async|cub_caching)/4MiB",
    "strided/rows_(16B|64B|1KiB)/",
    "index/host/(view|flat)",
    "replay/.*/pool/",
    "timer/kernel/spin/100us",
]
FLAGS = [f"--benchmark_filter=^({'|'.join(ROWS)})", "--benchmark_min_time=0.01"]


def trial(folder, baseline, planted):
    command = [folder / "allocbench", "compare", baseline, folder / "planted_slowdown"]
    env = {**os.environ, "PLANT_SLOWDOWN": "1"} if planted else None
    done = subprocess.run([*command, "--format=json", *FLAGS], capture_output=True, env=env)
    if done.returncode > 1:
        sys.exit(done.stderr.decode())
    rows = json.loads(done.stdout)["rows"]
    unsettled = {row["name"]: row["status"] for row in rows if row["status"] != "ok"}
    print(f"planted={planted} exit={done.returncode} rows={len(rows)} {unsettled}", flush=True)
    return [name for name, status in unsettled.items() if status == "slower"], done.returncode


def main(folder, selves=20, plants=10):
    folder = Path(folder).resolve()
    with tempfile.TemporaryDirectory() as scratch:
        baseline = Path(scratch) / "baseline.json"
        command = [folder / "planted_slowdown", *FLAGS, f"--benchmark_out={baseline}"]
        subprocess.run(command, capture_output=True, check=True)
        alarms = sum(trial(folder, baseline, False)[1] for _ in range(int(selves)))
        slower = [trial(folder, baseline, True)[0] for _ in range(int(plants))]
    caught = sum(any(name.startswith("planted/") for name in names) for names in slower)
    print(f"false alarms: {alarms} of {selves}; planted slowdowns caught: {caught} of {plants}")


if __name__ == "__main__":
    main(*sys.argv[1:])
