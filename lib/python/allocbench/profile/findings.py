"""Joins the processes' tallies into a short list, the largest saving first."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from allocbench.profile.advice import ADVICE, OFFLOAD, Cure, Dialect, Unseen, in_words
from allocbench.profile.lines import Line
from allocbench.profile.log import ACTIONS
from allocbench.profile.origins import Mover, Origin, origins_of
from allocbench.profile.places import Place, place_of
from allocbench.profile.prices import MIB, Prices
from allocbench.profile.recording import Recording
from allocbench.profile.region import Region
from allocbench.profile.rewrites import Rewrites
from allocbench.profile.savings import SLOWEST_HOST_COPY, Savings
from allocbench.profile.tally import Tally

WORTH_FIXING = 0.01  # of the run
_LEAST_SAVING = 1e6  # ns
_LEAST_REPEATS = 4
_PLACES_OF_A_KIND = 4
_RING_BYTES = 32 * MIB
_LEAST_TRIPS = 2
_COPY_KINDS = ("upload", "download", "small_uploads", "small_downloads")
_PINNED_ROWS = {
    "upload": "copy/pinned_to_device/memcpy",
    "download": "copy/device_to_pinned/memcpy",
}


@dataclass(frozen=True)
class ProfileFinding:
    """Times are in ns. The saving is predicted to lie between `low` and `high`."""

    kind: str
    advice: str  # the key in ADVICE
    places: list[Place]  # the costliest first
    cures: list[Cure]  # the saving is that of the first
    calls: int
    size: int
    cost: float
    cure_cost: float | None
    waited: float
    low: float
    high: float
    doubts: list[str]  # why that is a range

    @property
    def cure(self) -> Cure:
        return self.cures[0]


class _Part(NamedTuple):
    process: Savings
    kind: str
    site: int
    tally: Tally
    place: Place
    origin: Origin | None  # in a PyTorch program

    @property
    def mover(self) -> Mover:
        return self.origin.mover if self.origin else Mover.OTHER

    @property
    def offloads(self) -> bool:
        """One tensor each way is more likely an input and its result, unless it is a module's."""
        seen = self.process.round_trips
        is_model = seen.tensors > seen.trips or self.mover is Mover.MODULE
        comes_back = seen.trips >= _LEAST_TRIPS and 2 * self.tally.offloaded > self.tally.size
        return bool(self.origin) and is_model and comes_back


class Profile:
    def __init__(self, recording: Recording, prices: Prices) -> None:
        self.recording = recording
        self._prices = prices
        self._processes = [Savings(log, prices, recording.region) for log in recording.logs]
        self.calls: Counter[str] = Counter(dict.fromkeys(ACTIONS, 0))  # with those dropped
        self.sizes: Counter[str] = Counter()
        self.dropped = sum(one.calls for log in recording.logs for one in log.dropped.values())
        self.lines = self._count()
        tallies = [tally for process in self._processes for tally in process.tallies.values()]
        self.waited = float(sum(tally.waited for tally in tallies))
        self.hidden = float(sum(tally.hidden for tally in tallies))
        groups = self._parts()
        parts = [part for places in groups.values() for own in places.values() for part in own]
        self._offloading = {part.place for part in parts if part.offloads}
        calls = ((part.kind, part.origin) for part in parts if part.origin)
        self._rewrites = Rewrites(recording.sources, calls)
        self.findings = [
            finding
            for (kind, dialect), places in groups.items()
            for finding in self._of_kind(kind, dialect, list(places.values()))
        ]
        self.findings.sort(key=lambda finding: -(finding.low + finding.high))

    def _count(self) -> list[Line]:
        """Fills the totals. The lines that took longest come first."""
        lines: dict[Place, Line] = {}
        for process in self._processes:
            for number, use in (*process.uses.items(), *process.dropped.items()):
                site = process.log.sites[number]
                self.calls[site.action] += use.calls
                self.sizes[site.action] += use.size
                place = place_of(site, self.recording.symbols)
                lines.setdefault(place, Line(place)).add(site.action, use)
        return sorted(lines.values(), key=lambda line: -line.time)

    def _parts(self) -> dict[tuple[str, Dialect], dict[object, list[_Part]]]:
        """By kind, and then by what would be cured as one."""
        origins = origins_of(site for log in self.recording.logs for site in log.sites.values())
        groups: dict[tuple[str, Dialect], dict[object, list[_Part]]] = {}
        for process in self._processes:
            for (kind, number), tally in process.tallies.items():
                site = process.log.sites[number]
                place = place_of(site, self.recording.symbols)
                part = _Part(process, kind, number, tally, place, origins.get(site))
                key = None if ADVICE[kind].together else (place, part.mover)
                groups.setdefault((kind, Dialect.of(site)), {}).setdefault(key, []).append(part)
        return groups

    def _of_kind(
        self, kind: str, dialect: Dialect, places: list[list[_Part]]
    ) -> list[ProfileFinding]:
        """The places that matter alone, and then the rest as one."""
        least = max(_LEAST_SAVING, WORTH_FIXING * self.recording.watched)
        places.sort(key=lambda parts: -sum(part.tally.high for part in parts))
        findings: list[ProfileFinding] = []
        while places:
            has_ring = any(finding.cure.staged for finding in findings)
            finding = self._join(kind, dialect, places[0], has_ring)
            if finding.high >= least and len(findings) < _PLACES_OF_A_KIND - 1:
                del places[0]
            else:
                rest = [part for parts in places for part in parts]
                finding, places = self._join(kind, dialect, rest, has_ring), []
            if finding.high >= least:
                findings.append(finding)
        return findings

    def _join(
        self, kind: str, dialect: Dialect, parts: list[_Part], has_ring: bool
    ) -> ProfileFinding:
        if ADVICE[kind].together:
            parts = sorted(parts, key=lambda part: -part.tally.high)
        tallies = [part.tally for part in parts]
        size = sum(tally.size for tally in tallies)
        advice = "file_upload" if 2 * sum(t.from_file for t in tallies) > size else kind
        calls = sum(tally.calls for tally in tallies)
        cures = self._cures(advice, dialect, parts)
        low, high, doubts = self._saving(parts, cures[0])
        cure_cost = sum(t.cure for t in tallies) if all(t.priced for t in tallies) else None
        if cures[0] is OFFLOAD:  # the tallies have the price of our copies, and not of its own
            row = _PINNED_ROWS.get(kind)
            each = self._prices.time(kind, row, size // calls) if row else None
            high += cure_cost - each * calls if cure_cost and each else 0
            cure_cost = each and each * calls
        if cures[0].staged and not has_ring:
            setup = self._prices.time(kind, "alloc/first_touch/pinned", _RING_BYTES) or 0
            low, high = low - setup, high - setup
        high = min(high, self.recording.watched)
        return ProfileFinding(
            kind=kind,
            advice=advice,
            places=list(dict.fromkeys(part.place for part in parts)),
            cures=cures,
            calls=calls,
            size=size,
            cost=sum(tally.cost for tally in tallies),
            cure_cost=cure_cost,
            waited=sum(tally.waited for tally in tallies),
            low=max(0, min(low, high)),
            high=high,
            doubts=doubts,
        )

    def _cures(self, advice: str, dialect: Dialect, parts: Sequence[_Part]) -> list[Cure]:
        """The best comes first."""
        costliest = parts[0]
        first, *others = in_words(advice, dialect, costliest.mover)
        origins = (part.origin for part in parts if part.origin)
        cures = [self._rewrites.cure(costliest.kind, origins, first), *others]
        offloads = costliest.kind in _COPY_KINDS and costliest.place in self._offloading
        return [OFFLOAD, *cures] if offloads else cures

    def _saving(self, parts: Sequence[_Part], cure: Cure) -> tuple[float, float, list[str]]:
        """The least and the most, and why they differ."""
        tallies = [part.tally for part in parts]
        if 0 < sum(tally.repeats for tally in tallies) < _LEAST_REPEATS:
            return 0, 0, []
        low = sum(tally.low for tally in tallies)
        high = sum((part.tally.high + part.tally.between) * _growth(part) for part in parts)
        doubts = []
        if cure.doubt:
            low = 0
            doubts.append(cure.doubt)
        elif low < 0.8 * sum(tally.high for tally in tallies):
            doubts.append("the GPU or the disk was busy too, and may hide the gain")
        if any(tally.between for tally in tallies):
            doubts.append("PyTorch's own time between the calls may go too")
        if cure.unseen is not Unseen.NONE and high > 0:
            is_file = cure.unseen is Unseen.FILE
            high += sum(t.size * SLOWEST_HOST_COPY if is_file else t.before for t in tallies)
            doubts.append(cure.unseen.value)
        if any(_growth(part) > 1 for part in parts):
            doubts.append("later calls were counted but not recorded")
        if self._beside_others(parts):
            low = 0
            doubts.append("other threads or processes ran meanwhile, and may set the pace")
        if not all(tally.priced for tally in tallies):
            low = 0
            doubts = ["a row is missing, so this is all the time that the calls took"]
        spans = _spans_by_thread(parts)
        covered = Region("", spans).duration
        at_once = max(1.0, sum(end - start for start, end in spans) / max(1, covered))
        return low / at_once, high / at_once, doubts

    def _beside_others(self, parts: Sequence[_Part]) -> bool:
        """Whether the program may have been waiting for something else while these calls ran."""
        spans = _spans_by_thread(parts)
        if not spans:
            return False
        first, last = min(start for start, _ in spans), max(end for _, end in spans)
        involved = {part.process for part in parts if part.tally.spans}
        led = {part.process for part in parts if any(map(part.process.leads, part.tally.spans))}
        outside = (process.span for process in self._processes if process not in involved)
        return led != involved or any(start < last and first < end for start, end in outside)


def _growth(part: _Part) -> float:
    dropped = part.process.dropped.get(part.site)
    return 1 + dropped.calls / part.process.uses[part.site].calls if dropped else 1


def _spans_by_thread(parts: Iterable[_Part]) -> list[tuple[int, int]]:
    spans: dict[tuple[Savings, int], tuple[int, int]] = {}
    for part in parts:
        for thread, (start, end) in part.tally.spans.items():
            first, last = spans.get((part.process, thread), (start, end))
            spans[part.process, thread] = (min(first, start), max(last, end))
    return list(spans.values())
