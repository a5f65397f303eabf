"""The cases of tests/bench/figures.txt, which the C++ must meet too."""

from pathlib import Path

import pytest

from allocbench._support import units
from allocbench.profile.prices import Prices
from allocbench.report.finding import beats
from allocbench.results.dataset import Dataset
from allocbench.results.names import size_value
from allocbench.results.run import run_from
from builders import document, ours

TABLE = Path(__file__).parents[1] / "bench/figures.txt"
LINES = [
    [field.strip() for field in line.split("|")]
    for line in TABLE.read_text(encoding="utf-8").splitlines()
    if line and not line.startswith("#")
]
WRITERS = {
    "time": units.duration,
    "bytes": units.byte_size,
    "rate": units.bandwidth,
    "digits": units.three_digits,
}


def cases_of(kind):
    cases = [(line[1], line[-1]) for line in LINES if line[0] == kind]
    return pytest.mark.parametrize(("given", "answer"), cases)


def test_the_table_has_every_kind_of_case_and_no_other():
    assert {line[0] for line in LINES} == {*WRITERS, "size", "name", "margin"}


@pytest.mark.parametrize("line", [line for line in LINES if line[0] in WRITERS], ids=" ".join)
def test_a_figure_has_three_digits_and_a_unit(line):
    kind, given, *_, answer = line
    assert WRITERS[kind](float(given)) == answer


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
    first, second = Dataset(run_from(document(entries), "run")).points()
    assert ("win" if beats(first, second) else "tie") == answer
    assert not beats(second, first)
