import json
from pathlib import Path

import pytest

from builders import DEVICE, calls, entry, failure, fake_program, write_run


def rows(slow=1000, **fields):
    return [entry("steady", 1000, label=DEVICE), entry("f(x)", slow, label=DEVICE, **fields)]


def test_programs_that_take_no_turns_alternate_and_only_suspects_run_again(cli):
    programs = fake_program("old", rows()), fake_program("new", rows(1100))
    outcome = cli("compare", *programs, "--format=json", "--sizes=4KiB", "--", "--force")
    assert (outcome.status, outcome.statuses) == (1, {"f(x)": "slower", "steady": "ok"})
    assert [call[0] for call in calls()] == ["old", "new", "new", "old", "old", "new"]
    assert "offers no turns, so whole processes alternate" in outcome.err
    assert all(call[1:3] == ["--sizes=4KiB", "--force"] for call in calls())
    assert all(call[3] == r"--benchmark_filter=^(f\(x\))$" for call in calls()[2:])


@pytest.mark.parametrize("first", [rows(3000, peak_reserved_bytes=1), rows(peak_reserved_bytes=2)])
def test_a_passing_disturbance_does_not_fail(cli, first):
    usual = rows(peak_reserved_bytes=1)
    outcome = cli("compare", write_run("old.json", usual), fake_program("new", first, usual))
    assert (outcome.status, len(calls())) == (0, 2)
    assert "No regression." in outcome.out


def test_lasting_growth_of_memory_fails(cli):
    baseline = write_run("old.json", rows(peak_reserved_bytes=1))
    outcome = cli("compare", baseline, fake_program("new", rows(peak_reserved_bytes=2)))
    assert (outcome.status, len(calls())) == (1, 4)
    assert "peak_reserved_bytes grew by 1 B" in outcome.out


def test_a_row_that_fails_only_when_measured_again_fails(cli):
    program = fake_program("new", rows(2000), [failure("f(x)")])
    outcome = cli("compare", write_run("old.json", rows()), program, "--format=json")
    assert (outcome.status, outcome.statuses["f(x)"]) == (1, "failed")


def test_the_filter_reaches_the_program_and_the_run_can_be_saved(cli):
    baseline, program = write_run("old.json", rows()), fake_program("new", rows(2000))
    outcome = cli("compare", baseline, program, "--benchmark_filter=steady", "--save=new.json")
    assert outcome.status == 0
    assert json.loads(Path("new.json").read_text())["benchmarks"] == rows()[:1]


def test_a_result_file_with_the_executable_bit_is_read(cli):
    Path(write_run("run.json", rows())).chmod(0o755)
    assert cli("compare", "run.json", "run.json").status == 0


@pytest.mark.parametrize(
    ("status", "flag", "cause"),
    [
        (3, "--runs=1", "new exited with status 3\n  a notice from the program"),
        (1, "--runs=1", "new exited with status 1"),
        (None, "--benchmark_filter=nothing", "new exited with status 2"),
        (None, "--benchmark_out=old.json", "cannot be passed on"),
        (None, "--timeout=0.001", "ran past --timeout"),
    ],
)
def test_a_program_that_gives_no_sound_results(cli, status, flag, cause):
    program = fake_program("new", rows(), status=status)
    outcome = cli("compare", write_run("old.json", rows()), program, flag)
    assert (outcome.status, outcome.out) == (2, "")
    assert cause in outcome.err
