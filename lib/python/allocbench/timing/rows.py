"""The tests that use `gpu_benchmark`. Each is a row, from its collection to the summary."""

import os
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from allocbench._support.errors import InputError
from allocbench._support.files import check_outputs, write_output
from allocbench._support.text import count, table
from allocbench._support.units import byte_size, duration
from allocbench.programs.filters import matcher
from allocbench.programs.process import TURNS_VARIABLE
from allocbench.results.run import Entry
from allocbench.timing import record
from allocbench.timing.measurement import Measurement

if TYPE_CHECKING:
    from _pytest.terminal import TerminalReporter

# Loading the compiled module also offers turns to a comparison, if one has started this process.
try:
    from allocbench.timing.sampling import measure, sampler
except ImportError as error:
    _MISSING = str(error)
else:
    _MISSING = ""

_HEADER = ("Row", "Time", "Clock", "Host", "Device", "Memory", "Noise", "Notes")


def row_name(test: pytest.Item) -> str:
    """Such as `test_model/test_step[32]`. It has no folder, so it is the same in any checkout."""
    path, bracket, parameters = test.nodeid.partition("::")[2].partition("[")
    return f"{test.path.stem}/{path.replace('::', '/')}{bracket}{parameters}"


def _is_row(test: pytest.Item) -> bool:
    return "gpu_benchmark" in getattr(test, "fixturenames", ())


class Rows:
    """A pytest plugin."""

    def __init__(self, config: pytest.Config) -> None:
        self._config, self._filter = config, config.getoption("allocbench_filter")
        # Taken out of the environment, or a test's own child process would try to take turns too.
        self._in_turns = os.environ.pop(TURNS_VARIABLE, None) is not None
        self._record = None
        try:
            self._selects = matcher(self._filter or "")
            if out := config.getoption("allocbench_out"):
                if getattr(config.option, "numprocesses", None):
                    raise InputError("tests that run at once disturb each other's times: add -n 0")
                check_outputs([Path(out)], [])
                self._record = record.Record(Path(out).absolute(), growing=self._in_turns)
        except InputError as error:
            raise pytest.UsageError(f"allocbench: {error}") from error
        self._machine: dict[str, str] = {}
        self._names: dict[str, str] = {}  # these three go by the test's id
        self._measurements: dict[str, Measurement] = {}
        self._mishaps: dict[str, Entry] = {}
        self._passed: list[tuple[str, Measurement]] = []
        self._skipped: Counter[str] = Counter()
        self._remarks: list[str] = []

    def timer_for(self, test: pytest.Item) -> Callable[..., Measurement]:
        if test.nodeid not in self._names:  # it asked for the fixture only as it ran
            self._begin(test)

        def gpu_benchmark(operation: Callable[[], object], **settings: Any) -> Measurement:
            __tracebackhide__ = True
            if test.nodeid in self._measurements:
                pytest.fail("call gpu_benchmark once in a test: parametrize it to time more")
            self._measurements[test.nodeid] = measure(operation, **settings, _takes_turns=True)
            return self._measurements[test.nodeid]

        return gpu_benchmark

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        if self._filter is not None:
            wanted = {test for test in items if _is_row(test) and self._selects(row_name(test))}
            self._config.hook.pytest_deselected(items=[one for one in items if one not in wanted])
            items[:] = [test for test in items if test in wanted]

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool | None:
        listing = self._config.getoption("allocbench_list")
        if not listing or session.testsfailed:
            return None
        names = "".join(f"{row_name(test)}\n" for test in session.items if _is_row(test))
        write_output(Path(listing), names.encode())
        return True

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        """Before the test's other fixtures, which would fail with no GPU."""
        if _is_row(item):
            self._begin(item)

    def _begin(self, test: pytest.Item) -> None:
        self._names[test.nodeid] = row_name(test)
        if self._record and not self._machine and not _MISSING:
            self._machine = sampler.start_run()  # in turns, this waits for leave to use the GPU
        reason = _MISSING
        if not (reason or sampler.gpu_count() or self._config.getoption("allocbench_without_gpu")):
            reason = "there is no usable GPU"
        if reason:
            self._skipped[reason] += 1
            pytest.skip(reason)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if (test := report.nodeid) not in self._names:
            return
        if not report.passed:
            mishap = record.failed if report.failed else record.skipped
            self._mishaps.setdefault(test, mishap(_cause(report)))
        if report.when != "teardown":
            return
        name, measurement = self._names.pop(test), self._measurements.pop(test, None)
        entry = self._mishaps.pop(test, None)
        if entry is None and measurement:
            self._passed.append((name, measurement))
            entry = record.measured(measurement)
        if self._record:
            self._record.add(name, entry or record.skipped("the test did not call gpu_benchmark"))

    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        if self._record is None:
            return
        ran = exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED)
        # The file may be a baseline, which a run that has nothing to say must not replace.
        if not (ran and (self._passed or session.testsfailed or self._in_turns)):
            cause = "no row was measured" if ran else "the tests did not all run"
            self._remarks.append(f"did not write {self._record.path}: {cause}")
            return
        try:
            self._record.close(self._machine, self._filter or "")
        except InputError as error:
            self._remarks.append(f"error: {error}")
            session.exitstatus = pytest.ExitCode.INTERNAL_ERROR
        else:
            self._remarks.append(f"wrote {self._record.path}")

    def pytest_terminal_summary(self, terminalreporter: "TerminalReporter") -> None:
        if self._passed:
            terminalreporter.section("allocbench")
            lines = [_HEADER, *(_cells(*row) for row in self._passed)]
            terminalreporter.line(table(lines, right=(1, 3, 4, 5, 6)))
        for reason, tests in self._skipped.items():
            terminalreporter.line(f"allocbench: skipped {count(tests, 'test')}: {reason}")
        for remark in self._remarks:
            terminalreporter.line(f"allocbench: {remark}")


def _cause(report: pytest.TestReport) -> str:
    if isinstance(report.longrepr, tuple):
        return report.longrepr[2].removeprefix("Skipped: ")
    crash = getattr(report.longrepr, "reprcrash", None)
    return str(crash.message if crash else report.longreprtext[-300:])


def _cells(name: str, row: Measurement) -> tuple[str, ...]:
    return (
        name,
        duration(row.time_ns),
        row.clock,
        *("" if time is None else duration(time) for time in (row.host_ns, row.device_ns)),
        "" if row.peak_bytes is None else byte_size(row.peak_bytes),
        "" if row.noise is None else f"{row.noise:.1%}",
        "; ".join(row.notes),
    )
