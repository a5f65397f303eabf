"""`allocbench.measure`: readies a Python callable for the C++ sampler."""

import math
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

from allocbench._support.compiled import compiled
from allocbench.results.facts import CLOCKS, TIMERS_COUNTERS
from allocbench.timing.capture import library_capture
from allocbench.timing.deferred import refuse_deferred_work
from allocbench.timing.measurement import Measurement
from allocbench.timing.memory import Memory, memory_of
from allocbench.timing.streams import (
    Stream,
    capturable_stream,
    current_streams,
    made_current,
    stream_of,
    torch_in_use,
)

if TYPE_CHECKING:
    from allocbench.timing import _sampler as sampler
else:
    sampler = compiled("allocbench.timing._sampler")

__all__ = ["measure", "sampler"]

Call = Callable[[], object]
_JAX_SAMPLE_NS = 20e6
_JAX_MOST_QUEUED = 28  # at 32, it makes the host wait


@dataclass(frozen=True)
class _Job:
    """What lib/python/sampler/module.cpp reads, by name."""

    operation: Call
    setup: Call | None
    poison: Call | None
    clock: str
    cache: str
    batch: int
    items: int
    bytes: int
    gated: bool
    capture: bool
    min_time: float
    note: str
    streams: Sequence[Stream] = ()  # the timer's, then the others; none for the host's clock alone
    await_results: Call | None = None
    begin_capture: Call | None = None
    end_capture: Call | None = None

    @property
    def wants_graph(self) -> bool:
        return self.capture or self.clock == "graph"


def measure(
    operation: Call,
    *,
    stream: object = None,
    other_streams: Sequence[object] = (),
    clock: Literal["total", "host", "device", "graph"] = "total",
    cache: Literal["hot", "cold"] = "hot",
    setup: Call | None = None,
    poison: Call | None = None,
    verify: Call | None = None,
    batch: int = 0,
    items: int = 1,
    bytes: int = 0,
    gated: bool = True,
    capture: bool = False,
    memory: bool = True,
    counters: Mapping[str, float] | None = None,
    note: str = "",
    min_time: float = 0.025,
    _takes_turns: bool = False,
) -> Measurement:
    """Time `operation`, which is called many times in a row, and read its peak GPU memory.

    stream         made current while it runs; by default PyTorch's and CuPy's current streams
    other_streams  further streams that it uses; only a graph needs them named
    clock          the one behind `time_ns`, which gets the most samples
    cache          "cold" flushes the GPU's L2 cache before each call
    setup          runs untimed before each sample, which is then one call unless `batch` is set
    poison         runs untimed after the warm-up, to spoil the output
    verify         runs after the last sample; it fails by raising, or by returning False
    batch          calls in a sample; 0 chooses by their duration
    items, bytes   the units of work in a call, and the payload of one
    gated          False leaves out `device_ns` and `graph_ns`
    capture        True adds `graph_ns` on any clock
    memory         False leaves out `peak_bytes`
    counters, note figures and a remark of your own
    min_time       roughly how many seconds to sample for
    """
    job = _Job(
        operation=operation,
        setup=setup,
        poison=poison,
        clock=clock,
        cache=cache,
        batch=batch,
        items=items,
        bytes=bytes,
        gated=bool(gated),
        capture=bool(capture),
        min_time=min_time,
        note=str(note),
    )
    _check(job, verify)
    own = _checked_counters(counters or {})
    gpu = next(iter(sampler.gpus_in_use()), 0)
    chosen = None if stream is None else stream_of(stream, gpu)
    others = [stream_of(other, gpu) for other in other_streams]
    if (chosen or others) and not sampler.gpu_count():
        raise _no_gpu("a stream was given")
    if chosen is None and job.wants_graph and sampler.gpu_count():
        chosen = capturable_stream(gpu)

    with _working_on(chosen), ExitStack() as stack:
        gives_jax_arrays = _call_first(job)
        if not sampler.gpu_count() and (library := _library_with_gpu()):
            raise _no_gpu(f"{library} is using a GPU")
        gpus = sampler.gpus_in_use()
        streams = [chosen] if chosen else [one for gpu in gpus for one in current_streams(gpu)]
        job = replace(job, streams=list(dict.fromkeys([*streams, *others])))
        used = Memory()
        if gives_jax_arrays:  # JAX's allocator cannot reset its peak
            job = _batched_for_jax(_awaiting_jax(job))
        elif memory and gpus:
            used = _read_memory(job, gpus)
        if (
            job.wants_graph
            and job.streams
            and (library_calls := stack.enter_context(library_capture()))
        ):
            job = replace(job, begin_capture=library_calls.begin, end_capture=library_calls.end)
        fields = _sample(job, _takes_turns)
    if verify and (outcome := verify()) is not None and not outcome:
        raise AssertionError(f"verify returned {outcome!r}")
    if "peak_bytes" not in own:
        if used.peak_bytes is not None:
            own["peak_bytes"] = used.peak_bytes
        if not used.is_whole:
            fields["notes"].insert(0, "unseen memory: another library allocated more")
    if not job.streams:
        fields["notes"].append("no GPU is in use")
    return Measurement(**fields | {"counters": own | fields["counters"]})


def _check(job: _Job, verify: Call | None) -> None:
    calls = {"operation": job.operation, "setup": job.setup, "poison": job.poison, "verify": verify}
    for name, call in calls.items():
        if not callable(call) and (call is not None or name == "operation"):
            raise TypeError(
                f"{name} must be callable, not a {type(call).__name__}: write `lambda: f(x)`, "
                "not `f(x)`"
            )
    for name, choices in (("clock", CLOCKS), ("cache", ("hot", "cold"))):
        if (word := getattr(job, name)) not in choices:
            raise ValueError(f"{name} must be one of {', '.join(choices)}, not {word!r}")
    for name, least in (("batch", 0), ("items", 1), ("bytes", 0)):
        if not hasattr(number := getattr(job, name), "__index__") or not least <= number < 2**50:
            raise ValueError(f"{name} must be a whole number from {least}, not {number!r}")
    if not isinstance(job.min_time, int | float) or not 0 <= job.min_time <= 3600:
        raise ValueError(f"min_time must be from 0 to 3600 seconds, not {job.min_time!r}")
    if job.wants_graph and job.setup:
        raise ValueError(
            "a graph cannot be timed with a setup: its replays would go on using the tensors that "
            "were captured, and not those that the setup makes. Use clock='device'"
        )


def _checked_counters(counters: Mapping[str, float]) -> dict[str, float]:
    for name, value in counters.items():
        if not isinstance(name, str) or not math.isfinite(value):
            raise ValueError(f"a counter needs a name and a finite value, not {name!r}: {value!r}")
        if name in TIMERS_COUNTERS:
            raise ValueError(f"the counter {name} is the timer's own: choose another name")
    return {name: float(value) for name, value in counters.items()}


def _library_with_gpu() -> str | None:
    """Each brings a CUDA runtime of its own, which may start where ours cannot."""
    if torch_in_use():
        return "PyTorch"
    with suppress(RuntimeError):  # how CuPy says that there is no driver
        if (cupy := sys.modules.get("cupy")) and cupy.cuda.is_available():
            return "CuPy"
    return None


def _no_gpu(although: str) -> RuntimeError:
    return RuntimeError(
        f"{although}, but allocbench cannot start CUDA: {sampler.why_no_gpu()}. Update the "
        "driver, or install allocbench again with a CUDA Toolkit that the driver supports"
    )


@contextmanager
def _working_on(stream: Stream | None) -> Iterator[None]:
    """The caller's own stream made the inputs, and will read the outputs. So wait at both ends."""
    if stream is None:
        yield
        return
    sampler.synchronize(stream.gpu)
    try:
        with made_current(stream):
            yield
    finally:
        sampler.synchronize(stream.gpu)


def _call_first(job: _Job) -> bool:
    """The first call may compile, tune, or start CUDA. Returns whether it gave JAX arrays."""
    if job.setup:
        job.setup()
    result = job.operation()
    refuse_deferred_work(result)
    jax = sys.modules.get("jax")
    if jax and any(isinstance(leaf, jax.Array) for leaf in jax.tree_util.tree_leaves(result)):
        jax.block_until_ready(result)
        return True
    return False


def _awaiting_jax(job: _Job) -> _Job:
    """JAX may queue work from its own threads, so only its arrays know when they are ready."""
    operation, block = job.operation, sys.modules["jax"].block_until_ready
    if not job.streams:
        return replace(job, operation=lambda: block(operation()))
    latest = None

    def keep_result() -> None:
        nonlocal latest
        latest = operation()

    return replace(job, operation=keep_result, await_results=lambda: block(latest))


def _batched_for_jax(job: _Job) -> _Job:
    """JAX's work ends with a callback, of about 0.1 ms in each sample. A long batch spreads it."""
    if job.batch or job.setup or job.cache == "cold" or not job.streams:
        return job
    glance = _sample(replace(job, clock="total", gated=False, capture=False, min_time=0), False)
    batch = math.ceil(_JAX_SAMPLE_NS / (glance["counters"]["total_ns"] * job.items))
    return replace(job, batch=min(batch, _JAX_MOST_QUEUED))


def _read_memory(job: _Job, gpus: Sequence[int]) -> Memory:
    if job.setup:
        job.setup()
    for gpu in gpus:
        sampler.synchronize(gpu)
    return memory_of(lambda: sampler.makes_cuda_allocate(job.operation, gpus[0]), gpus)


def _sample(job: _Job, takes_turns: bool) -> dict[str, Any]:
    try:
        return sampler.sample(job, takes_turns)
    except RuntimeError as error:
        if "Workload::" not in str(error):
            raise
        raise RuntimeError(str(error).replace("Workload::", "")) from None
