"""Names the strategy that does best over some cases and points, against its best rival."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from allocbench._support.units import duration
from allocbench.report.finding import (
    MOST_NAMED,
    Bars,
    Finding,
    durations,
    listing,
    matters,
    place_of,
    quoted,
    span,
    time_bars,
)
from allocbench.report.strategies import glossary, is_ours, strategy_of
from allocbench.results.dataset import Contest, Group
from allocbench.results.run import Result
from allocbench.results.winners import beats, contests_of, speed_up, winner_of

_WIDE = 1.5  # a ratio too large to pass over
_ALLOCATOR_FAMILIES = ("create", "alloc", "replay")
# Peers get a raw stream handle, so only one way of calling our pool is like for like.
_POOLS = {
    "pool_raw": ", like for like on a raw stream handle",
    "pool": ", given allocbench's Stream, which spares it the calls that a raw handle needs",
}


@dataclass(frozen=True)
class Duel:
    contest: Contest
    subject: Result
    peers: list[Result]  # fastest first

    @property
    def rival(self) -> Result:
        return self.peers[0]

    @property
    def ratio(self) -> float:
        return speed_up(self.subject, self.rival)

    @property
    def won(self) -> bool:
        return beats(self.subject, self.rival)

    @property
    def lost(self) -> bool:
        return beats(self.rival, self.subject)

    @property
    def level(self) -> bool:
        return not self.won and not self.lost

    @property
    def matters(self) -> bool:
        return matters(self.subject, self.rival)


def choose(question: str, groups: Sequence[Group]) -> Finding | None:
    """None unless two strategies met."""
    contests = contests_of(groups)
    if not contests:
        return None
    winner = winner_of(contests)
    name, allocators = winner.record.strategy, winner.record.kind in _ALLOCATOR_FAMILIES
    subjects = list(_POOLS) if allocators and name in _POOLS else [name]
    fought = {subject: found for subject in subjects if (found := duels(contests, subject))}
    if name not in fought:
        return _unrivalled(question, winner, contests)
    if is_ours(winner.record) and not any(duel.matters for duel in fought[name]):
        return _stock_is_fine(question, fought[name])
    evidence = [
        f"`{subject}` {_standing(found)}{_POOLS.get(subject, '') if allocators else ''}."
        for subject, found in fought.items()
    ]
    if allocators and winner.clock in ("device", "graph"):
        evidence.append(f"The {winner.clock} clock leaves out an allocator's work on the host.")
    if any(duel.level and max(duel.ratio, 1 / duel.ratio) > _WIDE for duel in fought[name]):
        evidence.append("Noise hides a wide gap in places: measure again on a quieter machine.")
    if recycling := [duel for duel in fought[name] if duel.subject.has_note("pages recycled")]:
        where = _where(recycling, fought[name])
        evidence.append(f"It hands back pages that were touched before{where}.")
    every = [duel for found in fought.values() for duel in found]
    return Finding(
        question,
        _recommendation(fought[name]),
        evidence,
        _charts(fought[name], subjects),
        glossary(row.record for duel in every for row in (duel.subject, duel.rival)),
        strategy_of(winner.record).code,
    )


def duels(contests: Iterable[Contest], subject: str) -> list[Duel]:
    """`subject` against the fastest other approach in each contest."""
    found = []
    for contest in contests:
        if row := contest.get(subject):
            rivals = [other for other in contest.values() if _are_rivals(row, other)]
            if rivals and not _only_avoided(rivals):
                found.append(Duel(contest, row, rivals))
    return found


def _standing(found: Sequence[Duel]) -> str:
    """How the subject fared, to follow its name."""
    wins, losses = [duel for duel in found if duel.won], [duel for duel in found if duel.lost]
    ties = [duel for duel in found if duel.level]
    parts = []
    if wins:
        ratios = span(duel.ratio for duel in wins)
        parts.append(f"is {ratios} as fast as {_rivals(wins, found)}{_where(wins, found)}")
    if ties:
        rest = " elsewhere" if wins and not losses else _where(ties, found)
        parts.append(f"is level with {_rivals(ties, found, bool(wins))}{rest}")
    if losses:
        ratios = span(1 / duel.ratio for duel in losses)
        rivals = _rivals(losses, found, bool(parts))
        parts.append(f"takes {ratios} as long as {rivals}{_where(losses, found)}")
    return ", and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))


def _are_rivals(first: Result, second: Result) -> bool:
    approach = strategy_of(first.record).approach
    return first is not second and not (
        approach and approach == strategy_of(second.record).approach
    )


def _only_avoided(rivals: Sequence[Result]) -> bool:
    """Any pool beats cudaMalloc a hundredfold, so that ratio would tell nothing."""
    names = {row.record.strategy for row in rivals}
    return names == {"cuda_malloc"} and rivals[0].record.kind in _ALLOCATOR_FAMILIES


def _unrivalled(question: str, winner: Result, contests: Sequence[Contest]) -> Finding:
    contest = next(contest for contest in contests if winner.record.strategy in contest)
    return Finding(
        question,
        f"{quoted([winner])} did best, but no peer ran beside it.",
        [f"It takes {duration(winner.time)} for {place_of(winner)}."],
        [time_bars(contest.values(), winner, place_of(winner))],
        glossary(row.record for row in contest.values()),
        strategy_of(winner.record).code,
    )


def _stock_is_fine(question: str, found: Sequence[Duel]) -> Finding:
    """Ours is the fastest, but not by enough to matter. There is then no code to paste."""
    ours, middle = found[0].subject, found[len(found) // 2]
    best = winner_of([{row.record.strategy: row for row in duel.peers} for duel in found])
    pairs = [(duel.subject, peer) for duel in found for peer in duel.peers]
    beaten = {peer.record.strategy for row, peer in pairs if matters(row, peer)}
    fine = [peer for _, peer in pairs if peer.record.strategy not in beaten] or [best]
    fine.sort(key=lambda peer: (peer not in middle.peers, peer.time))  # in the chart's order
    saving = max(0, *(duel.rival.time - duel.subject.time for duel in found))
    shown = [
        middle.subject,
        *(peer for peer in middle.peers if peer in fine or peer is middle.rival),
    ]
    return Finding(
        question,
        f"The stock way is fine: {quoted(fine, 'or')}.",
        [
            f"That takes {durations(fine)}.",
            f"Our {quoted([ours])} saves at most {duration(saving)} over the best stock way, "
            "which is too little for a program to notice.",
        ],
        [time_bars(shown, middle.rival, place_of(middle.subject))],
        glossary(row.record for row in (*shown, *fine)),
    )


def _recommendation(found: Sequence[Duel]) -> str:
    winner = found[0].subject
    meaning = strategy_of(winner.record).meaning
    if is_ours(winner.record):
        worthwhile = [duel for duel in found if duel.matters]
        rest = " Elsewhere the stock way is fine." if len(worthwhile) < len(found) else ""
        return f"Use {quoted([winner])}{_where(worthwhile, found)}: {meaning}.{rest}"
    losses = [duel for duel in found if duel.lost]
    if sum(duel.won for duel in found) <= len(losses):
        return f"No clear winner: {quoted([winner, *(duel.rival for duel in found)], 'or')}."
    exception = f", except{_where(losses, found)}" if losses else ""
    if meaning:
        return f"Use {quoted([winner])}{exception}: {meaning}."
    # A user's strategies need not be interchangeable, so they get a fact in place of advice.
    return f"{quoted([winner])} is the fastest{exception}."


def _rivals(some: Sequence[Duel], found: Sequence[Duel], again: bool = False) -> str:
    names = quoted((duel.rival for duel in some), "or")
    if again and len({duel.rival.record.strategy for duel in found}) == 1:
        return "it"
    several = any(len(duel.peers) > 1 for duel in some)
    return f"the best peer ({names})" if several and not again else names


def _where(some: Sequence[Duel], found: Sequence[Duel]) -> str:
    """By point or by case, if either tells `some` from the rest."""
    if len(some) == len(found):
        return ""
    chosen = set(map(id, some))
    rest = [duel.subject.record for duel in found if id(duel) not in chosen]
    for word, part in (("at", "point"), ("for", "case")):
        values = [getattr(duel.subject.record, part) for duel in some]
        is_few = part == "case" or len(set(values)) <= MOST_NAMED
        if is_few and set(values).isdisjoint(getattr(name, part) for name in rest):
            return f" {word} {listing(values)}"
    return f" in {len(some):,} of {len(found):,} cases"


def _charts(found: Sequence[Duel], subjects: Sequence[str]) -> list[Bars]:
    """The middle case; or both ends of a wide range."""
    ordered = sorted(found, key=lambda duel: duel.ratio)
    wide = ordered[-1].ratio > _WIDE * ordered[0].ratio
    charts = []
    for duel in [ordered[0], ordered[-1]] if wide else [ordered[(len(ordered) - 1) // 2]]:
        rows = [duel.contest[name] for name in subjects if name in duel.contest]
        charts.append(time_bars([*rows, duel.rival], duel.subject, place_of(duel.subject)))
    return charts
