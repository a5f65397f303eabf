"""Checks the clocks against what is known, on a GPU that nothing else uses. Takes a minute or two.

Usage: clocks.py BIN_DIR [graph] [strays] [sharing]
"""

import json
import subprocess
import sys
from pathlib import Path
from statistics import median

BIN = Path(sys.argv[1])
TOLERANCE = 0.05


def output_of(program, *flags):
    done = subprocess.run([BIN / program, *flags], capture_output=True, text=True, check=False)
    if not done.stdout:
        sys.exit(done.stderr)
    return json.loads(done.stdout)


def measure(pattern, *flags):
    document = output_of(
        "clock_rows", f"--benchmark_filter={pattern}", "--benchmark_format=json", *flags
    )
    return {row["name"].removesuffix("/manual_time"): row for row in document["benchmarks"]}


def graph():
    """Each figure is the median of three processes."""
    ours = [measure("^known/") for _ in range(3)]
    cupti = [output_of("cupti_durations") for _ in range(3)]
    print("operation      device_ns  graph_ns   CUPTI on a stream    CUPTI in a graph")
    for name in cupti[0]:
        device, replayed = (
            median(run[f"known/{name}"][clock] for run in ours)
            for clock in ("device_ns", "graph_ns")
        )
        truths = [median(run[name][way] for run in cupti) for way in ("stream", "graph")]
        against = "".join(f"{truth:12.0f} {replayed / truth - 1:+7.2%}" for truth in truths)
        print(f"{name:14}{device:10.0f}{replayed:10.0f}{against}")


def strays():
    """The truth is what the same kernel reads on the row's own stream."""
    for clock in ("host", "total", "device", "graph"):
        rows = measure("^stray/", f"--clock={clock}", "--benchmark_min_time=0.01")
        # A call holds the host equally long wherever its work goes, so look at the GPU's time.
        counter = "total_ns" if clock == "host" else "real_time"
        errors, refused = {}, 0
        for name, row in rows.items():
            _, place, arguments = name.split("/", 2)
            truth = rows[f"stray/own/{arguments}"]
            if place == "own":
                assert "undeclared streams" not in row["allocbench"]["notes"], name
            elif "other_streams" in row.get("error_message", ""):
                refused += 1
            else:
                errors[name] = row[counter] / truth[counter] - 1
        wrong = {name: f"{e:+.1%}" for name, e in errors.items() if abs(e) > TOLERANCE}
        span = f", {min(errors.values()):+.1%} to {max(errors.values()):+.1%}" if errors else ""
        print(f"{clock}: {refused} failed with the cure, {len(errors)} timed{span}; wrong: {wrong}")


def sharing():
    def noted():
        runs = (measure("^known/memset_4KiB")["known/memset_4KiB"] for _ in range(10))
        facts = (row.get("allocbench") or print(row["error_message"]) for row in runs)
        return sum(bool(fact) and "shared GPU" in fact["notes"] for fact in facts)

    for kind in ("uploading", "kernels"):
        with subprocess.Popen([BIN / "neighbour", kind], stdout=subprocess.PIPE) as neighbour:
            try:
                neighbour.stdout.readline()
                print(f"beside a process that is busy with {kind}: noted {noted()} times in 10")
            finally:
                neighbour.kill()
    print(f"alone: noted {noted()} times in 10")


if __name__ == "__main__":
    for trial in (graph, strays, sharing):
        if trial.__name__ in sys.argv[2:] or not sys.argv[2:]:
            trial()
