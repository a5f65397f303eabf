"""All that passes between measuring and judging: `Measurements` one way, and `Need` back."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from statistics import fmean, median

from allocbench.compare.sides import Side
from allocbench.programs.row_names import shared_names


@dataclass(frozen=True)
class TurnTimes:
    """One row in one pair of processes. Times are ns for one item."""

    baseline: Sequence[float]
    contender: Sequence[float]
    first: int = 0  # the side that began: 0 is the baseline
    operations: int = 1  # in each turn
    seconds: float = 0.0
    preparing_seconds: float = 0.0

    @cached_property
    def change(self) -> float:
        """The median, setting each turn against the ones before and after it."""
        later = self.baseline[1:], self.contender[1:]
        across = (self.baseline, later[1]) if self.first else (later[0], self.contender)
        neighbours = [*zip(self.baseline, self.contender, strict=True), *zip(*across, strict=False)]
        return median(math.log(after / before) for before, after in neighbours)

    @cached_property
    def mean_change(self) -> float:
        return math.log(sum(self.contender) / sum(self.baseline))


@dataclass(frozen=True)
class Round:
    rows: int
    seconds: float
    in_turns: bool


@dataclass(frozen=True)
class Measurements:
    baseline: Side
    contender: Side
    selected: Callable[[str], bool] = lambda name: True
    rounds: list[Round] = field(default_factory=list)  # none if both sides are files
    # The rows that take turns. Entry n belongs with result n in each side's history.
    pairs: dict[str, list[TurnTimes]] = field(default_factory=dict)
    failed_in_pair: dict[str, str] = field(default_factory=dict)  # each row's error
    repeats: Counter[str] = field(default_factory=Counter)  # each row's rounds after --runs

    @property
    def sides(self) -> tuple[Side, Side]:
        return self.baseline, self.contender

    def agree_on_names(self, listed: Iterable[str] = ()) -> bool:
        """A test that one side names by its path is named so by both. Whether there is any."""
        shared = shared_names([*self.baseline.names, *self.contender.names, *listed])
        for side in self.sides if shared else ():
            side.name_by_path(shared)
        return bool(shared)

    def has_uneven_turns(self, key: str, threshold: float) -> bool:
        """Whether the row's means have changed by much more than its medians."""
        gaps = [pair.mean_change - pair.change for pair in self.pairs[key]]
        return abs(fmean(gaps)) > threshold / 2

    def selected_keys(self) -> list[str]:
        names = self.baseline.names | self.contender.names
        return [key for key, name in names.items() if self.selected(name)]

    def is_timed(self, key: str) -> bool:
        """Whether both sides have a time for the row."""
        return bool(self.baseline.measured(key) and self.contender.measured(key))

    def can_repeat(self, key: str) -> bool:
        return self.is_timed(key) and all(side.error(key) is None for side in self.sides)


class Need(IntEnum):
    """How much a row needs another round."""

    NONE = 0
    DOUBT = 1  # to guard the row, or to confirm what it shows
    SUSPECT = 2  # it may be a regression
    MUST = 3  # whatever the budget
