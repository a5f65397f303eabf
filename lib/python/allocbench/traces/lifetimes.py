"""Works out from a recording when each block was live, and what PyTorch reserved meanwhile."""

from dataclasses import dataclass, field
from itertools import accumulate

from allocbench._support.errors import InputError
from allocbench.traces.snapshot import RESERVING, History, MemoryEvent


@dataclass
class Lifetimes:
    """Events have the actions of RMM's log, and every free matches an allocation."""

    # Earlier blocks are those that were allocated before the recording began.
    freed_earlier_blocks: list[MemoryEvent] = field(default_factory=list)
    lasting_earlier_blocks: list[MemoryEvent] = field(default_factory=list)
    events: list[MemoryEvent] = field(default_factory=list)
    stray_frees: int = 0


def find_lifetimes(history: History, *, earlier_blocks: bool) -> Lifetimes:
    """Pair allocations with frees. Without `earlier_blocks`, the frees of those are left out."""
    result = Lifetimes()
    live: dict[int, MemoryEvent] = {}
    seen: set[int] = set()
    ends = _ends_of_life(history)
    for index, entry in enumerate(history.entries):
        if entry.action == "oom":
            result.events.append(entry._replace(action="allocate failure"))
        elif entry.action == "alloc":
            if entry.address in live:
                raise InputError(
                    f"the block at {entry.address:#x} is allocated twice with no free between; "
                    "record again without skipping both kinds of free"
                )
            live[entry.address] = entry
            seen.add(entry.address)
            result.events.append(entry._replace(action="allocate"))
        elif index in ends:
            if entry.address not in seen:
                seen.add(entry.address)
                result.freed_earlier_blocks.append(entry)
                if earlier_blocks:
                    result.events.append(entry._replace(action="free"))
            elif block := live.pop(entry.address, None):
                result.events.append(entry._replace(action="free", size=block.size))
            else:
                result.stray_frees += 1
    lasting = {block.address: block for block in history.live_at_end if block.address not in seen}
    result.lasting_earlier_blocks = list(lasting.values())
    if earlier_blocks:
        start = history.entries[0].time_us if history.entries else 0
        result.events[:0] = [
            block._replace(action="allocate", time_us=start)
            for block in result.lasting_earlier_blocks + result.freed_earlier_blocks
        ]
    return result


def _ends_of_life(history: History) -> set[int]:
    """The entries at which a block dies: its completed free, or else the request for one."""
    ends: set[int] = set()
    requests: dict[int, int] = {}
    completes = False
    for index, entry in enumerate(history.entries):
        if entry.action == "free_requested":
            requests.setdefault(entry.address, index)
        elif entry.action == "free_completed":
            completes = True
            requests.pop(entry.address, None)
            ends.add(index)
        elif entry.action == "alloc" and entry.address in requests:
            ends.add(requests.pop(entry.address))
    # Where completions are recorded, a request without one is still pending at the end.
    pending = {block.address for block in history.live_at_end}
    if completes and history.reserved_at_end is None:
        pending = set(requests)
    return ends | {index for address, index in requests.items() if address not in pending}


def peak_live(events: list[MemoryEvent]) -> int:
    sign = {"allocate": 1, "free": -1, "allocate failure": 0}
    return max(accumulate((sign[event.action] * event.size for event in events), initial=0))


def peak_reserved(history: History) -> int | None:
    """PyTorch's own peak, worked back from the final state; None if the snapshot cannot show it."""
    changes = (RESERVING.get(entry.action, 0) * entry.size for entry in history.entries)
    levels = list(accumulate(changes, initial=0))
    if history.reserved_at_end is None:
        return None
    at_start = history.reserved_at_end - levels[-1]
    return at_start + max(levels) if at_start + min(levels) >= 0 else None
