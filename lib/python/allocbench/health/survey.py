"""Many readings: which are alike, what is wrong with each, and who is missing."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median_high

from allocbench._support.text import count, shorten
from allocbench._support.units import byte_size
from allocbench.health.hosts import absent
from allocbench.health.item import Item, Status, unknown, worst
from allocbench.health.outliers import Outliers, find_outliers
from allocbench.health.reading import Reading
from allocbench.health.verdict import is_unrated, items_of, judge, slow_part_cause
from allocbench.results.link import Link

_SETTINGS = {
    "driver": "gpu_driver_release",
    "CUDA driver": "cuda_driver",
    "link": "pcie_link",
    "narrowest port": "pcie_upstream_link_max",
    "ECC": "gpu_ecc",
    "GPUs on the host": "gpu_count",
    "allocbench": "allocbench_version",
}


@dataclass(frozen=True, slots=True)
class Member:
    reading: Reading
    slow_rows: list[str]  # those that make it an outlier
    remarks: list[Item]  # its findings, and what could not be told
    unrecorded: list[str]  # what only `check` reads, if this is another kind of run

    @property
    def status(self) -> Status:
        return worst(item.status for item in self.remarks)


@dataclass(frozen=True)
class PeerGroup:
    title: str
    members: list[Member]
    outliers: Outliers
    settings: dict[str, dict[str, list[Reading]]]  # who has each value, the commonest first

    @property
    def unrecorded(self) -> Counter[str]:
        return Counter(name for member in self.members for name in member.unrecorded)


@dataclass(frozen=True)
class Survey:
    groups: list[PeerGroup]
    unreadable: dict[str, str]  # why, by path
    missing_hosts: list[str]
    short_hosts: dict[str, int]  # how many GPUs each lacks

    @property
    def members(self) -> list[Member]:
        return [member for group in self.groups for member in group.members]

    def having(self, status: Status) -> list[Member]:
        return [member for member in self.members if member.status is status]

    @property
    def status(self) -> Status:
        if not self.groups:
            return Status.UNKNOWN
        if self.missing_hosts or self.short_hosts:
            return Status.FINDING
        files = Status.UNKNOWN if self.unreadable else Status.HEALTHY
        return worst([files, *(member.status for member in self.members)])

    @property
    def headline(self) -> str:
        parts = [
            f"{count(number, noun)} {fate}"
            for number, noun, fate in (
                (_gpus(self.having(Status.FINDING)), "GPU", "with a finding"),
                (_gpus(self.having(Status.UNKNOWN)), "GPU", "not fully judged"),
                (len(self.missing_hosts), "host", "missing"),
                (len(self.short_hosts), "host", "short of GPUs"),
                (len(self.unreadable), "file", "unreadable"),
            )
            if number
        ]
        return f"{extent(self.members)}: {', '.join(parts) or 'no outlier and no finding'}."


def _gpus(members: Sequence[Member]) -> int:
    return len({(member.reading.host, member.reading.gpu) for member in members})


def extent(members: Sequence[Member]) -> str:
    gpus, hosts = _gpus(members), len({member.reading.host for member in members})
    files = f", in {count(len(members), 'file')}" if len(members) != gpus else ""
    return f"{count(gpus, 'GPU')} on {count(hosts, 'host')}{files}"


def survey(
    readings: Sequence[Reading],
    unreadable: dict[str, str],
    expected: Sequence[str],
    gpus_per_host: int | None,
    wanted: Link | None,
) -> Survey:
    alike: dict[tuple[str, float | None], list[Reading]] = {}
    gpus: dict[str, set[str]] = {}
    due: dict[str, int] = {}
    for reading in readings:
        # The link is no part of this: a GPU whose link has degraded must stay among its like.
        kind = reading.context["gpu_name"], reading.number("cpu_last_cache_bytes")
        alike.setdefault(kind, []).append(reading)
        gpus.setdefault(reading.host, set()).add(reading.gpu)
        # A check is of every GPU that it sees, so one with no file was lost on the way.
        seen = int(reading.number("gpu_count") or 0) if reading.is_check else 0
        due[reading.host] = max(due.get(reading.host, gpus_per_host or 1), seen)
    groups = [_group(*kind, own, wanted) for kind, own in alike.items()]
    if not gpus_per_host:
        for group in groups:
            _doubt_fewer_gpus(group.members)
    groups.sort(key=lambda group: -len(group.members))
    short = {host: due[host] - len(own) for host, own in gpus.items() if len(own) < due[host]}
    return Survey(groups, unreadable, absent(expected, gpus), short)


def _doubt_fewer_gpus(members: Sequence[Member]) -> None:
    """A GPU that has fallen off the bus shows only in that its host has fewer than the others."""
    checks = [member for member in members if member.reading.is_check]
    seen = {one.reading.host: one.reading.number("gpu_count") or 0 for one in checks}
    usual = median_high(seen.values() or [0])
    why = f"others of its kind have {usual:.0f}, so one may have failed; --gpus says what to expect"
    for member in checks:
        if 0 < (own := seen[member.reading.host]) < usual:
            member.remarks.append(unknown("GPUs on the host", why, f"{own:.0f}"))


def _group(
    model: str, cache: float | None, readings: list[Reading], wanted: Link | None
) -> PeerGroup:
    outliers = find_outliers(readings)
    measured = {figure.measure.title for one in readings for figure in one.figures.values()}
    alone = len({(one.host, one.gpu) for one in readings}) == 1
    members = [_member(reading, outliers, measured, wanted, alone) for reading in readings]
    settings = {}
    for name, key in _SETTINGS.items():
        values: dict[str, list[Reading]] = {}
        for reading in readings:
            if key in reading.context:
                values.setdefault(shorten(reading.context[key], 60), []).append(reading)
        if len(values) > 1 or (values and name in ("driver", "link")):
            settings[name] = dict(sorted(values.items(), key=lambda entry: -len(entry[1])))
    cpus = f", with CPUs of {byte_size(cache)} cache" if cache else ""
    return PeerGroup(shorten(model, 100) + cpus, members, outliers, settings)


def _member(
    reading: Reading, found: Outliers, measured: set[str], wanted: Link | None, alone: bool
) -> Member:
    """`measured` names what any reading of the group has rows for. `alone`: all are of one GPU."""
    slow_rows = found.slow_rows.get(reading, [])
    remarks = []
    for row in slow_rows:
        figure, usual = reading.figures[row], found.usual[row]
        text = f"{figure} ({1 - usual.time / figure.time:.0%} slower)"
        cause = slow_part_cause(reading, figure.measure.part, wanted)
        remarks.append(Item(row, Status.FINDING, text, f"about {usual}, as in its group", cause))
    shown = {reading.figures[row].measure.title for row in slow_rows}
    shared = () if alone else reading.figures.keys() & found.usual.keys()
    compared = {reading.figures[row].measure.title for row in shared}
    unrecorded = []
    for item in items_of(judge(reading, wanted)):
        if item.status is Status.FINDING and item.name not in shown:
            remarks.append(item)
        elif item.status is Status.UNKNOWN and not (is_unrated(item) and item.name in compared):
            if reading.is_check or item.name in measured or item.name == "data":
                remarks.append(item)
            else:
                unrecorded.append(item.name)
    return Member(reading, slow_rows, remarks, unrecorded)
