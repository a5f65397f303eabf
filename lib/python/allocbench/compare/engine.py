"""Carries out a comparison: measures until the rows are settled, and gives each its verdict."""

from collections import Counter
from collections.abc import Sequence

from allocbench.compare import comparable
from allocbench.compare.absent import excuses, without_two_times
from allocbench.compare.filters import matcher
from allocbench.compare.measurer import Measurer
from allocbench.compare.options import Options
from allocbench.compare.remeasure import remeasure
from allocbench.compare.sides import Side
from allocbench.compare.verdict import REGRESSIONS, Comparison, Status
from allocbench.errors import InputError
from allocbench.text import count

__all__ = ["Options", "compare"]


def compare(baseline: Side, contender: Side, options: Options, refuse: bool = True) -> Comparison:
    """With `refuse` off, what would stop the comparison becomes a warning."""
    selected = matcher(options.filter)
    measurer = Measurer(baseline, contender, options)
    measurer.begin()
    keys = [key for key, name in (baseline.names | contender.names).items() if selected(name)]
    reasons = _obstacles(baseline, contender, keys, options)
    if reasons and refuse and not options.force:
        raise InputError(f"cannot compare: {'; '.join(reasons)} (--force overrides this)")

    timed = remeasure(measurer, keys, options)
    measurer.finish()
    excuse = excuses(baseline, contender, options.allow_missing)
    verdicts = [
        timed.get(key) or without_two_times(key, baseline, contender, excuse) for key in keys
    ]
    rank = {status: index for index, status in enumerate(Status)}
    verdicts.sort(key=lambda verdict: (rank[verdict.status], -(verdict.change or 0)))
    failing = REGRESSIONS | {Status.INCONCLUSIVE} if options.fail_inconclusive else REGRESSIONS
    warnings = [
        *reasons,
        *_spoiled_rows(measurer.sides, keys),
        *comparable.cautions(baseline, contender),
        *measurer.warnings(),
    ]
    return Comparison(
        baseline.name,
        contender.name,
        options.threshold,
        verdicts,
        warnings,
        failing,
        measurer.rounds,
        options.force,
    )


def _obstacles(baseline: Side, contender: Side, keys: Sequence[str], options: Options) -> list[str]:
    common = [key for key in keys if baseline.measured(key) and contender.measured(key)]
    reasons = comparable.obstacles(baseline, contender, common)
    if not common and not any(baseline.measured(key) and contender.error(key) for key in keys):
        where = f" that match the filter '{options.filter}'" if options.filter else ""
        reasons.append(
            f"{baseline.name} and {contender.name} have no measured rows in common{where}"
        )
    return reasons


def _spoiled_rows(sides: Sequence[Side], keys: Sequence[str]) -> list[str]:
    causes: Counter[str] = Counter()
    for key in keys:
        results = (result for side in sides for result in side.history(key))
        causes.update({comparable.spoiled_by(result) for result in results if result.notes} - {""})
    return [f"{cause} during {count(rows, 'row')}" for cause, rows in causes.items()]
