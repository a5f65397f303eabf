"""Sets the timer beside Triton's and NVBench's, and its cold times beside CUPTI's.

Usage: harnesses.py [speed] [triton] [nvbench] [equals] [cold]

It needs PyTorch, a GPU that nothing else uses, and for `nvbench` pip's cuda-bench. The trials run
in that order, because CUPTI slows every later launch.
"""

import itertools
import sys
import time
from statistics import fmean, median

import torch

from allocbench import measure
from allocbench.timing.sampling import Job, race

OPERATIONS = {
    "copy": lambda y, x: y.copy_(x),
    "transpose": lambda y, x: y.copy_(x.t()),
    "add": lambda y, x: torch.add(x, 1, out=y),
}
SIDES = [256, 1024, 2048, 8192]
GRID = list(itertools.product(SIDES, OPERATIONS))


def make(side, name):
    x = torch.randn(side, side, device="cuda")
    y = torch.empty_like(x)
    return lambda: OPERATIONS[name](y, x)


def read_twice(title, microseconds):
    start = time.perf_counter()
    first, second = ([microseconds(make(*point)) for point in GRID] for _ in range(2))
    seconds = (time.perf_counter() - start) / (2 * len(GRID))
    pairs = list(zip(first, second, strict=True))
    gaps = [abs(a / b - 1) for a, b in pairs]
    apart = sum(abs(a - b) > max(0.03 * b, 0.25) for a, b in pairs)
    print(
        f"{title}: {seconds:.4f} s a point; readings differ by {fmean(gaps):.2%}, at worst "
        f"{max(gaps):.2%}; {apart} by over 3% and 0.25 µs"
    )
    print("  ", " ".join(f"{a:.2f}/{b:.2f}" for a, b in pairs))


def speed():
    read_twice("hot", lambda call: measure(call, clock="graph").time_ns / 1e3)
    read_twice("cold", lambda call: measure(call, clock="device", cache="cold").time_ns / 1e3)


def triton():
    from triton.testing import do_bench, do_bench_cudagraph

    read_twice("do_bench_cudagraph", lambda call: do_bench_cudagraph(call) * 1e3)
    read_twice("do_bench", lambda call: do_bench(call) * 1e3)


def nvbench():
    """Once over the grid, cold and batched."""
    from cuda import bench

    def body(state):
        call = make(state.get_int64("side"), state.get_string("name"))
        torch.cuda.synchronize()
        stream = torch.cuda.ExternalStream(state.get_stream().addressof())

        def launch(_):
            with torch.cuda.stream(stream):
                call()

        state.exec(launch, batched=True)

    bench.register(body).add_string_axis("name", list(OPERATIONS)).add_int64_axis("side", SIDES)
    start = time.perf_counter()
    bench.run_all_benchmarks(["grid", "--md", "/dev/null", "--stopping-criterion", "entropy"])
    print(f"NVBench: {(time.perf_counter() - start) / len(GRID):.3f} s a point")


def equals():
    """Five times the same matrix product, on a card that has just been idle."""
    x = torch.randn(8192, 8192, device="cuda", dtype=torch.bfloat16)
    y = torch.empty_like(x)
    for clock in ("total", "device", "graph"):
        jobs = [Job(lambda: torch.mm(x, x, out=y), clock=clock)] * 5
        ways = {"in turns": [jobs], "one after another": [[job] for job in jobs]}
        for way, races in ways.items():
            time.sleep(0.3)
            times = [row.time_ns / 1e3 for together in races for row in race(together)]
            print(f"{clock}, {way}: {max(times) / min(times) - 1:.2%} apart;", *map(round, times))


def cupti_microseconds(call):
    """The median duration of the call's one kernel or copy, after a read of four L2 caches."""
    other = torch.zeros(torch.cuda.get_device_properties().L2_cache_size, device="cuda")
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
        for _ in range(15):
            torch.cuda.synchronize()
            other.view(1024, -1).sum(1)
            torch.cuda.synchronize()
            call()
        torch.cuda.synchronize()
    on_gpu = [event for event in profiler.events() if event.device_type.name == "CUDA"]
    last = max(on_gpu, key=lambda event: event.time_range.start).name
    return median(event.time_range.elapsed_us() for event in on_gpu if event.name == last)


def cold():
    calls = {f"{name} {side}": make(side, name) for side, name in [*GRID, (12288, "transpose")]}
    ours = {
        name: [measure(call, clock=clock, cache="cold") for clock in ("device", "graph")]
        for name, call in calls.items()
    }
    print("cold, in µs        CUPTI    device   (events)     graph   (events)")
    for name, call in calls.items():
        truth = cupti_microseconds(call)
        line = f"{name:16}{truth:8.2f}"
        for row in ours[name]:
            is_near = abs(row.time_ns / 1e3 - truth) <= max(0.03 * truth, 0.5)
            events = row.counters["events_ns"] / 1e3
            line += f"{row.time_ns / 1e3:10.2f}{' ' if is_near else '!'}{events:10.2f}"
        print(line)


if __name__ == "__main__":
    print(torch.cuda.get_device_name())
    for name in OPERATIONS:
        make(SIDES[0], name)()
    for trial in (speed, triton, nvbench, equals, cold):
        if trial.__name__ in sys.argv[1:] or not sys.argv[1:]:
            trial()
