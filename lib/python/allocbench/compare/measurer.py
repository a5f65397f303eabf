"""Gathers both sides' results: in turns where rows can take them, else in whole processes."""

import time
from collections.abc import Collection, Sequence
from dataclasses import replace
from statistics import median

from allocbench.compare.comparable import spoiled_by
from allocbench.compare.evidence import Evidence, Turns
from allocbench.compare.filters import exact_filters, matcher
from allocbench.compare.options import Options
from allocbench.compare.player import list_rows
from allocbench.compare.sides import Side
from allocbench.compare.turns import Entrant, Match, play
from allocbench.compare.verdict import Round
from allocbench.errors import InputError
from allocbench.results import Result
from allocbench.runner import NothingRanError, Program
from allocbench.text import count, notice, shorten


def in_turn(baseline: Side, contender: Side, turn: int) -> tuple[Side, Side]:
    """AB, BA, AB...: a machine that warms up or slows down treats both sides alike."""
    return (contender, baseline) if turn % 2 else (baseline, contender)


class Measurer:
    def __init__(self, baseline: Side, contender: Side, options: Options) -> None:
        self.sides = baseline, contender
        self.rounds: list[Round] = []
        # The rows that take turns. Entry n belongs with result n in each side's history.
        self.pairs: dict[str, list[Turns]] = {}
        self._options = options
        self._failed_in_pair: dict[str, str] = {}
        self._skipped_in_pair: tuple[dict[str, Result], dict[str, Result]] = {}, {}
        self._suspected: set[str] = set()

    def begin(self) -> None:
        """Load the files, and give every row of an executable its first --runs processes."""
        for side in self.sides:  # files first: a bad one should not cost a run
            side.load()
        if not any(side.program for side in self.sides):
            return
        if not (entrants := self._entrants()):
            for _ in range(self._options.runs):
                self._run_everything()
            return
        self._first_pair(entrants)
        for _ in range(self._options.runs - 1):
            self.again([key for key in self.sides[1].names if self.is_comparable(key)])

    def finish(self) -> None:
        """Turns are too short to stand for a run, so --save costs a process of its own."""
        program, path = self.sides[1].program, self._options.save
        if program and path and self.rounds[0].in_turns:
            notice(f"running {self.sides[1].name} for --save")
            program.run(*self._options.filter_flags, save=path)

    def again(self, keys: Sequence[str]) -> None:
        """One more process of each executable, for these rows."""
        start = time.monotonic()
        notice(f"measuring {count(len(keys), 'row')} again (round {len(self.rounds) + 1})")
        paired = [key for key in keys if key in self.pairs]
        names = self.sides[0].names
        for pattern in exact_filters(names[key] for key in paired):
            selects = matcher(pattern)
            entrants = [
                Entrant(side.program, [name for name in side.names.values() if selects(name)])
                for side in self.sides
                if side.program
            ]
            match = self._play(entrants, [f"--benchmark_filter={pattern}"])
            for key in paired:
                if selects(names[key]):
                    self._keep(match, key)
        self._run_alone([key for key in keys if key not in self.pairs])
        self._suspected.update(keys)
        self.rounds.append(Round(len(keys), time.monotonic() - start, bool(paired)))

    def is_comparable(self, key: str) -> bool:
        return all(side.measured(key) and side.error(key) is None for side in self.sides)

    def evidence(self, key: str) -> Evidence:
        """What a verdict rests on. Spoiled results count only where there are no others."""
        if pairs := self.pairs.get(key):
            rounds = list(zip(*(side.history(key) for side in self.sides), pairs, strict=True))
            if not self._options.force:
                rounds = [one for one in rounds if not any(map(spoiled_by, one[:2]))] or rounds
            baseline, contender, turns = zip(*rounds, strict=True)
            return Evidence(baseline, contender, turns)
        before, after = (self._sound(side.measured(key)) for side in self.sides)
        stored = bool(self.sides[1].program and not self.sides[0].program)
        if stored and key in self._suspected and len(after) > 1:
            after = after[1:]  # the run that raised a suspicion cannot also confirm it
        return Evidence(before, after, back_to_back=stored)

    def warnings(self) -> list[str]:
        return [
            f"{key} failed beside the other process, so it was measured alone: {shorten(why, 300)}"
            for key, why in self._failed_in_pair.items()
            if all(side.error(key) is None for side in self.sides)
        ]

    def _sound(self, results: list[Result]) -> list[Result]:
        sound = [result for result in results if self._options.force or not spoiled_by(result)]
        return sound or results

    def _entrants(self) -> list[Entrant]:
        """Both sides, or neither if one cannot take turns."""
        programs = [side.program for side in self.sides if isinstance(side.program, Program)]
        entrants = []
        for program in programs if len(programs) == 2 else ():
            if (names := list_rows(program, self._options.filter_flags)) is None:
                notice(f"{program.path} offers no turns, so whole processes alternate")
                return []
            entrants.append(Entrant(program, names))
        return entrants

    def _run_everything(self) -> None:
        start = time.monotonic()
        for side in in_turn(*self.sides, len(self.rounds)):
            if side.program:
                notice(f"running {side.name}")
                save = self._options.save if side is self.sides[1] and not self.rounds else None
                side.add_run(side.program.run(*self._options.filter_flags, save=save))
        self.rounds.append(Round(len(self.sides[1].names), time.monotonic() - start, False))

    def _play(self, entrants: Sequence[Entrant], flags: Sequence[str]) -> Match:
        return play(entrants, flags, len(self.rounds) % 2, self._options.threshold)

    def _first_pair(self, entrants: Sequence[Entrant]) -> None:
        start = time.monotonic()
        notice(f"running {' and '.join(side.name for side in self.sides)} in turns")
        match = self._play(entrants, self._options.filter_flags)
        for side, run, skipped in zip(self.sides, match.runs, self._skipped_in_pair, strict=True):
            side.runs.append(run)
            side.names.update({key: result.name for key, result in run.rows.items()})
            skipped.update({key: result for key, result in run.rows.items() if result.skipped})
        keys = self.sides[0].names | self.sides[1].names
        alone = []
        for key in keys:
            results = [(side, side.runs[0].rows[key]) for side in self.sides if key in side.names]
            if all(result.skipped for _, result in results):
                for side, result in results:
                    side.add_result(key, result)
            elif not self._keep(match, key):
                alone.append(key)
        if alone:
            notice(f"measuring {count(len(alone), 'row')} in whole processes")
            self._run_alone(alone)
        self.rounds.append(Round(len(keys), time.monotonic() - start, True))

    def _keep(self, match: Match, key: str) -> bool:
        """Record a row's turns. One that did not run beside the other process leaves the pairs."""
        results = [run.rows[key] for run in match.runs if key in run.rows]
        if len(results) < 2 or not all(result.measured for result in results):
            if errors := [result.error for result in results if result.error is not None]:
                self._failed_in_pair[key] = errors[-1]
            self.pairs.pop(key, None)
            for side in self.sides:
                side.results.pop(key, None)
            return False
        if not (turns := match.turns.get(key)):
            return False
        self.pairs.setdefault(key, []).append(turns)
        for side, result, times in zip(
            self.sides, results, (turns.baseline, turns.contender), strict=True
        ):
            usual = replace(result, time=median(times), times=(), deviation=None, median=None)
            side.add_result(key, usual)
        return True

    def _run_alone(self, keys: Collection[str]) -> None:
        for side in in_turn(*self.sides, len(self.rounds)):
            if not side.program:
                continue
            skipped = self._skipped_in_pair[side is self.sides[1]]
            own = [key for key in keys if key in side.names]
            found: dict[str, Result] = {}
            for pattern in exact_filters(side.names[key] for key in own):
                try:
                    found |= side.program.run(f"--benchmark_filter={pattern}").rows
                except NothingRanError:
                    selects = matcher(pattern)
                    if not all(key in skipped for key in own if selects(side.names[key])):
                        raise
            for key in own:
                if not (result := found.get(key) or skipped.get(key)):
                    raise InputError(f"{side.name} did not run '{key}' when asked for it again")
                side.add_result(key, result)
