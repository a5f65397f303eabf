"""Verdicts for rows that lack a time on one side or both."""

from collections.abc import Callable

from allocbench.compare.filters import matcher
from allocbench.compare.sides import Side
from allocbench.compare.verdict import Status, Verdict
from allocbench.names import parse_name

Excuse = Callable[[str], str | None]


def excuses(baseline: Side, contender: Side, allow_missing: bool) -> Excuse:
    """Given the name of a row that the contender lacks, says why that is no regression."""
    before, after = baseline.runs[0].context, contender.runs[0].context
    filters = [matcher(run.context.get("option_filter", "")) for run in contender.runs]
    resized = set()
    if after.get("option_sizes") != before.get("option_sizes"):
        resized = {parse_name(name).series for name in contender.names.values()}

    def excuse(name: str) -> str | None:
        if not any(selected(name) for selected in filters):
            return "by the contender's filter"
        if resized and parse_name(name).series in resized:
            return "by the contender's --sizes"
        return "by --allow-missing" if allow_missing else None

    return excuse


def without_two_times(key: str, baseline: Side, contender: Side, excuse: Excuse) -> Verdict:
    before, after = baseline.measured(key), contender.measured(key)
    before_ns = before[0].time if before else None
    if (error := contender.error(key)) is not None:
        known = baseline.error(key) is not None
        return Verdict(key, Status.STILL_FAILING if known else Status.FAILED, error, before_ns)
    if after:
        error = baseline.error(key)
        if error is None:
            return Verdict(key, Status.NEW, contender_ns=after[0].time)
        return Verdict(key, Status.FIXED, f"was: {error}", contender_ns=after[0].time)
    if not before and baseline.error(key) is None:
        return Verdict(key, Status.LEFT_OUT, "ran on neither side")
    if reason := excuse(baseline.names[key]):
        return Verdict(key, Status.LEFT_OUT, reason, before_ns)
    skipped = contender.history(key)
    reason = (
        f"skipped: {skipped[0].skipped}"
        if skipped
        else "not in the contender; if that is meant, use --benchmark_filter or --allow-missing"
    )
    return Verdict(key, Status.MISSING, reason, before_ns)
