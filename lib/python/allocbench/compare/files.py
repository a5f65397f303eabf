"""Compares two runs that are already loaded, for other commands."""

from allocbench.compare.engine import compare
from allocbench.compare.options import Options
from allocbench.compare.sides import Side
from allocbench.compare.verdict import Verdict
from allocbench.results import Run


def compare_runs(before: Run, after: Run) -> list[Verdict]:
    """Every row's verdict by the default rule, worst first. Runs of unlike machines are allowed."""
    baseline, contender = (Side(run.source, runs=[run]) for run in (before, after))
    return compare(baseline, contender, Options(), refuse=False).verdicts
