"""The cases of tests/bench/figures.txt, which the C++ must meet too."""

import json
from pathlib import Path

import pytest

from allocbench._support import units
from allocbench.profile.prices import Prices
from allocbench.results.dataset import Dataset
from allocbench.results.names import record_from_name
from allocbench.results.record import size_value
from allocbench.results.run import run_from
from allocbench.results.winners import beats, contests_of, winner_of
from builders import document, ours

TABLE = Path(__file__).parents[1] / "bench/figures.txt"
LINES = [
    [field.strip() for field in line.split("|")]
    for line in TABLE.read_text(encoding="utf-8").splitlines()
    if line and not line.startswith("#")
]


def cases_of(kind):
    cases = [(line[1], line[2]) for line in LINES if line[0] == kind]
    return pytest.mark.parametrize(("given", "answer"), cases)


def test_the_table_has_every_kind_of_case_and_no_other():
    assert {line[0] for line in LINES} == {"figure", "record", "size", "name", "margin", "winner"}


@cases_of("figure")
def test_a_figure_has_three_digits_and_the_unit_in_its_name(given, answer):
    counter, value = given.split()
    assert units.figure(counter, float(value)) == answer


@cases_of("record")
@pytest.mark.parametrize("suffix", ["", "/min_time:0.100/repeats:3/manual_time"])
def test_a_record_is_read_from_a_name_that_has_none(given, answer, suffix):
    record = record_from_name(given + suffix)
    assert json.dumps([record.group, record.strategy, record.parameters]) == answer


@cases_of("size")
def test_a_size_is_read_from_its_name(given, answer):
    assert size_value(given) == int(answer)


@cases_of("name")
def test_a_price_is_asked_for_by_its_sizes_name(given, answer):
    prices = Prices()
    prices.time("upload", "copy/pinned_to_device/memcpy", int(given))
    assert f"--sizes={answer}" in prices.flags_to_measure(["upload"])


@cases_of("margin")
def test_a_winner_is_ahead_by_more_than_the_margin(given, answer):
    clock, *strategies = given.split(" : ")
    entries = []
    for name, figures in zip(("first", "second"), strategies, strict=True):
        time, *noises = map(float, figures.split())
        row = ours(f"family/case/{name}/4KiB", time, label=f"clock={clock} cache=hot")
        entries += [row | {"noise": noise} for noise in noises]
    first, second = Dataset(run_from(document(entries), "run")).measured()
    assert ("win" if beats(first, second) else "tie") == answer
    assert not beats(second, first)


@cases_of("winner")
def test_the_winner_is_the_fastest_candidate_on_the_usual_clock(given, answer):
    entries = []
    for index, row in enumerate(given.split(" : ")):
        strategy, role, clock, time = row.split()
        record = {"group": "g", "strategy": strategy, "role": role, "parameters": {}}
        facts = {"clock": clock, "cache": "hot"}
        entries.append(ours(f"row{index}", float(time), allocbench=record | facts))
    contests = contests_of(Dataset(run_from(document(entries), "run")).groups)
    assert (winner_of(contests).record.strategy if contests else "none") == answer
