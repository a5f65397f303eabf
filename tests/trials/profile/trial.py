"""Sets the savings that `allocbench profile` predicts against those of taking its advice.

Usage: trial.py BIN_DIR OUT_DIR [PROGRAM...]

BIN_DIR holds allocbench and profile_programs, which is a target of its own. The PyTorch programs
need allocbench.torch. OUT_DIR gets each program's logs and findings.

A watched and a plain process take turns at the same rounds, and the slowdown is their median ratio.
The plain one then does as many cured rounds, which include the cure's own start-up.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

CPP = ["uploads", "downloads", "allocations", "pinning", "registration", "small_uploads"]
CPP += ["element_reads", "hidden_uploads", "waiting_frees"]
PYTORCH = ["torch_training", "torch_uploads", "torch_downloads", "torch_items"]
PYTORCH += ["torch_small_uploads", "torch_empty_cache", "torch_hidden", "transformers_model"]
ROUNDS = {"torch_training": 240}


def start(command):
    return subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1
    )


def play(process, word):
    print(word, file=process.stdin)
    return float(process.stdout.readline())


def place(process_id, main_cpus, other_cpus):
    """A virtual machine's CPUs differ in speed, so the two processes are given the same ones."""
    for task in Path(f"/proc/{process_id}/task").iterdir():
        with suppress(ProcessLookupError):
            thread = int(task.name)
            os.sched_setaffinity(thread, main_cpus if thread == process_id else other_cpus)


def trial(name, command, allocbench, out):
    findings = out / f"{name}.json"
    profile = [allocbench, "profile", "--json", findings, "--save", out / name, "--"]
    rounds = ROUNDS.get(name, 8)
    with start([*profile, *command]) as watched, start(command) as plain:
        times = {watched: [], plain: []}
        ids = [int(process.stdout.readline()) for process in times]
        cpus = sorted(os.sched_getaffinity(0))
        for each in ids:
            place(each, cpus[-1:], cpus[-3:-2] or cpus)
        for number in range(rounds):
            for process in (watched, plain) if number % 2 else (plain, watched):
                times[process].append(play(process, "stock"))
        for each in ids:
            place(each, cpus, cpus)
        cured = [play(plain, "cured") for _ in range(0 if name == "torch_training" else rounds)]
    rounds_seconds = {"watched": times[watched], "stock": times[plain], "cured": cured}
    (out / f"{name}.rounds.json").write_text(json.dumps(rounds_seconds))

    savings = [each["predicted_saving_ns"] for each in json.loads(findings.read_text())["findings"]]
    low, high = (sum(saving[end] for saving in savings) / 1e9 for end in ("low", "high"))
    stock = sum(times[plain])
    real = stock - sum(cured) if cured else 0
    slowdown = statistics.median(a / b for a, b in zip(*times.values(), strict=True)) - 1
    error = f"{(low + high) / 2 / real - 1:+.0%}" if real > 0.05 * stock else ""
    return (
        f"{name:20}{stock:8.3f}{slowdown:+10.1%}{low:9.3f} to {high:5.3f}{real:8.3f}{error:>7}"
        f"{high / stock:9.1%}"
    )


def main():
    binaries, out = Path(sys.argv[1]), Path(sys.argv[2])
    out.mkdir(parents=True, exist_ok=True)
    script = [sys.executable, Path(__file__).with_name("programs.py")]
    print(f"{'program':20} stock s  slowdown      predicted s  real s  error  claimed")
    with tempfile.TemporaryDirectory() as scratch:
        for name in sys.argv[3:] or CPP + PYTORCH:
            began = time.monotonic()
            command = [*script, name, scratch]
            if name in CPP:
                command = [binaries / "profile_programs", name]
            line = trial(name, command, binaries / "allocbench", out)
            print(f"{line}   ({time.monotonic() - began:.0f} s)", flush=True)


if __name__ == "__main__":
    main()
