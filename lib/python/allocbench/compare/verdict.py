"""What a comparison concludes."""

from collections import Counter
from dataclasses import dataclass
from enum import Enum


class Status(Enum):
    """In the order of the output: worst first."""

    FAILED = "failed"
    MISSING = "missing"
    SLOWER = "slower"
    MORE_MEMORY = "more memory"
    INCONCLUSIVE = "inconclusive"
    STILL_FAILING = "still failing"
    NEW = "new"
    FIXED = "fixed"
    FASTER = "faster"
    OK = "ok"
    LEFT_OUT = "left out"


REGRESSIONS = frozenset({Status.FAILED, Status.MISSING, Status.SLOWER, Status.MORE_MEMORY})


@dataclass(slots=True)
class Verdict:
    name: str
    status: Status
    reason: str = ""
    baseline_ns: float | None = None
    contender_ns: float | None = None
    change: float | None = None  # 0.07 is 7% slower
    p_value: float | None = None
    evidence: str | None = None
    processes: tuple[int, int] | None = None
    reserved_bytes: tuple[int, int] | None = None


@dataclass(frozen=True)
class Comparison:
    baseline: str
    contender: str
    threshold: float
    verdicts: list[Verdict]  # worst first
    warnings: list[str]
    failing: frozenset[Status]

    def counts(self) -> dict[Status, int]:
        tally = Counter(verdict.status for verdict in self.verdicts)
        return {status: tally[status] for status in Status if tally[status]}

    @property
    def failed(self) -> bool:
        return any(verdict.status in self.failing for verdict in self.verdicts)
