"""One side of a comparison: a result file, a folder of them, or an executable."""

import shutil
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from allocbench.compare.filters import exact_filters
from allocbench.errors import InputError
from allocbench.results import Result, Run, load_run
from allocbench.runner import Program, is_program


@dataclass
class Side:
    name: str
    program: Program | None = None
    files: Sequence[Path] = ()
    runs: list[Run] = field(default_factory=list)  # whole runs, one for each process
    fresh: dict[str, list[Result]] = field(default_factory=dict)  # suspects, measured again

    @classmethod
    def locate(cls, name: str, flags: Sequence[str], timeout: float | None) -> "Side":
        path = Path(name)
        if not path.exists() and (on_path := shutil.which(name)):
            path = Path(on_path)
        if is_program(path):
            return cls(name, Program(path, flags, timeout), [path])
        if not path.is_dir():
            return cls(name, files=[path])
        files = sorted([*path.glob("*.json"), *path.glob("*.json.gz")])
        if not files:
            raise InputError(f"{name}: a folder with no .json files")
        return cls(name, files=files)

    def load(self) -> None:
        if self.program is None and not self.runs:
            self.runs = [load_run(file) for file in self.files]

    def keys(self) -> dict[str, str]:
        """Each row's key and name."""
        return {key: row.name for run in self.runs for key, row in run.rows.items()}

    def history(self, key: str) -> list[Result]:
        """Every result for a row, one for each process."""
        return [run.rows[key] for run in self.runs if key in run.rows] + self.fresh.get(key, [])

    def error(self, key: str) -> str | None:
        return next((row.error for row in self.history(key) if row.error is not None), None)

    def measured(self, key: str) -> list[Result]:
        """The results that have a time, less those where the row fell back to another clock."""
        rows = [row for row in self.history(key) if row.measured]
        return rows if len(rows) < 2 else [row for row in rows if row.mode == rows[0].mode]

    def evidence(self, key: str) -> list[Result]:
        """What a verdict rests on. The run that raised a suspicion cannot also confirm it."""
        rows = self.measured(key)
        return rows[1:] if key in self.fresh and len(rows) > 1 else rows

    def measure_again(self, keys: Collection[str]) -> None:
        if self.program is None:
            return
        names = self.keys()
        found: dict[str, Result] = {}
        for pattern in exact_filters(names[key] for key in keys):
            found |= self.program.run(f"--benchmark_filter={pattern}").rows
        for key in keys:
            if key not in found:
                raise InputError(f"{self.name} did not run '{key}' when asked to measure it again")
            self.fresh.setdefault(key, []).append(found[key])
