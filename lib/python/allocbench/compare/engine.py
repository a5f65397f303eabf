"""Carries out a comparison: gathers results, measures suspects again, gives each row a verdict."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from allocbench.compare.comparable import cautions, obstacles
from allocbench.compare.filters import matcher
from allocbench.compare.remeasure import MIN_ROUNDS, in_turn, remeasure
from allocbench.compare.rule import Rule
from allocbench.compare.sides import Side
from allocbench.compare.verdict import REGRESSIONS, Comparison, Status, Verdict
from allocbench.errors import InputError
from allocbench.names import parse_name
from allocbench.text import notice


@dataclass(frozen=True)
class Options:
    threshold: float = 0.05
    memory_threshold: float = 0.0
    alpha: float = 0.01
    drift: float | None = None
    runs: int = 1
    rounds: int = 12
    filter: str = ""
    force: bool = False
    allow_missing: bool = False
    fail_inconclusive: bool = False
    save: Path | None = None


def compare(baseline: Side, contender: Side, options: Options) -> Comparison:
    selected = matcher(options.filter)
    _gather(baseline, contender, options)
    names = baseline.keys() | contender.keys()
    keys = [key for key, name in names.items() if selected(name)]
    common = [key for key in keys if baseline.measured(key) and contender.measured(key)]

    reasons = obstacles(baseline, contender, common)
    if not common and not any(baseline.measured(key) and contender.error(key) for key in keys):
        where = f" that match the filter '{options.filter}'" if options.filter else ""
        reasons.append(
            f"{baseline.name} and {contender.name} have no measured rows in common{where}"
        )
    if reasons and not options.force:
        raise InputError(f"cannot compare: {'; '.join(reasons)} (--force overrides this)")

    # Bonferroni: alpha is shared among the rows, and among the rounds after which one may fail.
    rounds = options.rounds if baseline.program or contender.program else 0
    tests = max(1, len(common)) * max(1, rounds - MIN_ROUNDS + 1)
    rule = Rule(options.threshold, options.memory_threshold, options.alpha / tests, options.drift)
    remeasure(baseline, contender, common, rule, rounds)

    excuse = _excuses(baseline, contender, options)
    verdicts = [_verdict(key, baseline, contender, rule, excuse) for key in keys]
    rank = {status: index for index, status in enumerate(Status)}
    verdicts.sort(key=lambda verdict: (rank[verdict.status], -(verdict.change or 0)))
    failing = REGRESSIONS | {Status.INCONCLUSIVE} if options.fail_inconclusive else REGRESSIONS
    warnings = reasons + cautions(baseline, contender)
    return Comparison(baseline.name, contender.name, options.threshold, verdicts, warnings, failing)


def _gather(baseline: Side, contender: Side, options: Options) -> None:
    baseline.load()  # files first: a bad one should not cost a run
    contender.load()
    flags = [f"--benchmark_filter={options.filter}"] if options.filter else []
    for turn in range(options.runs):
        for side in in_turn(baseline, contender, turn):
            if side.program:
                notice(f"running {side.name}")
                save = options.save if side is contender and turn == 0 else None
                side.runs.append(side.program.run(*flags, save=save))


def _excuses(baseline: Side, contender: Side, options: Options) -> Callable[[str], str | None]:
    """Given the name of a row that the contender lacks, says why that is no regression."""
    before, after = baseline.runs[0].context, contender.runs[0].context
    filters = [matcher(run.context.get("option_filter", "")) for run in contender.runs]
    resized = set()
    if after.get("option_sizes") != before.get("option_sizes"):
        resized = {parse_name(name).series for name in contender.keys().values()}

    def excuse(name: str) -> str | None:
        if not any(selected(name) for selected in filters):
            return "by the contender's filter"
        if resized and parse_name(name).series in resized:
            return "by the contender's --sizes"
        return "by --allow-missing" if options.allow_missing else None

    return excuse


def _verdict(
    key: str, baseline: Side, contender: Side, rule: Rule, excuse: Callable[[str], str | None]
) -> Verdict:
    before, after = baseline.evidence(key), contender.evidence(key)
    before_ns = before[0].time if before else None
    if (error := contender.error(key)) is not None:
        known = baseline.error(key) is not None
        return Verdict(key, Status.STILL_FAILING if known else Status.FAILED, error, before_ns)
    if before and after:
        return rule.judge(key, before, after)
    if after:
        error = baseline.error(key)
        if error is None:
            return Verdict(key, Status.NEW, contender_ns=after[0].time)
        return Verdict(key, Status.FIXED, f"was: {error}", contender_ns=after[0].time)
    if not before and baseline.error(key) is None:
        return Verdict(key, Status.LEFT_OUT, "ran on neither side")
    if reason := excuse(baseline.history(key)[0].name):
        return Verdict(key, Status.LEFT_OUT, reason, before_ns)
    skipped = contender.history(key)
    reason = (
        f"skipped: {skipped[0].skipped}"
        if skipped
        else "not in the contender; if that is meant, use --benchmark_filter or --allow-missing"
    )
    return Verdict(key, Status.MISSING, reason, before_ns)
