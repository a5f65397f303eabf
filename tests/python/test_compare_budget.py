"""Which rows get the next round."""

import pytest

from allocbench.compare.measurements import Need
from allocbench.compare.measurer import Budget

NEEDS = {"settled": Need.NONE, "doubt": Need.DOUBT, "suspect": Need.SUSPECT, "must": Need.MUST}


@pytest.mark.parametrize(
    ("seconds", "chosen"),
    [
        (40, ["doubt", "suspect", "must"]),
        (39, ["suspect", "must"]),
        (20, ["suspect", "must"]),
        (19, ["suspect", "must"]),
    ],
)
def test_suspects_have_the_second_half_of_the_budget(seconds, chosen):
    assert Budget(seconds, NEEDS, first=10).choose(NEEDS) == chosen


def test_suspects_alone_get_no_round_past_the_budget():
    assert Budget(19, NEEDS, first=10).choose({"suspect": Need.SUSPECT}) == []


def test_without_suspects_other_rows_have_all_of_it():
    needs = {"doubt": Need.DOUBT}
    assert Budget(20, NEEDS, first=10).choose(needs) == ["doubt"]
    assert Budget(19, NEEDS, first=10).choose(needs) == []


def test_a_short_round_does_not_make_room_for_a_long_one():
    budget = Budget(15, NEEDS, first=10)
    budget.spend(["suspect"], 1)
    assert budget.choose({"doubt": Need.DOUBT}) == []
    assert budget.choose({"suspect": Need.SUSPECT}) == ["suspect"]


@pytest.mark.parametrize(("first", "rounds"), [(5, 11), (100, 5)])
def test_the_default_is_55_seconds_or_five_first_rounds(first, rounds):
    budget, done = Budget(None, ["row"], first), 1
    while budget.choose({"row": Need.DOUBT}):
        budget.spend(["row"], first)
        done += 1
    assert done == rounds
