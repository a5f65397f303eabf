"""Measures suspect rows again, in fresh processes and in turns, until each is settled."""

import math
from collections.abc import Sequence

from allocbench.compare.evidence import estimate, standard_error
from allocbench.compare.rule import Rule, reserved_bytes
from allocbench.compare.sides import Side
from allocbench.compare.verdict import Status, Verdict
from allocbench.text import count, notice

MIN_ROUNDS = 3  # before a row may fail
# A row a little under the threshold in one run may truly be over it.
SUSPECT_SHARE_OF_THRESHOLD = 0.7


def in_turn(baseline: Side, contender: Side, turn: int) -> tuple[Side, Side]:
    """AB, BA, AB...: a machine that warms up or slows down treats both sides alike."""
    return (contender, baseline) if turn % 2 else (baseline, contender)


def remeasure(
    baseline: Side, contender: Side, keys: Sequence[str], rule: Rule, rounds: int
) -> None:
    """`keys` are the rows that were measured on both sides."""
    suspects = list(keys)
    for done in range(rounds):
        suspects = [key for key in suspects if _is_open(key, baseline, contender, rule, done)]
        if not suspects:
            return
        notice(f"measuring {count(len(suspects), 'suspect')} again (round {done + 1} of {rounds})")
        for side in in_turn(baseline, contender, len(contender.runs) + done):
            side.measure_again(suspects)


def _is_open(key: str, baseline: Side, contender: Side, rule: Rule, done: int) -> bool:
    if contender.error(key) is not None or baseline.error(key) is not None:
        return False
    verdict = rule.judge(key, baseline.evidence(key), contender.evidence(key))
    if verdict.status is Status.MORE_MEMORY:
        varies = any(
            len(set(reserved_bytes(side.measured(key)))) > 1 for side in (baseline, contender)
        )
        return done < MIN_ROUNDS or varies
    if verdict.status is Status.SLOWER:
        return done < MIN_ROUNDS
    if verdict.change is None:
        return False
    line = rule.threshold * SUSPECT_SHARE_OF_THRESHOLD
    if done == 0:
        return verdict.change > line
    return _worth_pursuing(verdict, baseline, contender, rule, done)


def _worth_pursuing(
    verdict: Verdict, baseline: Side, contender: Side, rule: Rule, done: int
) -> bool:
    """Whether more rounds could still show that a row is slower."""
    before, after = baseline.evidence(verdict.name), contender.evidence(verdict.name)
    times = sorted(row.time for row in baseline.measured(verdict.name))
    usual = times[(len(times) - 1) // 2]
    if min(row.time for row in after) <= usual * (1 + rule.threshold * SUSPECT_SHARE_OF_THRESHOLD):
        return False  # noise slows a process down, but does not make slow code fast

    change = verdict.change or 0.0
    lone_file = any(side.program is None and len(side.runs) == 1 for side in (baseline, contender))
    if lone_file and change <= SUSPECT_SHARE_OF_THRESHOLD * rule.allowance(before, after):
        return False  # the file's own drift stays unknown however often the other side runs

    spread = standard_error(estimate(before), estimate(after))
    if done >= MIN_ROUNDS and spread:
        return math.log1p(change) + 3 * spread[0] > math.log1p(rule.threshold)
    return True
