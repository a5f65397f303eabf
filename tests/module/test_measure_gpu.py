"""What `allocbench.measure`'s clocks mean, with wide margins. The trials give their precision."""

import ctypes
import faulthandler
import itertools
import os
import threading
import time

import pytest

from allocbench import measure
from allocbench.timing.sampling import Job, race, sampler

torch = pytest.importorskip("torch")
MIB = 1 << 20


@pytest.fixture(autouse=True)
def never_hangs(gpu):
    """A deadlock over the GIL would stop any time-out that is written in Python."""
    faulthandler.dump_traceback_later(60, exit=True, file=2)
    yield
    faulthandler.cancel_dump_traceback_later()


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


def kernel():
    torch.cuda._sleep(400_000)


@pytest.fixture
def kernel_ns():
    """Matches its duration by a long loop on the host's clock."""
    for calls in (50, 100):
        torch.cuda.synchronize()
        start = time.perf_counter_ns()
        for _ in range(calls):
            kernel()
        torch.cuda.synchronize()
    return pytest.approx((time.perf_counter_ns() - start) / calls, rel=0.2)


def test_a_kernel_reads_alike_on_the_gpus_clocks(kernel_ns):
    read = measure(kernel, capture=True)
    assert (read.total_ns, read.device_ns, read.graph_ns) == (kernel_ns,) * 3, read
    assert read.host_ns < read.total_ns / 4
    assert torch.cuda.current_stream() == torch.cuda.default_stream()


def test_a_side_stream_is_covered_unasked(kernel_ns):
    side = torch.cuda.Stream()

    def on_the_side():
        with torch.cuda.stream(side):
            kernel()

    read = measure(on_the_side)
    assert (read.total_ns, read.device_ns) == (kernel_ns, kernel_ns), read
    assert "undeclared streams" in read.notes
    assert measure(on_the_side, other_streams=[side], clock="graph").graph_ns == kernel_ns
    with pytest.raises(RuntimeError, match="add that stream to other_streams"):
        measure(on_the_side, clock="graph")


def test_the_current_stream_is_the_timers(kernel_ns):
    with torch.cuda.stream(torch.cuda.Stream()):
        read = measure(kernel, batch=1)
    assert read.total_ns == kernel_ns
    assert "undeclared streams" not in read.notes


def test_a_given_stream_is_current_in_both_libraries(cupy):
    seen = set()

    def look():
        seen.add((torch.cuda.current_stream().cuda_stream, cupy.cuda.get_current_stream().ptr))

    ours, theirs = torch.cuda.Stream(), cupy.cuda.Stream()
    for stream in (ours, theirs, theirs.ptr, torch.cuda.default_stream()):
        measure(look, stream=stream, min_time=0)
    assert seen == {(ours.cuda_stream,) * 2, (theirs.ptr,) * 2, (0, 0)}


def test_host_work_is_not_device_time():
    x = torch.zeros(8, device="cuda")
    read = measure(lambda: (time.sleep(0.001), x.add_(1)))
    assert read.total_ns > 1e6 > 10 * read.device_ns


def test_a_call_that_blocks_falls_back_and_says_so():
    x = torch.zeros(1, device="cuda")
    read = measure(x.item, clock="graph")
    assert (read.clock, read.device_ns, read.graph_ns) == ("total", None, None)
    assert "ungated: the call blocks the host" in read.notes


@pytest.mark.parametrize("own_stream", [False, True])
def test_a_full_queue_is_told_from_a_call_that_blocks(own_stream):
    x, stream = torch.zeros(1, device="cuda"), torch.cuda.Stream() if own_stream else None

    def reason(launches, ending):
        def operation():
            for _ in range(launches):
                x.add_(1)
            ending()

        return " ".join(measure(operation, stream=stream, min_time=0).notes)

    assert "ungated: its launches overfill the queue" in reason(3000, int)
    for ending in (x.item, x.cpu, torch.cuda.synchronize):
        assert "ungated: the call blocks the host" in reason(500, ending)


def test_a_host_callback_and_a_busy_thread_get_the_gil(cupy):
    calls, done = [], threading.Event()

    def spin():
        while not done.is_set():
            pass

    thread = threading.Thread(target=spin)
    thread.start()
    try:
        stream = cupy.cuda.Stream()
        measure(lambda: stream.launch_host_func(calls.append, 1), stream=stream)
    finally:
        done.set()
        thread.join()
    assert len(calls) > 3


def test_a_host_callback_gets_the_gil_beside_other_work(cupy):
    calls, stream = [], cupy.cuda.Stream()
    measure(
        lambda: stream.launch_host_func(calls.append, 1),
        stream=stream,
        beside=lambda: time.sleep(0.001),
    )
    assert len(calls) > 3


@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
def test_an_error_behind_the_gate_reaches_the_caller_and_leaves_the_gpu_usable(error, kernel_ns):
    def raise_if_held():
        time.sleep(0.002)
        if not torch.cuda.current_stream().query():
            raise error

    with pytest.raises(error):
        measure(raise_if_held, clock="device")
    assert measure(kernel).device_ns == kernel_ns


def test_only_an_interruption_escapes_from_a_capture():
    def raising(error):
        def operation():
            if torch.cuda.is_current_stream_capturing():
                raise error
            kernel()

        return operation

    read = measure(raising(ValueError("not in a graph")), clock="graph")
    assert (read.clock, "not captured: not in a graph" in read.notes) == ("device", True)
    with pytest.raises(KeyboardInterrupt):
        measure(raising(KeyboardInterrupt), clock="graph")


def test_a_graph_of_temporaries_gives_the_right_values():
    x, y = torch.ones(MIB, device="cuda"), torch.empty(MIB, device="cuda")
    checks = {"poison": y.zero_, "verify": lambda: bool((y == 4).all() and (x == 1).all())}
    assert measure(lambda: y.copy_((x + 1) * 2), clock="graph", **checks).clock == "graph"


def test_the_peak_is_the_operations_own():
    x = torch.zeros(MIB, device="cuda")
    assert measure(lambda: x.add_(1)).peak_bytes == 0
    assert measure(lambda: (x + 1) * 2).peak_bytes == 8 * MIB
    assert measure(lambda: x + 1, memory=False).peak_bytes is None


def test_memory_that_another_library_takes_is_said_to_be_unseen():
    driver, block = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    x = torch.zeros(MIB, device="cuda")

    def take_a_temporary():
        assert driver.cuMemAlloc_v2(ctypes.byref(block), ctypes.c_size_t(64 * MIB)) == 0
        assert driver.cuMemFree_v2(block) == 0

    def seen(operation):
        read = measure(operation, min_time=0)
        return read.peak_bytes, any(note.startswith("unseen memory") for note in read.notes)

    assert seen(take_a_temporary) == (None, True)
    assert seen(lambda: (take_a_temporary(), x + 1)) == (4 * MIB, True)
    assert seen(lambda: x + 1) == (4 * MIB, False)
    assert seen(lambda: x.view(1024, -1) @ x.view(-1, 1024))[1] is False
    assert seen(lambda: x[:8].cpu().pin_memory()) == (0, False)


def test_the_programs_own_peak_is_untouched():
    x = torch.zeros(MIB, device="cuda")
    torch.empty(64 * MIB, device="cuda")
    before = torch.cuda.max_memory_allocated()
    assert measure(lambda: x + 1).peak_bytes == 4 * MIB
    assert torch.cuda.max_memory_allocated() == before
    assert not torch._C._cuda_isHistoryEnabled()


def test_the_peak_counts_a_backward_pass_and_what_the_call_frees_first():
    weight = torch.ones(MIB + 1, device="cuda", requires_grad=True)
    assert measure(lambda: (weight * 2).sum().backward()).peak_bytes >= weight.nbytes
    held = []
    assert measure(lambda: (held.clear(), held.append(weight.detach() + 1))).peak_bytes == 0


def test_the_programs_memory_history_is_kept():
    x = torch.zeros(MIB, device="cuda")
    torch.cuda.memory._record_memory_history(context=None, stacks="python")
    try:
        torch.empty(12345, dtype=torch.uint8, device="cuda")
        assert measure(lambda: x + 1, min_time=0).peak_bytes == 4 * MIB
        assert torch._C._cuda_isHistoryEnabled()
        trace = torch.cuda.memory._snapshot()["device_traces"][0]
        assert 12345 in {event["size"] for event in trace}
    finally:
        torch.cuda.memory._record_memory_history(None)


@pytest.mark.parametrize("slow_calls", [{3}, {4}, {3, 4}, {9}])
def test_a_late_compilation_keeps_the_device_clock(slow_calls, kernel_ns):
    calls = itertools.count(1)

    def operation():
        if next(calls) in slow_calls:
            time.sleep(0.3)
        kernel()

    read = measure(operation, clock="device")
    assert (read.clock, read.time_ns) == ("device", kernel_ns), read


def test_a_side_stream_of_a_second_gpu_is_covered(kernel_ns):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    side = torch.cuda.Stream(1)

    def on_the_side():
        with torch.cuda.stream(side):
            kernel()

    read = measure(on_the_side)
    assert (read.total_ns, read.device_ns) == (kernel_ns, kernel_ns), read


def test_cupy_is_timed_and_its_peak_is_read(cupy):
    x = cupy.zeros(MIB, "float32")
    read = measure(lambda: (x + 1, x + 2), cache="cold")
    assert (read.peak_bytes, read.cache, read.device_ns > 0) == (8 * MIB, "cold", True)
    with cupy.cuda.using_allocator(None):
        assert measure(lambda: x + 1, min_time=0).peak_bytes is None


def test_tritons_compilation_is_not_timed():
    mark = pytest.importorskip("triton_kernel").mark
    x = torch.zeros(1, device="cuda")
    read = measure(lambda: mark[(1,)](x), poison=x.zero_, verify=lambda: x.item() == 1)
    assert read.device_ns < read.total_ns < 1e6


def test_jax_is_timed_on_its_own_stream():
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = pytest.importorskip("jax")
    if jax.default_backend() != "gpu":
        pytest.skip("this JAX has no GPU")
    x, add = jax.numpy.zeros(128 * MIB), jax.jit(lambda x: x + 1)
    same = torch.zeros(128 * MIB, device="cuda")
    expected = pytest.approx(measure(lambda: same + 1).device_ns, rel=0.15)
    read = measure(lambda: add(x))
    assert (read.total_ns, read.device_ns, read.peak_bytes) == (expected, expected, None), read


def test_the_fixture_uses_the_gpu(gpu_benchmark, kernel_ns):
    assert gpu_benchmark(kernel, clock="device").time_ns == kernel_ns


@pytest.mark.parametrize("clock", ["total", "device", "graph"])
def test_an_operation_of_a_second_is_timed_by_two_calls_and_counted_by_one(clock):
    x, calls = torch.zeros(MIB, device="cuda"), []
    (x + 1)[0].clone()  # loading a kernel would wait for the GPU

    def operation():
        torch.cuda._sleep(3_000_000_000)  # cycles
        calls.append((x + 1)[0].clone())

    read = measure(operation, clock=clock, verify=lambda: calls[-1].item() == 1)
    assert (len(calls), read.clock) == (3, "total" if clock == "total" else "device")
    assert read.time_ns > 0.75e9
    assert 4 * MIB <= read.peak_bytes < 5 * MIB
    assert not any(note.startswith("unseen memory") for note in read.notes)


@pytest.mark.parametrize("clock", ["total", "device", "graph"])
def test_a_cold_time_leaves_out_the_events(clock):
    x = torch.zeros(1024, device="cuda")
    cold = measure(x.zero_, clock=clock, cache="cold")
    assert cold.time_ns > 0
    assert cold.counters["events_ns"] > 0
    assert "events_ns" not in measure(x.zero_, clock=clock).counters


def test_shares_are_of_the_limits_that_bind():
    large, small = (torch.zeros(size, device="cuda") for size in (128 * MIB, 1024))
    assert 0 < measure(large.zero_, bytes_written=large.nbytes).memory_share < 1.05
    assert measure(small.zero_, bytes_written=small.nbytes).memory_share is None
    assert measure(small.zero_, bytes_written=small.nbytes, cache="cold").memory_share > 0
    pinned = torch.empty(16 * MIB, pin_memory=True)
    upload = measure(lambda: pinned.cuda(non_blocking=True), link_bytes=pinned.nbytes)
    assert (
        0 < upload.link_share < 1 if "pcie_link" in sampler.start_run() else not upload.link_share
    )


def test_in_a_race_each_keeps_its_own_clock_cache_memory_and_failure():
    x, calls = torch.zeros(MIB, device="cuda"), itertools.count()
    operations = [
        lambda: x + 1,
        lambda: torch.ones(8).pin_memory().cuda(non_blocking=True),
        lambda: x.sum().item(),
        lambda: (kernel(), 1 / (next(calls) < 6)),
        lambda: torch.empty(1 << 50, device="cuda"),
    ]
    jobs = [Job(operation, clock="graph") for operation in operations]
    hot, pins, blocks, raises, full, cold = race([*jobs, Job(x.neg, clock="graph", cache="cold")])
    assert [row.clock for row in (hot, blocks, cold)] == ["graph", "total", "graph"]
    assert pins.clock != "graph"
    assert (hot.cache, cold.cache) == ("hot", "cold")
    assert hot.peak_bytes == cold.peak_bytes == x.nbytes
    assert (type(raises), type(full)) == (ZeroDivisionError, torch.OutOfMemoryError)


def test_a_profiler_sees_one_call():
    counter = torch.zeros(1, device="cuda")
    read = measure(lambda: counter.add_(1), poison=counter.zero_, cache="cold", profile="row")
    assert (counter.item(), read.samples, read.clock) == (1, 1, "total")


def test_a_cold_call_with_no_gpu_work_keeps_its_host_time():
    torch.cuda.synchronize()
    read = measure(lambda: torch.empty(8, device="cuda"), cache="cold")
    assert read.total_ns >= min(read.host_ns, read.total_ns + read.counters["events_ns"]) - 1
