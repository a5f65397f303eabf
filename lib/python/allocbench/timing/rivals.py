"""Lets the tests that differ only in `strategy` take turns.

Tests cannot run interleaved, as each has fixtures and a state of its own. But a test may hand over
every strategy of its point. The first such test races them, and the others collect their times.
"""

from collections.abc import Iterable, Mapping

import pytest
from _pytest.skipping import evaluate_skip_marks, evaluate_xfail_marks

from allocbench.results.record import RowRecord
from allocbench.timing.measurement import Measurement
from allocbench.timing.parameters import parameter_value
from allocbench.timing.reference import verdicts
from allocbench.timing.sampling import Job, race, wait_for_gpus


class Rivals:
    def __init__(self, records: Iterable[tuple[pytest.Item, RowRecord]]) -> None:
        """Of the tests that are to run."""
        points: dict[object, list[pytest.Item]] = {}
        self._waiting: dict[pytest.Item, list[pytest.Item]] = {}
        for test, record in records:
            point = record.group, frozenset(record.parameters.items())
            self._waiting[test] = points.setdefault(point, [])
            self._waiting[test].append(test)
        self._raced: dict[pytest.Item, tuple[object, Measurement]] = {}

    def measure(self, test: pytest.Item, jobs: Mapping[str, Job | None]) -> Measurement | None:
        """The test's time from a race, or None if it has to be measured alone."""
        if test in (waiting := self._waiting.get(test, [])):
            rivals = [test, *filter(_is_plain, waiting[waiting.index(test) + 1 :])]
            waiting.clear()
            entered = {one: job for one in rivals if (job := jobs.get(strategy_of(one)))}
            stream = entered[test].stream
            entered = {one: job for one, job in entered.items() if job.stream == stream}
            outcomes = race(list(entered.values())) if len(entered) > 1 else []
            for (one, entry), outcome in zip(entered.items(), outcomes, strict=False):
                if isinstance(outcome, Measurement):  # an error is to be raised in its own test
                    self._raced[one] = _figures(entry), outcome
        figures, measurement = self._raced.pop(test, (None, None))
        if (job := jobs[strategy_of(test)]) is None or figures != _figures(job):
            return None
        for call in filter(None, (job.setup, job.operation)):  # the test may look at the output
            wait_for_gpus()
            call()
        wait_for_gpus()
        return measurement


def own_job(
    test: pytest.Item, jobs: Mapping[str, Job | None], reference: object, tolerance: float | None
) -> tuple[Job, str]:
    """The job of the test's strategy, and why it is unchecked, if it is. Or fails, or skips."""
    __tracebackhide__ = True
    name, right = strategy_of(test), str(parameter_value(reference, ""))
    if name not in jobs:
        pytest.fail(
            f"the test's parameter `strategy` must name one of {', '.join(jobs)}, not {name!r}"
        )
    if reference is not None and right not in jobs:
        pytest.fail(f"the reference {right!r} is not in the dict of strategies")
    if (job := jobs[name]) is None:
        pytest.skip("the strategy is left out here")
    if reference is None or name == right:
        return job, ""
    pair = {one: given for one in (right, name) if (given := jobs[one])}
    found = verdicts(pair, right, tolerance)
    for verdict in found.values():
        if verdict.error:
            pytest.fail(verdict.error)
    return job, found[name].note


def strategy_of(test: pytest.Item) -> str:
    """Its key among the jobs, or nothing."""
    given = getattr(getattr(test, "callspec", None), "params", {})
    return str(parameter_value(given.get("strategy", ""), ""))


def _is_plain(test: pytest.Item) -> bool:
    return not (evaluate_skip_marks(test) or evaluate_xfail_marks(test))


def _figures(job: Job) -> object:
    """The settings that two tests can be seen to share."""
    return [callable(value) or value for value in vars(job).values()]
