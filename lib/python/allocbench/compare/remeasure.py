"""Measures rows again until each is settled. None of this changes what counts as slower."""

import math
from collections import Counter
from collections.abc import Sequence

from allocbench.compare import comparable
from allocbench.compare.budget import Budget, Need
from allocbench.compare.evidence import Evidence
from allocbench.compare.measurer import Measurer, in_turn
from allocbench.compare.options import Options
from allocbench.compare.rule import MISS_CHANCE, Judgement, Rule, reserved_bytes
from allocbench.compare.verdict import Status, Verdict

__all__ = ["in_turn", "remeasure"]

MIN_ROUNDS = 3  # processes, before a row may fail
_ROUNDS_IN_TURNS, _ROUNDS_ALONE = 30, 12
_ROUNDS_TO_CONFIRM = 12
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
    budget = Budget(options.budget, keys, sum(one.seconds for one in measurer.rounds), options.runs)
    repeats: Counter[str] = Counter()
    while True:
        evidence = {key: measurer.evidence(key) for key in timed()}
        judgements = rule.judge_all(evidence)
        needs = {}
        for key, judged in judgements.items():
            if distrust := comparable.distrust(*measurer.sides, key, evidence[key], options.force):
                rule.withdraw(judged.verdict, evidence[key], *distrust)
            if repeats[key] >= rounds_for(key in measurer.pairs) or not measurer.is_comparable(key):
                continue
            if not distrust:
                done = len(evidence[key].contender if contender.program else evidence[key].baseline)
                needs[key] = _need(rule, judged, evidence[key], done)
            elif repeats[key] == 0:  # the other process may have gone
                needs[key] = Need.DOUBT
        if not (wanted := budget.choose(needs)):
            return {key: judged.verdict for key, judged in judgements.items()}
        repeats.update(wanted)
        measurer.again(wanted)
        budget.spend(wanted, measurer.rounds[-1].seconds)


def _need(rule: Rule, judged: Judgement, evidence: Evidence, done: int) -> Need:
    verdict, change = judged.verdict, judged.change
    if verdict.status in (Status.MORE_MEMORY, Status.SLOWER) and done < MIN_ROUNDS:
        return Need.MUST
    if verdict.status is Status.MORE_MEMORY:
        sides = evidence.baseline, evidence.contender
        return _if(any(len(set(reserved_bytes(side))) > 1 for side in sides), Need.MUST)
    if change is None:
        return Need.NONE
    limit = math.log1p(rule.threshold)
    if verdict.status is Status.SLOWER:
        may_be_under = bool(evidence.pairs) and change.size - judged.above <= limit
        return _if(may_be_under and done < _ROUNDS_TO_CONFIRM, Need.SUSPECT)
    guarded = verdict.is_guarded(rule.threshold)
    if not rule.both_run:
        # A file's margin stays as it is, however often the other side runs.
        if change.size > _SUSPECT_SHARE * max(limit, judged.below):
            return _if(not guarded, Need.SUSPECT)
        return _if(not guarded and 0 < judged.above < limit and done < MIN_ROUNDS, Need.DOUBT)
    if not change.spans_processes:
        return _if(bool(evidence.pairs) or not (guarded and judged.drift), Need.MUST)
    likely = abs(change.size) > max(limit, change.margin(MISS_CHANCE))
    if guarded or verdict.status is Status.FASTER:  # go on only to confirm a gain
        return _if(likely and verdict.status is Status.OK and bool(evidence.pairs), Need.DOUBT)
    if likely and change.size > 0:
        return Need.MUST
    # Whole processes that differ by more than the threshold are too few to guard the row.
    hopeless = not evidence.pairs and done >= MIN_ROUNDS and change.deviation > limit
    if hopeless and change.size < max(_SUSPECT_SHARE * limit, change.error):
        return Need.NONE
    return Need.SUSPECT if change.size > _SUSPECT_SHARE * limit else Need.DOUBT


def _if(condition: bool, need: Need) -> Need:
    return need if condition else Need.NONE
