"""Memory in a private pool, as a CUDA graph's is, stays taken after PyTorch records its free."""

from bisect import bisect_left, bisect_right
from dataclasses import replace

from allocbench.traces.snapshot import RESERVING, History, MemoryEvent


def _start(entry: MemoryEvent) -> int:
    return entry.address


def _end(entry: MemoryEvent) -> int:
    return entry.address + entry.size


class _Ranges:
    """Disjoint ranges of addresses, in order."""

    def __init__(self, entries: list[MemoryEvent] | None = None) -> None:
        self.entries = sorted(entries or [], key=_start)

    def overlapping(self, entry: MemoryEvent) -> slice:
        return slice(
            bisect_right(self.entries, entry.address, key=_end),
            bisect_left(self.entries, _end(entry), key=_start),
        )

    def overlap(self, entry: MemoryEvent) -> bool:
        where = self.overlapping(entry)
        return bool(where.start < where.stop)

    def add(self, entry: MemoryEvent) -> list[MemoryEvent]:
        """Returns the parts of `entry` that were not here yet."""
        where = self.overlapping(entry)
        present = self.entries[where]
        starts = [entry.address, *map(_end, present)]
        ends = [*map(_start, present), _end(entry)]
        parts = [
            entry._replace(address=start, size=end - start)
            for start, end in zip(starts, ends, strict=True)
            if start < end
        ]
        self.entries[where] = sorted(present + parts, key=_start)
        return parts

    def remove(self, entry: MemoryEvent) -> list[MemoryEvent]:
        where = self.overlapping(entry)
        removed = self.entries[where]
        del self.entries[where]
        return removed


def keep_private_pools(history: History) -> tuple[History, int]:
    """A recording in which each private address is live from its first use until its segment goes.

    Also returns the most bytes that were kept so. A segment that is older than the recording is
    kept whole, since nothing says which of it a graph uses.
    """
    segments = _Ranges(history.private_segments)
    if not segments.entries and not any(entry.private for entry in history.entries):
        return history, 0
    # Entries name their pool only in newer versions. Otherwise the segments at the end tell, back
    # to the moment at which each was reserved.
    reserved_later = _Ranges()
    marked = []
    for entry in reversed(history.entries):
        inside = segments.overlap(entry) and not reserved_later.overlap(entry)
        marked.append(entry._replace(private=True) if inside else entry)
        if RESERVING.get(entry.action) == 1 and segments.overlap(entry):
            reserved_later.add(entry)
    older = [segment for segment in segments.entries if not reserved_later.overlap(segment)]

    kept = _Ranges(older)
    size = peak = sum(segment.size for segment in older)
    entries = []
    for entry in reversed(marked):
        if RESERVING.get(entry.action) == -1:
            gone = kept.remove(entry)
            size -= sum(part.size for part in gone)
            for action in ("free_requested", "free_completed"):
                entries += [part._replace(action=action, time_us=entry.time_us) for part in gone]
        if entry.action == "alloc" and entry.private:
            parts = kept.add(entry)
            size += sum(part.size for part in parts)
            peak = max(peak, size)
            entries += parts
        elif entry.action in RESERVING or not entry.private:
            entries.append(entry)
    live = [block for block in history.live_at_end if not kept.overlap(block)] + older
    return replace(history, entries=entries, live_at_end=live), peak
