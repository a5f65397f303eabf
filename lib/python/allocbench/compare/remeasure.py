"""Measures rows again until each is settled. None of this changes what counts as slower."""

import math
from collections import Counter
from collections.abc import Sequence

from allocbench.compare import comparable
from allocbench.compare.evidence import Evidence
from allocbench.compare.measurer import Measurer, in_turn
from allocbench.compare.options import Options
from allocbench.compare.rule import MISS_CHANCE, Judgement, Rule, reserved_bytes
from allocbench.compare.verdict import Status, Verdict

__all__ = ["in_turn", "remeasure"]

MIN_ROUNDS = 3  # processes, before a row may fail
_ROUNDS_IN_TURNS, _ROUNDS_ALONE = 30, 12
_BUDGET_SECONDS, _BUDGET_FIRST_ROUNDS = 50.0, 5
_SUSPECT_SHARE = 0.7  # a row a little under its limit in one run may truly be over it


def remeasure(measurer: Measurer, keys: Sequence[str], options: Options) -> dict[str, Verdict]:
    """The verdicts of those rows that have two times."""
    baseline, contender = measurer.sides

    def rounds_for(in_turns: bool) -> int:
        if not measurer.rounds:
            return 0
        default = _ROUNDS_IN_TURNS if in_turns else _ROUNDS_ALONE
        return default if options.rounds is None else options.rounds

    def timed() -> list[str]:
        measured = (key for key in keys if baseline.measured(key) and contender.measured(key))
        return [key for key in measured if contender.error(key) is None]

    # Bonferroni: alpha is shared among the rows, the looks at each, and a pair's median and mean.
    in_turns = bool(measurer.pairs)
    tests = max(1, len(timed())) * (1 + rounds_for(in_turns)) * (2 if in_turns else 1)
    rule = Rule(
        options.threshold,
        options.memory_threshold,
        options.alpha / tests,
        options.drift,
        comparable.same_host(baseline, contender),
        both_run=bool(baseline.program and contender.program),
    )
    repeats: Counter[str] = Counter()
    while True:
        evidence = {key: measurer.evidence(key) for key in timed()}
        judgements = rule.judge_all(evidence)
        in_budget = _is_in_budget(measurer, options)
        wanted = []
        for key, judged in judgements.items():
            if distrust := comparable.distrust(*measurer.sides, key, evidence[key], options.force):
                rule.withdraw(judged.verdict, evidence[key], *distrust)
            if repeats[key] >= rounds_for(key in measurer.pairs) or not measurer.is_comparable(key):
                continue
            if distrust:
                more = repeats[key] == 0 and in_budget  # the other process may have gone
            else:
                done = len(evidence[key].contender if contender.program else evidence[key].baseline)
                more = _wants_more(rule, judged, evidence[key], done, in_budget)
            if more:
                wanted.append(key)
        if not wanted:
            return {key: judged.verdict for key, judged in judgements.items()}
        repeats.update(wanted)
        measurer.again(wanted)


def _is_in_budget(measurer: Measurer, options: Options) -> bool:
    """Whether a round as long as the last would end within the budget."""
    seconds = [one.seconds for one in measurer.rounds] or [0.0]
    first = sum(seconds[: options.runs])
    budget = options.budget or max(_BUDGET_SECONDS, _BUDGET_FIRST_ROUNDS * first)
    return sum(seconds) + seconds[-1] <= budget


def _wants_more(
    rule: Rule, judged: Judgement, evidence: Evidence, done: int, in_budget: bool
) -> bool:
    verdict, change = judged.verdict, judged.change
    if verdict.status is Status.MORE_MEMORY:
        sides = evidence.baseline, evidence.contender
        return done < MIN_ROUNDS or any(len(set(reserved_bytes(side))) > 1 for side in sides)
    if change is None:
        return False
    limit = math.log1p(rule.threshold)
    if verdict.status is Status.SLOWER:
        may_be_under = bool(evidence.pairs) and change.size - judged.above <= limit
        return done < MIN_ROUNDS or (in_budget and may_be_under and done < _ROUNDS_ALONE)
    guarded = verdict.is_guarded(rule.threshold)
    if not rule.both_run:
        # A file's margin stays as it is, however often the other side runs.
        suspect = change.size > _SUSPECT_SHARE * max(limit, judged.below)
        could_clear = 0 < judged.above < limit and done < MIN_ROUNDS
        return in_budget and not guarded and (suspect or could_clear)
    if not change.spans_processes:
        return bool(evidence.pairs) or not (guarded and judged.drift)
    likely = abs(change.size) > max(limit, change.margin(MISS_CHANCE))
    if guarded or verdict.status is Status.FASTER:  # go on only to confirm a gain
        return in_budget and likely and verdict.status is Status.OK and bool(evidence.pairs)
    # Whole processes that differ by more than the threshold are too few to guard the row.
    hopeless = not evidence.pairs and done >= MIN_ROUNDS and change.deviation > limit
    if hopeless and change.size < max(_SUSPECT_SHARE * limit, change.error):
        return False
    return in_budget or (likely and change.size > 0)
