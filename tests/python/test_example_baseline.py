"""The real run that the docs ship. Files of its format must open whole in every later release."""

import json
from pathlib import Path

from allocbench.results import load_run

BASELINE = Path(__file__).parents[2] / "docs/example/h100.json"


def test_every_row_opens_with_its_time():
    entries = json.loads(BASELINE.read_text())["benchmarks"]
    run = load_run(BASELINE)
    assert run.context["allocbench_format"] == "1"
    assert {name: row.time for name, row in run.rows.items()} == {
        entry["name"]: entry["real_time"] for entry in entries
    }
    assert all(row.measured and row.clock for row in run.rows.values())


def test_a_slowdown_planted_in_one_row_fails_that_row_alone(cli):
    planted = "fill/value/kernel/1GiB/manual_time"
    document = json.loads(BASELINE.read_text())
    for entry in document["benchmarks"]:
        entry["real_time"] *= 1.07 if entry["name"] == planted else 1
    Path("slower.json").write_text(json.dumps(document))
    outcome = cli("compare", str(BASELINE), "slower.json", "--format=json")
    assert outcome.status == 1
    assert {name for name, status in outcome.statuses.items() if status != "ok"} == {planted}
