"""A log's device allocations as a trace for `allocbench replay`."""

from collections.abc import Iterator, Sequence

from allocbench._support.errors import InputError
from allocbench._support.text import notice
from allocbench.profile.allocations import LiveAllocations
from allocbench.profile.log import Call, Log
from allocbench.traces.convert import HEADER, trace_row


def as_trace(logs: Sequence[Log]) -> bytes:
    """Of the process with the most events, since each has an allocator of its own."""
    best, sources = "", 0
    for log in logs:
        rows = "".join(_rows(log))
        sources += bool(rows)
        best = max(best, rows, key=lambda text: text.count("\n"))
    if not best:
        raise InputError("no trace was written: no cudaMalloc or cudaMallocAsync was recorded")
    if sources > 1:
        notice(f"{sources} processes allocated; the trace is of the one that did so most")
    return f"{HEADER}\n{best}".encode()


def _rows(log: Log) -> Iterator[str]:
    live = LiveAllocations()
    for call in log.calls():
        action = log.sites[call.site].action.removesuffix("_async")
        if action == "allocate" and call.size:
            if displaced := live.allocate(call)[1]:
                yield _row(call, "free", displaced.call.size)
            yield _row(call, action, call.size)
        elif action == "free" and (allocation := live.release(call)):
            yield _row(call, action, allocation.call.size)


def _row(call: Call, action: str, size: int) -> str:
    row = trace_row(call.thread, call.start // 1000, action, call.address, size, call.stream)
    return f"{row}\n"
