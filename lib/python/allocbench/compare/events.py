"""Sets cold times on one footing, where only some have the events' cost taken out.

A row states what was taken out as `events_ns`. Turns, and files that do not state it, include it.
"""

from collections.abc import Sequence
from dataclasses import replace

from allocbench.compare.measurements import TurnTimes
from allocbench.results.run import Result

_EVENTS = "events_ns"


def alike(results: Sequence[Result], others: Sequence[Result]) -> Sequence[Result]:
    """`results`, with the cost put back if any of these or of the others includes it."""
    if all(_EVENTS in result.counters for result in (*results, *others)):
        return results
    return [_with_events(one) if one.counters.get(_EVENTS) else one for one in results]


def without_events(turns: TurnTimes, *results: Result) -> TurnTimes:
    """The same is taken from both sides, and only if both of the pair's `results` state it."""
    if not (cost := min(result.counters.get(_EVENTS, 0.0) for result in results)):
        return turns
    cost = min(cost, 0.9 * min(*turns.baseline, *turns.contender))
    before, after = ([time - cost for time in side] for side in (turns.baseline, turns.contender))
    return replace(turns, baseline=before, contender=after)


def _with_events(result: Result) -> Result:
    cost, counters = result.counters[_EVENTS], dict(result.counters)
    if "noise" in counters:
        counters["noise"] *= result.time / (result.time + cost)
    return replace(
        result,
        time=result.time + cost,
        times=tuple(time + cost for time in result.times),
        median=result.median and result.median + cost,
        counters=counters,
    )
