"""Goes through one process's calls, and works out what each would save if done as advised."""

from collections import defaultdict
from dataclasses import dataclass, field

from allocbench.profile.allocations import LiveAllocations
from allocbench.profile.log import (
    CAPTURING,
    FAULTED,
    MAIN_THREAD,
    OTHERS_BUSY,
    OTHERS_BUSY_AFTER,
    PROBED,
    READ_DISK,
    RELEASES,
    STREAM_BUSY,
    STRIDED,
    Call,
    Log,
    Use,
)
from allocbench.profile.prices import MIB, Prices
from allocbench.profile.region import Region
from allocbench.profile.tally import Lead, RoundTrips, Stall, Tally

_SMALL = 64 << 10
_STAGED_FROM = MIB
_WAITS_FROM = 4 * MIB  # the driver takes a smaller upload into its own buffers, without waiting
_HUGE_PAGES_FROM = 32 * MIB
_ELEMENT = 16
_SHORTEST_RUN = 16
_RUN_GAP = 200_000  # ns between two copies of one run
_NO_LAUNCH_FITS = 3_000  # ns
_SMALL_COPY_LANDS = 15_000  # ns
_LARGE_COPY_LANDS = 200_000
_PYTORCH_CALL = 15_000  # ns, the most that its own layers take around a small copy
SLOWEST_HOST_COPY = 1  # ns a byte, into pages that are touched for the first time
_BUSY = STREAM_BUSY | OTHERS_BUSY | OTHERS_BUSY_AFTER
_UNKNOWN = 1 << 16  # beside the log's flags

# By the action that takes the memory: the kind of finding, and the row of taking and releasing it.
_MEMORY = {
    "allocate": ("allocation", "alloc/reuse/cuda_malloc"),
    "pin": ("pinning", "alloc/first_touch/pinned"),
    "register": ("registration", "copy/pageable_to_device/register_each"),
}
_COPY_CASES = {
    "upload_pageable": "pageable_to_device",
    "upload_pinned": "pinned_to_device",
    "download_pageable": "device_to_pageable",
    "download_pinned": "device_to_pinned",
}


@dataclass
class _Run:
    """Small copies from one site, one soon after another, each of another part of the GPU."""

    first: Call
    exposed: bool  # the GPU had nothing else to do on their stream
    overlapped: bool = False
    end: int = 0
    size: int = 0
    cost: float = 0
    waited: float = 0
    between: float = 0
    addresses: set[int] = field(default_factory=set)


@dataclass
class _Thread:
    end: int = 0  # of its last call
    lead: Lead = field(default_factory=Lead)
    runs: dict[int, _Run] = field(default_factory=dict)  # by site
    stall: Stall = field(default_factory=Stall)
    last_call: Call | None = None
    just_copied: _Run | None = None
    site_ends: dict[int, int] = field(default_factory=dict)
    samples: dict[tuple[int, bool], int] = field(default_factory=dict)


class Savings:
    def __init__(self, log: Log, prices: Prices, region: Region | None) -> None:
        self.log = log
        self.dropped = {} if region else log.dropped  # nothing says when they were made
        self.tallies: defaultdict[tuple[str, int], Tally] = defaultdict(Tally)  # by kind and site
        self.uses: defaultdict[int, Use] = defaultdict(Use)  # by site
        self.span = (0, 0)
        self.round_trips = RoundTrips()
        self._prices = prices
        self._threads: defaultdict[int, _Thread] = defaultdict(_Thread)
        self._main_thread: int | None = None
        self._live = {action: LiveAllocations() for action in _MEMORY}
        self._last_release: dict[str, int] = {}
        self._in_pytorch = {number for number, site in log.sites.items() if site.in_pytorch}
        self._idle_costs: dict[tuple[int, int], tuple[int, int, int]] = {}
        for call in log.calls():
            if not region or call.start in region:
                self._take(call)
        for thread in self._threads.values():
            thread.lead.pass_unseen(float("inf"))
            thread.lead.settle()
            for run in thread.runs.values():
                self._close(run)

    def leads(self, thread: int) -> bool:
        """Whether the program can be taken to wait for this thread."""
        return thread == self._main_thread or len(self._threads) == 1

    def _take(self, call: Call) -> None:
        self.uses[call.site].add(1, call.size, call.duration)
        end = call.start + call.duration
        self.span = (self.span[0] or call.start, end)
        if call.flags & MAIN_THREAD:
            self._main_thread = call.thread
        thread = self._threads[call.thread]
        gap, thread.end = call.start - thread.end, end
        thread.lead.pass_unseen(gap)
        run, thread.just_copied = thread.just_copied, None
        last, thread.last_call = thread.last_call, call
        action = self.log.sites[call.site].action
        if action == "wait":
            copy = last if last and self._is_one_call(last, call, gap) else None
            self._wait(call, thread, copy, run)
        elif not action.endswith("_async"):
            state = self._gpu_state(call, thread)
            thread.stall.see(call.start, end, not state & (STREAM_BUSY | OTHERS_BUSY))
            if action in _MEMORY:
                self._allocate(call, action, thread, state)
            elif action in RELEASES:
                self._release(call, RELEASES[action], thread, state)
            elif not call.flags & (CAPTURING | STRIDED):
                self._copy(call, action, thread, state, gap)

    def _is_one_call(self, first: Call, second: Call, gap: int) -> bool:
        """Whether the program's code made both with one call, as PyTorch waits after each copy."""
        one, other = self.log.sites[first.site], self.log.sites[second.site]
        if one.ends and other.ends:
            return one.ends == other.ends and one.python == other.python
        return gap < _NO_LAUNCH_FITS

    def _wait(self, call: Call, thread: _Thread, copy: Call | None, run: _Run | None) -> None:
        """`copy` is the call that it came with, and `run` is the run of that."""
        if run and copy:
            run.cost += min(call.duration, _SMALL_COPY_LANDS)
            run.exposed = True
        # A shorter wait may be for the thread's own last copy, and says nothing of the rest.
        if call.duration > _LARGE_COPY_LANDS:
            thread.lead.settle(call.duration)
        end = call.start + call.duration
        kind = copy and copy.site in self._in_pytorch and self._stall_kind(copy)
        if not (copy and kind):
            thread.stall.see(call.start, end, is_idle=call.duration < _SMALL_COPY_LANDS)
            return
        tally = self.tallies[kind, copy.site]
        tally.calls += 1
        tally.repeats += 1
        tally.size += copy.size
        tally.cost += call.duration
        tally.note(call.thread, copy.start, end)
        thread.stall.begin(tally, call.duration, end)

    def _stall_kind(self, copy: Call) -> str | None:
        action = self.log.sites[copy.site].action
        if action == "download_pinned" and copy.size <= _ELEMENT:
            return "value_reads"
        return "blocking_uploads" if action == "upload_pinned" else None

    def _copy(self, call: Call, action: str, thread: _Thread, state: int, gap: int) -> None:
        if call.size <= _SMALL:
            self._small_copy(call, action, thread, state, gap)
        elif call.size >= _STAGED_FROM and action.endswith("pageable"):
            self._large_copy(call, action, thread, state, gap)
        else:
            thread.lead.pass_unseen(call.duration)

    def _gpu_state(self, call: Call, thread: _Thread) -> int:
        """A call that was not sampled is taken to be like the last such one that was."""
        follows = call.start - thread.site_ends.get(call.site, 0) < _RUN_GAP
        thread.site_ends[call.site] = thread.end
        if call.flags & PROBED:
            thread.samples[call.site, follows] = call.flags & _BUSY
            return call.flags & _BUSY
        if call.flags & CAPTURING:
            return _BUSY | _UNKNOWN
        other = thread.samples.get((call.site, not follows), _BUSY | _UNKNOWN)
        return thread.samples.get((call.site, follows), other)

    def _own_cost(self, call: Call, size: int, busy: int, stock: float | None) -> float:
        """A call's time without its wait for earlier work."""
        key = (call.site, size.bit_length())
        seen, time, sizes = self._idle_costs.get(key, (-1, 0, 0))
        usual = time * size / sizes if seen >= 3 and sizes else stock
        seen_idle = call.flags & PROBED and not busy
        # Even a GPU that was seen idle may have had work on a stream that could not be asked.
        if usual and call.duration > usual * (1.25 if busy else 10 if seen_idle else 3):
            return usual
        if seen_idle:  # a site's first call also pays for what the driver sets up
            later = (seen + 1, time + call.duration, sizes + size)
            self._idle_costs[key] = later if seen >= 0 else (0, 0, 0)
        return call.duration

    def _credit(self, tally: Tally, call: Call, gain: float, state: int, lead: Lead) -> None:
        """`state` is the GPU's during the call's own work."""
        tally.note(call.thread, call.start, call.start + call.duration)
        if not state & (STREAM_BUSY | OTHERS_BUSY):
            lead.settle()
            tally.save(gain)
            return
        lead.add(tally, gain)
        if state & _UNKNOWN or not state & OTHERS_BUSY_AFTER:
            lead.pass_unseen(call.duration)
        if state & _UNKNOWN or not state & (STREAM_BUSY | OTHERS_BUSY_AFTER):
            lead.settle()

    def _memory_tally(self, action: str, site: int) -> Tally:
        # PyTorch allocates wherever its cache runs dry. The line to change is what emptied it.
        if action == "allocate" and site in self._in_pytorch:
            site = self._last_release.get(action, site)
        return self.tallies[_MEMORY[action][0], site]

    def _allocate(self, call: Call, action: str, thread: _Thread, state: int) -> None:
        allocation, _ = self._live[action].allocate(call)
        tally = self._memory_tally(action, call.site)
        tally.calls += 1
        tally.size += call.size
        if allocation.reused:
            tally.repeats += 1
            gain = tally.gain(
                call.duration * allocation.reused, self._memory_cure(action, call.size)
            )
            self._credit(tally, call, gain, state, thread.lead)

    def _memory_cure(self, action: str, size: int) -> float | None:
        kind, time = _MEMORY[action][0], self._prices.time
        if action == "allocate":
            return time(kind, "alloc/reuse/pool", size)
        if action == "pin":
            return time(kind, "alloc/first_touch/pinned_pool", size)
        staged = time(kind, "copy/pageable_to_device/auto", size)
        pinned = time(kind, "copy/pinned_to_device/memcpy", size)
        return max(0, staged - pinned) if staged and pinned else None

    def _release(self, call: Call, action: str, thread: _Thread, state: int) -> None:
        self._last_release[action] = call.site
        allocation = self._live[action].release(call)
        if not allocation or not allocation.reused:
            thread.lead.settle(call.duration if state else 0)
            return
        kind, row = _MEMORY[action]
        pair = self._prices.time(kind, row, allocation.call.size)
        stock = pair and max(pair - allocation.call.duration, pair / 2)
        cost = self._own_cost(call, allocation.call.size, state, stock)
        tally = self._memory_tally(action, allocation.call.site)
        tally.waited += call.duration - cost
        if not state & OTHERS_BUSY_AFTER:  # it waited for the whole GPU, and then did its own work
            thread.lead.settle(call.duration - cost)
            state = 0
        gain = tally.gain(cost * allocation.reused, 0 if pair else None)
        self._credit(tally, call, gain, state, thread.lead)

    def _large_copy(self, call: Call, action: str, thread: _Thread, state: int, gap: int) -> None:
        kind = action.removesuffix("_pageable")
        case, route, priced_at = _COPY_CASES[action], "auto", call.size
        if kind == "download" and call.flags & FAULTED:
            # Smaller rows get recycled pages, as this call did not.
            case, priced_at = "device_to_fresh", max(call.size, _HUGE_PAGES_FROM)
            route = "download" if call.size >= _HUGE_PAGES_FROM else "auto"
        times = (
            self._prices.time(kind, f"copy/{case}/{way}", priced_at) for way in ("memcpy", route)
        )
        stock, cure = (time and time * call.size / priced_at for time in times)
        tally = self.tallies[kind, call.site]
        tally.calls += 1
        tally.size += call.size
        self.round_trips.see(kind, tally, call.size)
        tally.before += min(max(gap, 0), call.size * SLOWEST_HOST_COPY)
        if kind == "upload" and call.flags & FAULTED:
            tally.from_file += call.size
        if call.flags & READ_DISK:  # no route makes the disk faster, and it may have set the pace
            cost = min(call.duration, stock or call.duration)
            state |= OTHERS_BUSY | _UNKNOWN
        else:
            cost = self._own_cost(call, call.size, state & STREAM_BUSY, stock)
        waited = call.duration - cost
        tally.waited += waited
        if state & STREAM_BUSY and (
            kind == "download" or call.size >= _WAITS_FROM or waited > cost
        ):
            thread.lead.settle(waited)
            state &= ~STREAM_BUSY
        self._credit(tally, call, tally.gain(cost, cure), state, thread.lead)

    def _small_copy(self, call: Call, action: str, thread: _Thread, state: int, gap: int) -> None:
        # Only a download into pageable memory is sure to have emptied its stream by the next.
        blocks = action == "download_pageable"
        run = thread.runs.get(call.site)
        if (
            not run
            or call.start - run.end > _RUN_GAP
            or call.address in run.addresses  # polling one value is not reading many
            or (blocks and state & STREAM_BUSY)  # nor is reading each kernel's result
        ):
            if run:
                self._close(run)
            run = thread.runs[call.site] = _Run(call, blocks or not state & STREAM_BUSY)
        row = f"copy/{_COPY_CASES[action]}/memcpy"
        stock = self._prices.time(_run_kind(action, call.size), row, call.size)
        cost = self._own_cost(call, call.size, state & STREAM_BUSY, stock)
        if call.duration > cost or not state:
            thread.lead.settle(call.duration - cost)
        else:
            thread.lead.pass_unseen(call.duration)
        if run.addresses and call.site in self._in_pytorch:
            run.between += min(gap, _PYTORCH_CALL)
        run.overlapped |= bool(state & OTHERS_BUSY_AFTER)
        run.end, run.size = thread.end, run.size + call.size
        run.cost, run.waited = run.cost + cost, run.waited + call.duration - cost
        run.addresses.add(call.address)
        thread.just_copied = run

    def _close(self, run: _Run) -> None:
        if (pieces := len(run.addresses)) < _SHORTEST_RUN:
            return
        action = self.log.sites[run.first.site].action
        kind = _run_kind(action, run.first.size)
        span = max(run.addresses) - min(run.addresses) + run.first.size
        if kind == "element_reads" and span <= pieces * _SMALL:
            cure = self._prices.time(kind, "copy/device_to_pageable/memcpy", span)
        else:  # no row has a batch of downloads, which is packed in the same way
            source = "pinned" if action == "upload_pinned" else "pageable"
            cure = self._prices.time(kind, f"batch/{source}_to_device/packed", run.size, pieces)
        tally = self.tallies[kind, run.first.site]
        tally.calls += pieces
        tally.size += run.size
        tally.waited += run.waited
        tally.note(run.first.thread, run.first.start, run.end)
        tally.between += run.between
        gain = tally.gain(run.cost, cure)
        if run.exposed and not run.overlapped:
            tally.save(gain)
        else:
            tally.high += gain


def _run_kind(action: str, size: int) -> str:
    if action.startswith("upload"):
        return "small_uploads"
    return "element_reads" if size <= _ELEMENT else "small_downloads"
