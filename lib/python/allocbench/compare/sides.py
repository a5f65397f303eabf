"""One side of a comparison: a result file, an executable, a folder of either, or a suite."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import mode

from allocbench._support.errors import InputError
from allocbench.programs.folders import find_programs, split
from allocbench.programs.row_names import PATH_NAMES_KEY, short_name
from allocbench.programs.runner import Program, locate
from allocbench.programs.suites import Suite, find_program
from allocbench.results.run import Result, Run, load_run


@dataclass
class Side:
    name: str
    program: Program | None = None
    files: Sequence[Path] = ()
    runs: list[Run] = field(default_factory=list)  # the processes that were asked for every row
    names: dict[str, str] = field(default_factory=dict)  # each row's name, by its key
    results: dict[str, list[Result]] = field(default_factory=dict)  # one for each process
    folder: dict[str, Program] = field(default_factory=dict)  # if it is a folder of programs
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
        if not tests and (folder := find_programs(path, flags, timeout)):
            return cls(name, files=[program.path for program in folder.values()], folder=folder)
        if program := find_program(path, tests, flags, timeout):
            return cls(name, program, [path])
        if not path.is_dir():
            return cls(name, files=[path])
        files = sorted([*path.glob("*.json"), *path.glob("*.json.gz")])
        if not files:
            raise InputError(f"{name}: a folder with no .json files, benchmark programs or tests")
        return cls(name, files=files)

    @property
    def is_runnable(self) -> bool:
        return bool(self.program or self.folder)

    def load(self) -> None:
        if not (self.is_runnable or self.runs):
            for file in self.files:
                self.add_run(load_run(file))

    def by_program(self) -> dict[str, "Side"]:
        """A side for each program of a folder, or of a folder's recording. Otherwise empty."""
        self.load()
        sides = {name: Side(str(one.path), one, [one.path]) for name, one in self.folder.items()}
        for run in self.runs:
            for name, part in split(run).items():
                sides.setdefault(name, Side(self.name)).add_run(part)
        return sides

    def add_run(self, run: Run) -> None:
        for process in run.processes or [run]:
            self.runs.append(process)
            for key, result in process.rows.items():
                self.add_result(key, result)

    def add_result(self, key: str, result: Result) -> None:
        self.names.setdefault(key, result.name)
        self.results.setdefault(key, []).append(result)
        self._measured.pop(key, None)

    def name_by_path(self, shared: Collection[str]) -> None:
        """Give pytest's rows of these short names their path names, in runs to come as well."""
        if isinstance(suite := self.program, Suite):
            flags = [*suite.flags, *(f"--allocbench-by-path={name}" for name in shared)]
            self.program = replace(suite, flags=flags)
        listed = self.runs[0].context.get(PATH_NAMES_KEY, "") if self.runs else ""
        for name in listed.splitlines():
            if (short := short_name(name)) in shared and short in self.names:
                del self.names[short]
                for result in self.results.pop(short):
                    self.add_result(name, replace(result, name=name))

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
            usual = mode([result.conditions for result in results]) if len(results) > 1 else None
            self._measured[key] = [
                result for result in results if usual in (None, result.conditions)
            ]
        return self._measured[key]
