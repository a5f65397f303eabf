"""`beside=`: when the other work runs, how both sides end, and what the figures mean."""

import contextvars
import faulthandler
import itertools
import os
import signal
import threading
import time

import pytest

from allocbench import measure, sweep
from allocbench.timing.sampling import Job, race

FIGURES = ("alone_ns", "slowdown", "stall_ns", "beside_slowdown", "beside_stall_ns")
MIB = 1 << 20


@pytest.fixture(autouse=True)
def never_hangs():
    """A deadlock over the GIL would stop any time-out that is written in Python."""
    faulthandler.dump_traceback_later(60, exit=True, file=2)
    yield
    faulthandler.cancel_dump_traceback_later()


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


class Sleeper:
    """Knows whether one of its calls is under way."""

    def __init__(self, seconds=0.001):
        self.seconds, self.calls, self.is_running, self.threads = seconds, 0, False, set()

    def __call__(self):
        self.is_running = True
        self.calls += 1
        self.threads.add(threading.current_thread().name)
        time.sleep(self.seconds)
        self.is_running = False


def test_only_a_row_with_other_work_has_its_figures():
    alone, beside = measure(Sleeper()), measure(Sleeper(), beside=Sleeper())
    assert [getattr(alone, name) for name in FIGURES] == [None] * 5
    assert all(getattr(beside, name) >= 0 for name in FIGURES)
    assert beside.slowdown == pytest.approx(beside.time_ns / beside.alone_ns)
    for name in FIGURES[1:]:
        assert beside.counters[f"tolerated_{name}"] > beside.counters[name]
    assert "beside_slowdown" in repr(beside)
    assert "tolerated" not in repr(beside)


def test_the_other_work_meets_no_setup_check_or_rival():
    other, met = Sleeper(), []

    def look():
        calls = other.calls
        time.sleep(0.002)
        met.append(other.is_running or other.calls != calls)

    job = Job(Sleeper(), beside=other, setup=look, poison=look, verify=look)
    assert [read.slowdown is None for read in race([job, Job(look)])] == [False, True]
    assert met
    assert not any(met)
    assert len(other.threads - {"MainThread"}) == 1


def test_a_stall_is_put_down_to_the_side_that_suffers_it():
    lock = threading.Lock()

    def hog():
        with lock:
            time.sleep(0.05)
        time.sleep(0.005)

    def victim():
        with lock:
            pass
        time.sleep(0.0001)

    assert measure(hog, beside=victim).beside_stall_ns > 25e6
    assert measure(hog, beside=victim, setup=int).beside_stall_ns > 25e6
    assert measure(victim, beside=hog).stall_ns > 25e6


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
@pytest.mark.parametrize("failing", ["operation", "beside"])
@pytest.mark.parametrize("at_call", [0, 1, 2, 5, 12, 30])
def test_an_error_on_either_side_ends_both(error, failing, at_call):
    calls, sound = itertools.count(), Sleeper()

    def fail():
        if next(calls) == at_call:
            raise error("planted")
        time.sleep(0.001)

    with pytest.raises(error, match="planted"):
        measure(**{"operation": sound, "beside": sound, failing: fail}, min_time=10)
    ended_at = sound.calls
    time.sleep(0.005)
    assert (sound.calls, sound.is_running) == (ended_at, False)


def test_ctrl_c_ends_both():
    other = Sleeper()

    def interrupt():
        other()
        if other.calls == 20:
            os.kill(os.getpid(), signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        measure(Sleeper(), beside=interrupt, min_time=3600)
    assert not other.is_running


def test_what_cannot_be_other_work_is_refused():
    with pytest.raises(TypeError, match="beside must be callable"):
        measure(int, beside=3)
    with pytest.raises(TypeError, match="generator"):
        measure(int, beside=lambda: (step for step in range(3)))


def test_a_sweep_runs_it_beside_each_strategy():
    result = sweep(lambda n: {"a": Sleeper(), "b": Sleeper()}, n=[1], beside=Sleeper())
    assert [row.beside_slowdown > 0 for row in result.rows] == [True, True]


def test_the_other_thread_has_the_callers_modes(torch):
    variable, seen = contextvars.ContextVar("variable"), set()
    variable.set(7)

    def look():
        made = torch.ones(2, 2)
        modes = torch.is_inference_mode_enabled(), torch.is_autocast_enabled("cpu")
        seen.add((variable.get(), made.device.type, torch.is_grad_enabled(), *modes))

    with torch.inference_mode(), torch.autocast("cpu"), torch.device("meta"):
        measure(Sleeper(), beside=look)
    assert seen == {(7, "meta", False, True, True)}


def spin(torch, milliseconds):
    """A kernel of one thread, for roughly so long."""
    return lambda: torch.cuda._sleep(int(milliseconds * 1.7e6))


@pytest.mark.parametrize("clock", ["total", "device", "graph"])
def test_kernels_that_fit_side_by_side_do_not_wait_for_each_other(gpu, torch, clock):
    read = measure(spin(torch, 0.2), beside=spin(torch, 20), clock=clock)
    assert read.clock == clock
    assert read.slowdown < 5, read


@pytest.mark.parametrize("clock", ["total", "device", "graph"])
def test_uploads_that_share_the_link_overlap_on_each_clock(gpu, torch, clock):
    def upload(size):
        host = torch.empty(size, dtype=torch.uint8, pin_memory=True)
        on_gpu = host.cuda()
        return lambda: on_gpu.copy_(host, non_blocking=True)

    read = measure(upload(16 * MIB), beside=upload(256 * MIB), clock=clock)
    assert read.clock == clock
    assert read.slowdown > 1.4, read


def test_the_other_work_has_no_part_in_the_rows_memory_and_counts(gpu, torch):
    x = torch.ones(MIB, device="cuda")
    alone = measure(lambda: x + 1)
    beside = measure(lambda: x + 1, beside=lambda: x.repeat(16).sum().item())
    for counter in ("peak_bytes", "kernels", "waits", "download_bytes"):
        assert beside.counters.get(counter) == alone.counters.get(counter)


def test_streams_that_cannot_be_told_apart_are_refused_until_named(gpu, torch):
    own, kernel = torch.cuda.Stream(), spin(torch, 5)

    def on_own():
        with torch.cuda.stream(own):
            kernel()

    with pytest.raises(RuntimeError, match="name its own as beside_stream"):
        measure(kernel, beside=on_own)
    with pytest.raises(RuntimeError, match="add that stream to other_streams"):
        measure(on_own, beside=kernel)
    with pytest.raises(RuntimeError, match="share a stream"):
        measure(kernel, stream=own, beside=kernel, beside_stream=own)
    assert measure(kernel, beside=on_own, beside_stream=own).time_ns > 2e6
    assert measure(on_own, beside=kernel, other_streams=[own]).time_ns > 2e6


def test_streams_that_a_call_forks_and_joins_need_no_naming(gpu, torch):
    ab = pytest.importorskip("allocbench.torch")
    source, kernel = torch.ones(64 * MIB, dtype=torch.uint8), spin(torch, 1)
    assert measure(lambda: ab.to_device(source), beside=kernel).slowdown > 0.5
    assert measure(kernel, beside=lambda: ab.to_device(source)).slowdown > 0.5
