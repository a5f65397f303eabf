"""The structure of a PyTorch memory snapshot: checks it, and extracts one device's recording."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from allocbench._support.errors import InputError

MAX_DEVICES = 1024
MAX_ENTRIES = 15_000_000
RESERVING = {"segment_alloc": 1, "segment_map": 1, "segment_free": -1, "segment_unmap": -1}
_ADDRESSED = {"alloc", "free_requested", "free_completed", *RESERVING}
_NO_HISTORY = (
    "the snapshot holds no allocation history. Call torch.cuda.memory._record_memory_history() "
    "before the code of interest, and torch.cuda.memory._dump_snapshot('snapshot.pickle') after it"
)


class MemoryEvent(NamedTuple):
    action: str
    address: int
    size: int
    stream: int
    time_us: int = 0
    private: bool = False  # in a pool other than the default one


@dataclass(frozen=True)
class History:
    device: int
    other_devices: list[int]
    entries: list[MemoryEvent]
    live_at_end: list[MemoryEvent]
    reserved_at_end: int | None  # None if the snapshot has no `segments`
    private_segments: list[MemoryEvent]


def read_history(snapshot: object, device: int | None) -> History:
    """The recording of `device`, or else of the device with the longest history."""
    if isinstance(snapshot, list) and snapshot and isinstance(snapshot[0], dict):
        snapshot = {"segments": snapshot} if "blocks" in snapshot[0] else None  # memory_snapshot()
    if not isinstance(snapshot, dict) or not {"segments", "device_traces"} & snapshot.keys():
        raise InputError("a pickle, but not a PyTorch memory snapshot: it has no device_traces")
    traces = _list(snapshot.get("device_traces", []), "device_traces", MAX_DEVICES)
    lengths = {
        index: len(trace)
        for index, trace in enumerate(traces)
        if any(_action(entry) == "alloc" for entry in _list(trace, f"device_traces[{index}]"))
    }
    if not lengths:
        raise InputError(_NO_HISTORY)
    if device is None:
        device = max(lengths, key=lengths.__getitem__)
    if device not in lengths:
        recorded = ", ".join(map(str, lengths))
        raise InputError(f"no history for device {device}; devices with a history: {recorded}")
    others = [index for index in lengths if index != device]
    return History(device, others, _entries(traces[device]), *_end_state(snapshot, device))


def _entries(trace: list[Any]) -> list[MemoryEvent]:
    entries = []
    for index, raw in enumerate(trace):
        action = _action(raw)
        if action not in _ADDRESSED and action != "oom":
            continue
        where = f"history entry {index} ({action})"
        entries.append(
            MemoryEvent(
                action,
                0 if action == "oom" else _number(raw, "addr", where),
                _number(raw, "size", where),
                _number(raw, "stream", where),
                _number(raw, "time_us", where, default=0),
                _is_private(raw, "pool_id", where),
            )
        )
    return entries


def _end_state(
    snapshot: dict[str, Any], device: int
) -> tuple[list[MemoryEvent], int | None, list[MemoryEvent]]:
    live: list[MemoryEvent] = []
    private: list[MemoryEvent] = []
    reserved = blocks = 0
    for index, segment in enumerate(_list(snapshot.get("segments", []), "segments")):
        where = f"segment {index}"
        if _number(segment, "device", where, default=device) != device:
            continue
        total = _number(segment, "total_size", where)
        reserved += total
        address = _number(segment, "address", where)
        stream = _number(segment, "stream", where, default=0)
        if _is_private(segment, "segment_pool_id", where):
            private.append(MemoryEvent("alloc", address, total, stream))
        for block in _list(segment.get("blocks", []), f"the blocks of {where}"):
            if (blocks := blocks + 1) > MAX_ENTRIES:
                raise InputError(f"more blocks than the limit of {MAX_ENTRIES:,}")
            size = _number(block, "size", f"a block of {where}")
            address = _number(block, "address", where, default=address)
            if block.get("state", "inactive") != "inactive":
                requested = _number(block, "requested_size", where, default=size)
                live.append(MemoryEvent("alloc", address, requested, stream))
            address += size
    return live, reserved if snapshot.get("segments") else None, private


def _is_private(record: dict[str, Any], key: str, where: str) -> bool:
    """The default pool is (0, 0)."""
    return any(_list(record.get(key) or (), f"the {key} of {where}", 2))


def _list(value: object, what: str, limit: int = MAX_ENTRIES) -> list[Any]:
    if not isinstance(value, list | tuple):
        raise InputError(f"{what} is not a list")
    if len(value) > limit:
        raise InputError(f"{what} has {len(value):,} entries; the limit is {limit:,}")
    return list(value)


def _action(entry: object) -> str:
    if not isinstance(entry, dict) or not isinstance(action := entry.get("action"), str):
        raise InputError("device_traces holds an entry with no action")
    return action


def _number(record: object, key: str, where: str, default: int | None = None) -> int:
    value = record.get(key, default) if isinstance(record, dict) else None
    if type(value) is not int or not 0 <= value < 1 << 64:
        raise InputError(f"{where} has no valid '{key}': expected an unsigned 64-bit integer")
    return value
