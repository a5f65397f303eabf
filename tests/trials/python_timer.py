"""`allocbench.measure` beside the C++ timer and Python's other timers, on work of known length.

python3 tests/trials/python_timer.py BIN_DIR [REPEATS]

Times are in µs, and each of ours is the median of the repeats.
"""

import json
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

import cupy
import torch
import triton.testing
from cupyx.profiler import benchmark
from torch.utils.benchmark import Timer

import allocbench
from allocbench._support.text import table

SPIN = cupy.RawKernel(
    r"""
    __device__ long long now() {
      long long time;
      asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
      return time;
    }
    extern "C" __global__ void spin(long long duration) {
      for (const long long start = now(); now() - start < duration;) {}
    }""",
    "spin",
)


def kernel(microseconds, stream=None):
    arguments = (cupy.int64(1000 * microseconds),)
    return lambda: SPIN((1,), (1,), arguments, stream=stream)


def host_bound(microseconds):
    """The launch is part of that time, so that it is the same work in both languages."""
    launch, now = kernel(0), time.perf_counter_ns

    def operation():
        end = now() + 1000 * microseconds
        launch()
        while now() < end:
            pass

    return operation


def in_cpp(program, repeats):
    """planted_rows.cpp has a twin of each case."""
    flags = "--benchmark_filter=^twin/", "--benchmark_format=json"
    output = subprocess.check_output([program, *flags, f"--benchmark_repetitions={repeats}"])
    times = {}
    for row in json.loads(output)["benchmarks"]:
        if row["run_type"] == "iteration":
            times.setdefault(row["name"].split("/")[1], []).append(row["real_time"] / 1e3)
    return {case: median(each) for case, each in times.items()}


def by_peers(operation):
    timers = (
        lambda: triton.testing.do_bench(operation, 5, 20) * 1e3,
        lambda: benchmark(operation, n_repeat=100).gpu_times.mean() * 1e6,
        lambda: Timer("f()", globals={"f": operation}).timeit(200).mean * 1e6,
    )
    for timer in timers:
        torch.cuda.synchronize()
        yield timer()


def main(folder, repeats=3):
    cpp = in_cpp(Path(folder, "unplanted_rows"), repeats)  # before this process holds the GPU

    def ours(operation, clock):
        readings = (allocbench.measure(operation, clock=clock) for _ in range(int(repeats)))
        return median(reading.time_ns for reading in readings) / 1e3

    torch.cuda.init()
    operation = kernel(100)
    operation()
    for which in ("first", "second"):
        start = time.perf_counter()
        allocbench.measure(operation)
        print(f"the {which} measure of 100 µs took {time.perf_counter() - start:.3f} s")
    print(f"an empty Python call: {ours(lambda: None, 'host'):.3f} µs")

    cases = {
        **{f"kernel_{length}us": (kernel(length), "device") for length in (2, 10, 100, 1000)},
        **{f"total_{length}us": (kernel(length), "total") for length in (100, 1000)},
        "side_stream_100us": (kernel(100, cupy.cuda.Stream(non_blocking=True)), "total"),
        "host_30us": (host_bound(30), "total"),
    }
    lines = [("Case", "Clock", "C++", "measure", "do_bench", "cupyx", "torch Timer", "Over C++")]
    for case, (operation, clock) in cases.items():
        times = cpp[case], ours(operation, clock), *by_peers(operation)
        lines.append((case, clock, *(f"{t:.2f}" for t in times), f"{times[1] / times[0] - 1:+.1%}"))
    print(table(lines, right=range(2, 8)))


if __name__ == "__main__":
    main(*sys.argv[1:])
