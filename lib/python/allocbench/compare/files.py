"""Compares two runs that are already loaded, for other commands."""

from allocbench.compare.engine import Options, compare
from allocbench.compare.sides import Side
from allocbench.compare.verdict import Verdict
from allocbench.results import Run


def compare_runs(before: Run, after: Run) -> list[Verdict]:
    """Every row's verdict by the default rule, worst first. Runs of unlike machines are allowed."""
    sides = (Side(run.source, runs=list(run.processes or [run])) for run in (before, after))
    return compare(next(sides), next(sides), Options(force=True)).verdicts
