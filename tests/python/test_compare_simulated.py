"""The gate's targets, on a simulated machine whose host-bound rows drift between processes."""

import random
from dataclasses import dataclass

import pytest

from allocbench.compare.engine import Options, compare
from allocbench.compare.filters import matcher
from allocbench.compare.sides import Side
from allocbench.compare.verdict import REGRESSIONS, Status
from allocbench.results import Row, Run

NAMES = [f"{clock}/{index}" for index in range(20) for clock in ("device", "total", "host")]
PAIRINGS = ["programs", "file and program", "files"]


class Machine:
    """Host-bound rows shift by up to 30% with the process, and by up to 30% more in spells.

    With `two_speeds` they take only the extremes, which fools a test that expects a bell curve.
    """

    def __init__(self, seed, two_speeds):
        self.random = random.Random(seed)
        self.two_speeds = two_speeds
        self.seconds = self.spell_ends = 0.0
        self.spell = 1.0

    def shift(self):
        return self.random.choice([1, 1.3]) if self.two_speeds else self.random.uniform(1, 1.3)

    def measure(self, names, slowdowns):
        self.seconds += 0.7
        shared = self.shift()
        rows = {}
        for name in names:
            self.seconds += 0.1
            if self.seconds > self.spell_ends:
                self.spell_ends = self.seconds + self.random.expovariate(1 / 3)
                self.spell = self.random.uniform(1.1, 1.27) if self.random.random() < 0.3 else 1
            clock, index = name.split("/")
            drift = self.random.gauss(1, 0.005)
            if clock != "device":
                drift *= self.spell * (shared if int(index) % 2 else self.shift())
            counters = {"samples": self.random.choice([3, 16, 200]), "noise": 0.004}
            time = 5000 * drift * slowdowns.get(name, 1)
            rows[name] = Row(name, time, counters=counters, clock=clock, cache="hot")
        return Run("simulation", {}, rows)


@dataclass
class SimulatedProgram:
    machine: Machine
    slowdowns: dict

    def run(self, flag="", save=None):
        selected = matcher(flag.partition("=")[2])
        return self.machine.measure(filter(selected, NAMES), self.slowdowns)


class SavedRun(Side):
    def load(self):
        """The run is in memory already."""


def simulate(pairing, seed, slowdowns, two_speeds=False):
    machine = Machine(seed, two_speeds)
    sides = []
    for is_file, planted in ((pairing != "programs", {}), (pairing == "files", slowdowns)):
        program = SimulatedProgram(machine, planted)
        sides.append(SavedRun("file", runs=[program.run()]) if is_file else Side("exe", program))
    verdicts = compare(*sides, Options()).verdicts
    return verdicts, machine.seconds


def regressions(verdicts):
    return [verdict.name for verdict in verdicts if verdict.status in REGRESSIONS]


@pytest.mark.parametrize("two_speeds", [False, True])
@pytest.mark.parametrize("pairing", PAIRINGS)
def test_no_false_alarm(pairing, two_speeds):
    alarms = [regressions(simulate(pairing, seed, {}, two_speeds)[0]) for seed in range(40)]
    assert alarms == [[]] * 40


@pytest.mark.parametrize("pairing", ["programs", "file and program"])
def test_seven_percent_on_a_device_row_is_caught(pairing):
    caught = [regressions(simulate(pairing, seed, {"device/7": 1.07})[0]) for seed in range(30)]
    assert caught == [["device/7"]] * 30


def test_seven_percent_between_two_files_is_never_called_unchanged():
    verdicts = [simulate("files", seed, {"device/7": 1.07})[0] for seed in range(30)]
    statuses = [v.status for run in verdicts for v in run if v.name == "device/7"]
    assert set(statuses) <= {Status.SLOWER, Status.INCONCLUSIVE}
    assert statuses.count(Status.SLOWER) >= 20  # three samples can be too few


@pytest.mark.parametrize(
    ("pairing", "slowdown"), [("programs", 1.8), ("file and program", 3), ("files", 3)]
)
def test_a_host_bound_row_fails_once_it_is_past_the_drift(pairing, slowdown):
    caught = [regressions(simulate(pairing, seed, {"host/4": slowdown})[0]) for seed in range(10)]
    assert caught == [["host/4"]] * 10


def test_measuring_again_costs_less_than_twice_the_first_runs():
    first_runs = 2 * (0.7 + 0.1 * len(NAMES))
    seconds = [simulate("programs", seed, {})[1] for seed in range(20)]
    assert sum(seconds) / 20 < 3 * first_runs
