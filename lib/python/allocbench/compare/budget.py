"""Shares a comparison's time among the rows that would gain from another round."""

from collections.abc import Collection, Mapping
from enum import IntEnum

_DEFAULT_SECONDS, _DEFAULT_FIRST_ROUNDS = 55.0, 5
_SHARE_FOR_ALL = 0.5  # the rest goes to suspects first


class Need(IntEnum):
    NONE = 0
    DOUBT = 1  # to guard the row, or to confirm what it shows
    SUSPECT = 2  # it may be a regression
    MUST = 3  # whatever the budget


class Budget:
    def __init__(
        self, seconds: float | None, keys: Collection[str], first: float, runs: int = 1
    ) -> None:
        """`first` is how long it took to measure all of `keys`, `runs` times."""
        self._seconds = seconds or max(_DEFAULT_SECONDS, _DEFAULT_FIRST_ROUNDS * first)
        self._rounds = [(frozenset(keys), first / runs)] * runs

    def spend(self, keys: Collection[str], seconds: float) -> None:
        self._rounds.append((frozenset(keys), seconds))

    def choose(self, needs: Mapping[str, Need]) -> list[str]:
        """The rows of the next round. Empty if the comparison should end."""
        wanted, urgent, required = (
            [key for key, need in needs.items() if need >= least]
            for least in (Need.DOUBT, Need.SUSPECT, Need.MUST)
        )
        if self._fits(wanted, _SHARE_FOR_ALL if Need.SUSPECT in needs.values() else 1):
            return wanted
        return urgent if self._fits(urgent, 1) else required

    def _fits(self, keys: Collection[str], share: float) -> bool:
        """A round should take no longer than the latest that had all of its rows."""
        cost = next(seconds for rows, seconds in reversed(self._rounds) if rows.issuperset(keys))
        return sum(seconds for _, seconds in self._rounds) + cost <= share * self._seconds
