"""`compare` and `baseline` on folders of programs."""

import json
from pathlib import Path

import pytest

from builders import entry, failure, fake_program, write_run


@pytest.fixture
def folders(cli):
    """Two programs a side, whose rows have one name."""
    for side in ("old", "new"):
        Path(side).mkdir()
        fake_program(f"{side}/conv", [entry("step", 100)])
        fake_program(f"{side}/sort", [entry("step", 500), entry("merge", 900)])
    return lambda *flags, sides=("old", "new"): cli("compare", *sides, "--format=json", *flags)


def script(path, body):
    Path(path).write_text(f"#!/bin/sh\n{body}\n")
    Path(path).chmod(0o755)


def test_rows_are_paired_within_their_program(folders):
    same = folders()
    assert (same.status, set(same.rows)) == (0, {"conv: step", "sort: step", "sort: merge"})
    fake_program("new/sort", [entry("step", 1000), entry("merge", 900)])
    slower = folders()
    assert (slower.status, next(iter(slower.statuses.items()))) == (1, ("sort: step", "slower"))
    assert slower.rows["sort: step"]["change"] == pytest.approx(1)


@pytest.mark.parametrize(
    ("lost", "status", "verdict"), [("new/conv", 1, "missing"), ("old/conv", 2, "inconclusive")]
)
def test_a_program_on_one_side_never_passes_unless_allowed(folders, lost, status, verdict):
    Path(lost).unlink()
    outcome = folders("--force", "--allow-inconclusive")
    assert (outcome.status, outcome.statuses["conv"]) == (status, verdict)
    assert folders("--allow-missing").status == 0


def test_a_program_that_fails_never_passes_and_hides_no_other(folders):
    fake_program("new/conv", [entry("step", 100)], status=3)
    outcome = folders("--force", "--allow-inconclusive", "--allow-missing")
    assert outcome.status == 2
    assert "new/conv exited with status 3" in outcome.rows["conv"]["reason"]
    assert json.loads(outcome.out)["summary"] == "Cannot tell: 1 program could not be compared"
    fake_program("new/sort", [entry("step", 500), failure("merge")])
    assert folders().status == 1


def test_a_filter_leaves_out_the_programs_that_have_no_such_row(cli, folders):
    assert set(folders("--filter=^merge").rows) == {"sort: merge"}
    assert "no program has a row" in folders("--filter=absent").err
    assert cli("baseline", "old", "-obase.json", "--runs=2", "--benchmark_filter=^m").status == 0
    stored = folders("--filter=^m", sides=("base.json", "new"))
    assert (stored.status, stored.statuses) == (0, {"sort: merge": "ok"})


def test_a_folder_is_recorded_in_one_file(cli, folders):
    assert cli("baseline", "old", "-o", "base.json", "--runs=3").status == 0
    assert folders(sides=("base.json", "base.json")).rows["conv: step"]["processes"] == [3, 3]
    fake_program("new/conv", [entry("step", 200)])
    outcome = folders(sides=("base.json", "new"))
    assert outcome.statuses == {"conv: step": "slower", "sort: step": "ok", "sort: merge": "ok"}
    Path("new/conv").unlink()
    assert folders(sides=("base.json", "new")).statuses["conv"] == "missing"


def test_nothing_is_recorded_if_a_program_fails(cli, folders):
    fake_program("old/sort", [entry("step", 100)], status=3)
    assert cli("baseline", "old", "-o", "base.json", "--runs=2").status == 2
    assert not Path("base.json").exists()


def test_only_benchmarks_and_their_wrappers_are_run(folders):
    for side in ("old", "new"):
        script(f"{side}/clean.sh", "touch cleaned")
        script(f"{side}/wrapper", f'exec {side}/conv "$@"')
    outcome = folders("--filter=step")
    assert set(outcome.rows) == {"conv: step", "sort: step", "wrapper: step"}
    assert "clean.sh" in outcome.err
    assert not Path("cleaned").exists()


def test_subfolders_are_searched_but_not_those_of_dependencies(folders):
    for side, time in (("old", 100), ("new", 200)):
        for inner in ("image", "_deps"):
            Path(side, inner).mkdir()
            fake_program(f"{side}/{inner}/blur", [entry("step", time)])
    blurs = {name: status for name, status in folders().statuses.items() if "blur" in name}
    assert blurs == {"image/blur: step": "slower"}


def test_a_script_beside_results_leaves_them_a_folder_of_results(folders):
    write_run("old/1.json", [entry("step", 100)])
    assert set(folders(sides=("old", "old")).rows) == {"step"}
    assert "old: the other side has several programs" in folders().err
