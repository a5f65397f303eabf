"""False alarms and catches on a simulated machine, whose noise owes nothing to the rule."""

import math
import random
from pathlib import Path

import pytest

from allocbench.compare import measurer
from allocbench.compare.command import compare
from allocbench.compare.measurements import TurnTimes
from allocbench.compare.options import Options
from allocbench.compare.sides import Side
from allocbench.compare.turns import PairResult
from allocbench.compare.verdict import REGRESSIONS, Status
from allocbench.programs.filters import matcher
from allocbench.programs.runner import Program
from allocbench.results.run import Result, Run

# How far two processes of one program differ, as a root mean square: one after the other, and in
# turns. The host-bound sizes, and the upload's, are those of a prototype on an H200.
KINDS = {
    "pool": ("host", 0.13, 0.011),
    "churn": ("host", 0.11, 0.013),
    "malloc_async": ("host", 0.20, 0.022),
    "malloc": ("host", 0.16, 0.012),
    "small_memset": ("total", 0.05, 0.031),
    "pageable": ("total", 0.20, 0.018),
    "gpu_upload": ("total", 0.024, 0.005),
    "gpu_kernel": ("total", 0.007, 0.004),
    "gpu_memset": ("device", 0.007, 0.002),
    "gpu_copy": ("device", 0.003, 0.002),
}
NAMES = [f"{kind}/{index}" for kind in KINDS for index in range(5)]
START_SECONDS, ROW_SECONDS = 0.7, 0.06  # for each process


def kind_of(name):
    return KINDS[name.partition("/")[0]]


class Machine:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.seconds = 0.0

    def monotonic(self):
        return self.seconds

    def noise(self, size):
        """Student's t with four degrees of freedom, whose tails are far heavier than a bell's."""
        return size * self.random.gauss(0, 1) / math.sqrt(self.random.gammavariate(2, 1))

    def process(self, names, slowdowns):
        """Half of a row's variance is shared with the other rows of its process."""
        self.seconds += START_SECONDS + ROW_SECONDS * len(names)
        shared, rows = self.noise(1), {}
        for name in names:
            clock, apart, _ = kind_of(name)
            time = 1e5 * slowdowns.get(name, 1) * math.exp(apart * (shared + self.noise(1)) / 2)
            host = 4000 if name.startswith("gpu") else time
            counters = {"samples": 30, "noise": 0.004, "host_ns": host}
            rows[name] = Result(name, time, counters=counters, clock=clock, cache="hot")
        return Run("simulation", {}, rows)

    def run_pair(self, programs, first):
        names = programs[0].names
        old, new = (listed.program.slowdowns for listed in programs)
        pair = PairResult([self.process(names, old), self.process(names, new)])
        for name in names:
            ratio = new.get(name, 1) * math.exp(self.noise(kind_of(name)[2]))
            pair.turns[name] = TurnTimes([1e5], [1e5 * ratio], first)
        return pair


class SimulatedPairs:
    """Has none waiting, so each round starts a pair."""

    def __init__(self, programs, *_):
        self.programs = programs

    def __len__(self):
        return 0

    def run_next(self, _names, first, _threshold):
        return self.programs[0].program.machine.run_pair(self.programs, first)

    def close(self):
        self.programs = None


class SimulatedProgram(Program):
    def __init__(self, machine, slowdowns):
        super().__init__(Path("simulation"))
        vars(self).update(machine=machine, slowdowns=slowdowns)

    def run(self, flag="", save=None):
        names = list(filter(matcher(flag.partition("=")[2]), NAMES))
        return self.machine.process(names, self.slowdowns)


@pytest.fixture
def simulate(monkeypatch):
    def run(pairing, seed, slowdowns, **options):
        machine = Machine(seed)
        monkeypatch.setattr(measurer, "time", machine)
        monkeypatch.setattr(measurer, "Pairs", SimulatedPairs)
        monkeypatch.setattr(measurer, "notice", lambda _: None)
        listing = NAMES if pairing == "turns" else None
        monkeypatch.setattr(measurer, "list_rows", lambda *_: [listing] * 2)
        old, new = SimulatedProgram(machine, {}), SimulatedProgram(machine, slowdowns)
        stored = {"baseline": 8, "files": 1}.get(pairing, 0)
        sides = (
            Side("old", runs=[old.run() for _ in range(stored)]) if stored else Side("old", old),
            Side("new", runs=[new.run()]) if pairing == "files" else Side("new", new),
        )
        return compare(*sides, Options(**options))

    return run


def named(comparison, statuses=REGRESSIONS):
    return {verdict.name for verdict in comparison.verdicts if verdict.status in statuses}


def seconds(comparison):
    return sum(one.seconds for one in comparison.rounds)


def test_a_program_against_itself_in_turns(simulate):
    comparisons = [simulate("turns", seed, {}) for seed in range(100)]
    assert sum(comparison.exit_status != 0 for comparison in comparisons) <= 1
    doubtful = sum(len(named(comparison, {Status.INCONCLUSIVE})) for comparison in comparisons)
    assert doubtful <= 0.02 * 100 * len(NAMES)
    assert max(map(seconds, comparisons)) <= 60


@pytest.mark.parametrize(
    ("pairing", "planted", "growth", "threshold", "share"),
    [
        ("turns", [f"{kind}/0" for kind in KINDS], 1.1, 0.05, 0.95),
        ("turns", ["gpu_memset/0", "gpu_copy/0"], 1.02, 0.01, 0.9),
        ("baseline", ["gpu_kernel/0", "gpu_memset/0"], 1.1, 0.05, 0.9),
        ("baseline", ["gpu_upload/0"], 1.1, 0.05, 0.75),  # only four times its spread
        ("files", ["gpu_upload/0", "gpu_kernel/0"], 1.1, 0.05, 0.9),
        ("processes", ["gpu_memset/0", "gpu_kernel/0"], 1.1, 0.05, 0.9),
        ("processes", ["pool/0", "malloc/0"], 2, 0.05, 0.9),
    ],
)
def test_planted_slowdowns_are_caught(simulate, pairing, planted, growth, threshold, share):
    slowdowns = dict.fromkeys(planted, growth)
    comparisons = [simulate(pairing, seed, slowdowns, threshold=threshold) for seed in range(20)]
    catches = {name: sum(name in named(one) for one in comparisons) for name in planted}
    assert min(catches.values()) >= 20 * share, catches
    assert not any(comparison.all_clear for comparison in comparisons)


@pytest.mark.parametrize("pairing", ["processes", "baseline"])
def test_whole_processes_seldom_raise_a_false_alarm(simulate, pairing):
    assert sum(simulate(pairing, seed, {}).failed for seed in range(50)) <= 1


@pytest.mark.parametrize("pairing", ["turns", "processes", "baseline", "files"])
def test_a_slowdown_that_is_missed_is_seldom_called_guarded(simulate, pairing):
    slowdowns = dict.fromkeys(NAMES, 1.1)
    verdicts = [one for seed in range(10) for one in simulate(pairing, seed, slowdowns).verdicts]
    passed = [one for one in verdicts if one.status is not Status.SLOWER and one.is_guarded(0.05)]
    assert len(passed) <= 0.02 * len(verdicts)


def test_past_the_budget_only_likely_regressions_are_measured(simulate):
    slowdowns = {"small_memset/0": 1.15}
    comparison = simulate("turns", 0, slowdowns, threshold=0.01, budget=16)
    assert [one.rows for one in comparison.rounds[:2]] == [len(NAMES)] * 2
    assert max(one.rows for one in comparison.rounds[2:]) <= len(NAMES) / 5
    assert named(comparison) == set(slowdowns)


@pytest.mark.parametrize("seed", range(5))
def test_a_small_budget_does_not_leave_a_slower_row_unsettled(simulate, seed):
    slowdowns = {"small_memset/0": 1.16, "malloc_async/0": 1.1}
    comparison = simulate("turns", seed, slowdowns, budget=10)
    assert named(comparison) == set(slowdowns)
    for verdict in comparison.verdicts:
        if verdict.status is Status.INCONCLUSIVE:
            assert verdict.detectable == verdict.interval[1]


def test_rows_that_cannot_be_guarded_leave_time_for_a_noisy_regression(simulate):
    slowdowns = {"small_memset/0": 1.05, "gpu_copy/0": 1.02}
    comparisons = [simulate("turns", seed, slowdowns, threshold=0.01) for seed in range(20)]
    assert max(map(seconds, comparisons)) <= 80  # it is chased past the budget's 55
    assert sum(named(one) == set(slowdowns) for one in comparisons) >= 18


def test_several_first_runs_do_not_make_the_next_round_look_longer(simulate):
    comparison = simulate("turns", 1, {}, threshold=0.01, runs=5, budget=70)
    assert len(comparison.rounds) > 5  # the five take 37 s
    assert seconds(comparison) <= 70
