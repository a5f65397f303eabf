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
from allocbench.results.standings import standings_of
from allocbench.results.winners import beats, contests_of, winner_of
from builders import document, failure, ours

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
    kinds = {"figure", "record", "size", "name", "margin", "winner", "given", "shown", "large"}
    assert {line[0] for line in LINES} == kinds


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


def row_of(group, parameters, words):
    strategy, time, *rest = words.split()
    stated = {"role": "candidate", "clock": "total"} | dict(word.split("=") for word in rest)
    record = {"group": group, "strategy": strategy, "parameters": parameters, "cache": "hot"}
    record |= {"role": stated.pop("role"), "clock": stated.pop("clock")}
    record["notes"] = ["shared GPU"] if stated.pop("note", "") else []
    name = f"{strategy}/{parameters}"
    if time == "failed":
        return failure(name) | {"allocbench": record}
    counters = {key: float(value) for key, value in stated.items()}
    return ours(name, float(time), allocbench=record, **counters)


def shown(entries):
    (standings,) = standings_of(run_from(document(entries), "run")).values()
    (sheet,) = standings.sheets()
    lines = ["; ".join(cell or "-" for cell in line) for line in sheet.table]
    return [sheet.title, *lines, *standings.remarks]


@pytest.mark.parametrize("group", dict.fromkeys(line[1] for line in LINES if line[0] == "given"))
def test_who_wins_where(group):
    entries = []
    for point, *rows in (line[2].split(" : ") for line in LINES if line[:2] == ["given", group]):
        parameters = record_from_name("x/" + point.replace("=", ":").replace(" ", "/")).parameters
        entries += [row_of(group, parameters, words) for words in rows]
    assert shown(entries) == [line[2] for line in LINES if line[:2] == ["shown", group]]


def test_many_points_are_sampled_and_tallied():
    entries = [
        row_of("large", {"m": m, "n": n}, words)
        for m in range(1, 51)
        for n in range(1, 101)
        for words in (f"a {40 * m}", f"b {10 * n}")
    ]
    lines = shown(entries)
    assert [lines[0], *lines[21:]] == [line[2] for line in LINES if line[0] == "large"]
