"""Findings about device allocators: creating a tensor, and replaying a real program."""

from collections.abc import Sequence
from dataclasses import replace

from allocbench._support.text import Table
from allocbench._support.units import byte_size, duration
from allocbench.report.choices import choose, contests_of, duels, ranking, winner_of
from allocbench.report.finding import Bar, Bars, Finding, listing, quoted
from allocbench.report.strategies import glossary, strategy_of
from allocbench.results.dataset import Group, Point
from allocbench.results.footprint import OFFLINE_NOTE, by_speed, overhead, reserved


def creation(question: str, groups: Sequence[Group]) -> Finding | None:
    """Decided on `empty`, where the allocator is all of the cost."""
    empty = [group for group in groups if group.case == "empty"]
    finding = choose(question, empty)
    if finding is None:
        return choose(question, groups)
    filled = [group for group in groups if group.case != "empty"]
    if found := duels(contests_of(filled), winner_of(contests_of(empty)).name.strategy):
        level = sum(duel.level for duel in found)
        behind = sum(duel.lost for duel in found)
        sentence = (
            f"That is for an empty tensor. With contents, {quoted([found[0].subject])} is level "
            f"with the best peer in {level} of {len(found)} cases, ahead in "
            f"{len(found) - level - behind} and behind in {behind}."
        )
        finding = finding.extended(sentence, [])
    table, note = ranking(groups)
    return replace(finding, table=table, note=note)


def traces(question: str, groups: Sequence[Group]) -> Finding | None:
    finding = choose(question, groups)
    if finding is None:
        return _footprint_alone(groups)
    contests = contests_of(groups)
    own: list[Point] = []
    leanest: list[Point] = []
    for duel in duels(contests, winner_of(contests).name.strategy):
        peers = [peer for peer in duel.peers if overhead(peer)]
        if overhead(duel.subject) and peers:
            own.append(duel.subject)
            leanest.append(min(peers, key=lambda peer: overhead(peer) or 0))
    if own:
        sentence = (
            f"{quoted(own)} reserves {_overheads(own)} the live peak; the leanest peer "
            f"({quoted(leanest, 'or')}) reserves {_overheads(leanest)}."
        )
        finding = finding.extended(sentence, leanest)
    compact = [point for contest in contests if (point := contest.get("pool_compact"))]
    compact = [point for point in compact if overhead(point) and point not in own]
    if compact:
        sentence = f"Where memory is short, `pool_compact` reserves {_overheads(compact)}."
        finding = finding.extended(sentence, compact)
    note = ""
    if any(point.row.has_note("presized") for group in groups for point in group.points):
        note = "A presized allocator takes its memory beforehand, so it has no footprint to rank."
    return replace(finding, table=_table(groups), note=note)


def _footprint_alone(groups: Sequence[Group]) -> Finding | None:
    """For a run with one allocator, or with no GPU."""
    points = [point for group in groups for point in group.points if overhead(point)]
    if not points:
        return None
    points = [point for point in points if point.name.strategy == points[0].name.strategy]
    first = points[0]
    sizes = {"live": first.row.counters["peak_live_bytes"], "reserved": reserved(first) or 0}
    bars = [Bar(name, size, byte_size(size), name == "reserved") for name, size in sizes.items()]
    return Finding(
        "How much memory does a real program need?",
        f"Allow {_overheads(points)} the live peak.",
        [
            f"{quoted([first])} reserves that for {listing(point.name.case for point in points)}. "
            "No two allocators ran on a GPU, so none is ranked for speed."
        ],
        [Bars(f"{first.name.case}, at its peak", bars, sizes["reserved"])],
        glossary([first.name]),
        strategy_of(replace(first.name, strategy=first.name.strategy.replace("_offline", ""))).code,
        _table(groups),
    )


def _overheads(points: Sequence[Point]) -> str:
    ratios = sorted(overhead(point) or 0 for point in points)
    return "–".join(dict.fromkeys(f"{ratio:.3f}" for ratio in (ratios[0], ratios[-1]))) + "×"


def _table(groups: Sequence[Group]) -> Table:
    table: Table = [("Trace", "Strategy", "Per event", "Peak reserved", "Reserved/live")]
    for group in groups:
        for point in by_speed(group) + [point for point in group.points if point.offline]:
            peak, ratio = reserved(point), overhead(point)
            time = OFFLINE_NOTE if point.offline else duration(point.row.time)
            memory = (byte_size(peak) if peak else "", f"{ratio:.3f}" if ratio else "")
            table.append((group.case, point.name.strategy, time, *memory))
    return table
