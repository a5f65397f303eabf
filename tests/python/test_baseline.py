"""`allocbench baseline`, and comparing with the file that it writes."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from builders import TOTAL, aggregates, document, entry, failure, fake_program, write_run

COMPARE_PY = Path("/usr/share/benchmark/compare.py")
WOBBLE = (0, 1, -1, 0.5, -0.5, 0.2, -0.8, 0.7)


def rows(steady=1000, restless=1000, gpu=1e6):
    """As in format 1, where only the label tells the clock."""
    return [
        entry("steady", steady, label=TOTAL, host_ns=steady, iterations=10),
        entry("restless", restless, label=TOTAL, host_ns=restless, iterations=10),
        entry("gpu", gpu, label=TOTAL, host_ns=5000, iterations=10),
    ]


@pytest.fixture
def recorded(cli):
    runs = [rows(1000 + 3 * step, 1000 + 80 * step, 1e6 + 4e3 * step) for step in WOBBLE]
    outcome = cli("baseline", fake_program("old", *runs), "-o", "base.json")
    assert (outcome.status, outcome.out) == (0, "")
    return "base.json"


def test_each_process_is_a_repetition_in_the_file(recorded):
    content = json.loads(Path(recorded).read_text())
    assert content["context"]["allocbench_processes"] == "8"
    steady = content["benchmarks"][:8]
    assert [row["real_time"] for row in steady] == [1000 + 3 * step for step in WOBBLE]
    assert [(row["allocbench_process"], row["repetition_index"]) for row in steady] == [
        (index, index) for index in range(8)
    ]


def test_each_rows_limit_comes_from_its_own_spread(cli, recorded):
    same = cli("compare", recorded, write_run("same.json", rows()), "--format=json").rows
    assert {name for name, row in same.items() if row["guarded"]} == {"steady", "gpu"}
    assert 0.1 < same["restless"]["detectable"] < 0.7
    assert (same["steady"]["evidence"], same["steady"]["processes"]) == ("processes", [8, 1])


@pytest.mark.parametrize("build", [write_run, fake_program])
def test_ten_percent_fails_where_the_spread_allows(cli, recorded, build):
    outcome = cli("compare", recorded, build("new", rows(1100, 1100, 1.1e6)), "--format=json")
    assert outcome.statuses == {"steady": "slower", "gpu": "slower", "restless": "inconclusive"}


@pytest.mark.parametrize(("restless", "status"), [(1075, 0), (1100, 2)])
def test_an_unsettled_row_passes_only_within_what_was_recorded(cli, recorded, restless, status):
    outcome = cli(
        "compare", recorded, fake_program("new", rows(restless=restless)), "--format=json"
    )
    assert (outcome.status, outcome.statuses["restless"]) == (status, "inconclusive")


def test_another_host_cannot_use_the_measured_spread(cli, recorded):
    content = json.loads(Path(recorded).read_text())
    write_run(recorded, document(content["benchmarks"], host_name="here"))
    new = write_run("new.json", document(rows(1100, 1000, 1.1e6), host_name="there"))
    outcome = cli("compare", recorded, new, "--format=json")
    assert outcome.statuses == {"gpu": "slower", "steady": "inconclusive", "restless": "ok"}
    assert "another host" in json.loads(outcome.out)["warnings"][0]


def test_the_file_is_one_run_to_summary(cli, recorded):
    outcome = cli("summary", recorded)
    assert outcome.status == 0
    assert "3 rows" in outcome.out


@pytest.mark.skipif(not COMPARE_PY.exists(), reason="libbenchmark-tools is not installed")
def test_compare_py_reads_the_processes_as_repetitions(cli, recorded):
    runs = [rows(2000 + 6 * step) for step in WOBBLE]
    cli("baseline", fake_program("new", *runs), "-o", "new.json")
    words = [sys.executable, COMPARE_PY, "--no-color", "benchmarks", recorded, "new.json"]
    lines = subprocess.run(words, capture_output=True, text=True, check=True).stdout.splitlines()
    assert [line.split()[1] for line in lines if line.startswith("steady ")] == ["+1.0000"] * 8
    assert any(line.startswith("steady_pvalue") and "8 vs 8" in line for line in lines)


def test_a_mean_stands_in_where_a_program_gives_aggregates_only(cli):
    runs = (
        [row for row in aggregates("a", times) if row["aggregate_name"] != "cv"]
        for times in ([9, 11], [19, 21])
    )
    assert cli("baseline", fake_program("old", *runs), "-o", "b.json", "--runs=2").status == 0
    entries = json.loads(Path("b.json").read_text())["benchmarks"]
    assert [(row["name"], row["real_time"]) for row in entries] == [("a", 10), ("a", 20)]


def test_a_failed_row_is_recorded_and_reported(cli):
    program = fake_program("old", rows(), [*rows()[:2], failure("gpu")])
    outcome = cli("baseline", program, "-o", "b.json", "--runs=2")
    assert (outcome.status, Path("b.json").exists()) == (1, True)
    assert "gpu failed: out of memory" in outcome.err


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("./old -o old", "is also an input"),
        ("./old -o no/b.json", "does not exist"),
        ("./old -o b.json --runs=1", "not between 2"),
        ("./crashes -o b.json", "exited with status 3"),
        ("./absent -o b.json", "no such program"),
        ("b.json -o c.json", "not an executable"),
    ],
)
def test_nothing_is_overwritten_when_it_cannot_record(cli, words, cause):
    fake_program("old", rows())
    fake_program("crashes", rows(), status=3)
    Path("b.json").write_text("earlier")
    outcome = cli("baseline", *words.split())
    assert (outcome.status, Path("b.json").read_text()) == (2, "earlier")
    assert cause in outcome.err
