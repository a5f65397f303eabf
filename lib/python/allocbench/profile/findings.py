"""Joins the processes' tallies into a short list, the largest saving first."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from allocbench.profile.advice import ADVICE, Cure
from allocbench.profile.log import ACTIONS
from allocbench.profile.places import Place, place_of
from allocbench.profile.prices import MIB, Prices
from allocbench.profile.recording import Recording
from allocbench.profile.savings import Savings
from allocbench.profile.tally import Tally

WORTH_FIXING = 0.01  # of the run
_LEAST_SAVING = 1e6  # ns
_LEAST_REPEATS = 4
_PLACES_OF_A_KIND = 4
_RING_BYTES = 32 * MIB


@dataclass(frozen=True)
class Finding:
    """Times are in ns. The saving is predicted to lie between `low` and `high`."""

    kind: str
    advice: str  # the key in ADVICE
    places: list[Place]  # the costliest first
    in_pytorch: bool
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
        advice = ADVICE[self.advice]
        return advice.pytorch if self.in_pytorch else advice.cpp


class _Part(NamedTuple):
    process: Savings
    site: int
    tally: Tally
    place: Place


class Profile:
    def __init__(self, recording: Recording, prices: Prices) -> None:
        self.recording = recording
        self._prices = prices
        self._processes = [Savings(log, prices) for log in recording.logs]
        self.calls: Counter[str] = Counter(dict.fromkeys(ACTIONS, 0))  # with those dropped
        self.sizes: Counter[str] = Counter()
        self.dropped = 0
        self.waited = self.hidden = 0.0
        groups: dict[tuple[str, bool], dict[Place, list[_Part]]] = {}
        for process in self._processes:
            self._count(process)
            for (kind, number), tally in process.tallies.items():
                site = process.log.sites[number]
                place = place_of(site, recording.symbols)
                parts = groups.setdefault((kind, site.in_pytorch), {}).setdefault(place, [])
                parts.append(_Part(process, number, tally, place))
        found = (
            finding
            for (kind, in_pytorch), places in groups.items()
            for finding in self._of_kind(kind, in_pytorch, list(places.values()))
        )
        self.findings = sorted(found, key=lambda finding: -(finding.low + finding.high))

    def _count(self, process: Savings) -> None:
        sites = process.log.sites
        for number, calls in process.calls.items():
            self.calls[sites[number].action] += calls
            self.sizes[sites[number].action] += process.sizes[number]
        for number, dropped in process.log.dropped.items():
            self.calls[sites[number].action] += dropped.calls
            self.sizes[sites[number].action] += dropped.size
            self.dropped += dropped.calls
        self.waited += sum(tally.waited for tally in process.tallies.values())
        self.hidden += sum(tally.hidden for tally in process.tallies.values())

    def _of_kind(self, kind: str, in_pytorch: bool, places: list[list[_Part]]) -> list[Finding]:
        """The places that matter alone, and then the rest as one."""
        least = max(_LEAST_SAVING, WORTH_FIXING * self.recording.duration)
        places.sort(key=lambda parts: -sum(part.tally.high for part in parts))
        setup = 0.0
        if ADVICE[kind].staged:
            setup = self._prices.time(kind, "alloc/first_touch/pinned", _RING_BYTES) or 0
        findings: list[Finding] = []
        while places:
            unpaid = 0 if findings else setup
            finding = self._join(kind, in_pytorch, places[0], unpaid)
            if finding.high >= least and len(findings) < _PLACES_OF_A_KIND - 1:
                del places[0]
            else:
                rest = [part for parts in places for part in parts]
                finding, places = self._join(kind, in_pytorch, rest, unpaid), []
            if finding.high >= least:
                findings.append(finding)
        return findings

    def _join(self, kind: str, in_pytorch: bool, parts: Sequence[_Part], setup: float) -> Finding:
        tallies = [part.tally for part in parts]
        low, high = sum(t.low for t in tallies), sum(t.high for t in tallies)
        doubts = []
        if low < 0.8 * high:
            doubts.append("the GPU or the disk was busy too, and may hide the gain")
        if any(tally.between for tally in tallies):
            doubts.append("PyTorch's own time between the calls may go too")
        high = sum((part.tally.high + part.tally.between) * _growth(part) for part in parts)
        if any(_growth(part) > 1 for part in parts):
            doubts.append("later calls were counted but not recorded")
        spans = _spans_by_thread(parts)
        at_once = max(1.0, sum(end - start for start, end in spans) / max(1, _union(spans)))
        if self._beside_others(parts):
            low = 0
            doubts.append("other threads or processes ran meanwhile, and may set the pace")
        if not (priced := all(tally.priced for tally in tallies)):
            low = 0
            doubts = ["a row is missing, so this is all the time that the calls took"]
        if 0 < sum(tally.repeats for tally in tallies) < _LEAST_REPEATS:
            high = 0
        size = sum(tally.size for tally in tallies)
        high = min(high / at_once - setup, self.recording.duration)
        return Finding(
            kind=kind,
            advice="file_upload" if 2 * sum(t.from_file for t in tallies) > size else kind,
            places=list(dict.fromkeys(part.place for part in parts)),
            in_pytorch=in_pytorch,
            calls=sum(tally.calls for tally in tallies),
            size=size,
            cost=sum(tally.cost for tally in tallies),
            cure_cost=sum(tally.cure for tally in tallies) if priced else None,
            waited=sum(tally.waited for tally in tallies),
            low=max(0, min(low / at_once - setup, high)),
            high=high,
            doubts=doubts,
        )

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
    dropped = part.process.log.dropped.get(part.site)
    return 1 + dropped.calls / part.process.calls[part.site] if dropped else 1


def _spans_by_thread(parts: Iterable[_Part]) -> list[tuple[int, int]]:
    spans: dict[tuple[Savings, int], tuple[int, int]] = {}
    for part in parts:
        for thread, (start, end) in part.tally.spans.items():
            first, last = spans.get((part.process, thread), (start, end))
            spans[part.process, thread] = (min(first, start), max(last, end))
    return list(spans.values())


def _union(spans: Iterable[tuple[int, int]]) -> int:
    covered = reached = 0
    for start, end in sorted(spans):
        covered += max(0, end - max(start, reached))
        reached = max(reached, end)
    return covered
