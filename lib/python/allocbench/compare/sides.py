"""One side of a comparison: a result file, a folder of them, an executable or a pytest suite."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import mode

from allocbench._support.errors import InputError
from allocbench.programs.runner import Program, locate
from allocbench.programs.suites import find_program
from allocbench.results.run import Result, Run, load_run


@dataclass
class Side:
    name: str
    program: Program | None = None
    files: Sequence[Path] = ()
    runs: list[Run] = field(default_factory=list)  # the processes that were asked for every row
    names: dict[str, str] = field(default_factory=dict)  # each row's name, by its key
    results: dict[str, list[Result]] = field(default_factory=dict)  # one for each process
    _measured: dict[str, list[Result]] = field(default_factory=dict)  # a cache of `measured`

    def __post_init__(self) -> None:
        given, self.runs = self.runs, []
        for run in given:
            self.add_run(run)

    @classmethod
    def locate(
        cls, name: str, tests: Path | None, flags: Sequence[str], timeout: float | None
    ) -> "Side":
        path = locate(name)
        if program := find_program(path, tests, flags, timeout):
            return cls(name, program, [path])
        if not path.is_dir():
            return cls(name, files=[path])
        files = sorted([*path.glob("*.json"), *path.glob("*.json.gz")])
        if not files:
            raise InputError(f"{name}: a folder with no .json files and no tests")
        return cls(name, files=files)

    def load(self) -> None:
        if self.program is None and not self.runs:
            for file in self.files:
                self.add_run(load_run(file))

    def add_run(self, run: Run) -> None:
        for process in run.processes or [run]:
            self.runs.append(process)
            for key, result in process.rows.items():
                self.add_result(key, result)

    def add_result(self, key: str, result: Result) -> None:
        self.names.setdefault(key, result.name)
        self.results.setdefault(key, []).append(result)
        self._measured.pop(key, None)

    def drop_results(self, key: str) -> None:
        self.results[key], self._measured[key] = [], []

    def history(self, key: str) -> list[Result]:
        return self.results.get(key, [])

    def error(self, key: str) -> str | None:
        errors = (result.error for result in self.history(key))
        return next((error for error in errors if error is not None), None)

    def measured(self, key: str) -> list[Result]:
        """The results that have a time, less those where the row fell back to another clock."""
        if key not in self._measured:
            results = [result for result in self.history(key) if result.measured]
            usual = mode([result.mode for result in results]) if len(results) > 1 else None
            self._measured[key] = [result for result in results if usual in (None, result.mode)]
        return self._measured[key]
