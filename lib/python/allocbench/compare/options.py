"""What the user may choose about a comparison."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Options:
    threshold: float = 0.05
    memory_threshold: float = 0.0
    alpha: float = 0.01
    drift: float | None = None
    runs: int = 1
    rounds: int = 30
    budget: float | None = None  # seconds
    filter: str = ""
    force: bool = False
    allow_missing: bool = False
    allow_inconclusive: bool = False
    fail_inconclusive: bool = False
    save: Path | None = None

    @property
    def filter_flags(self) -> list[str]:
        return [f"--benchmark_filter={self.filter}"] if self.filter else []
