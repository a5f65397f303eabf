"""The real run that the docs ship. What is asserted holds of any healthy H100 or H200."""

import gzip
import json
import re
from pathlib import Path

import pytest

from allocbench.report.findings import LEADING, answers_of
from allocbench.results.dataset import Dataset
from allocbench.results.run import load_run

BASELINE = Path(__file__).parents[2] / "docs/example/run.json"
RELEASED = Path(__file__).parents[1] / "release/e234121/result.json.gz"


def test_every_row_opens_with_its_time():
    entries = json.loads(BASELINE.read_text())["benchmarks"]
    run = load_run(BASELINE)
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


@pytest.mark.parametrize("path", [BASELINE, RELEASED], ids=["current", "released"])
def test_ten_percent_fails_every_steady_large_pinned_copy_on_any_clock(cli, path):
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt") as file:
        document = json.load(file)
    expected = {}
    for entry in document["benchmarks"]:
        if re.match(r"copy/(pinned_to_device|device_to_pinned)/memcpy/256MiB", entry["name"]):
            entry["real_time"] *= 1.1
            expected[entry["name"]] = "slower" if entry["noise"] < 0.05 else "inconclusive"
    Path("slower.json").write_text(json.dumps(document))
    statuses = cli("compare", path, "slower.json", "--format=json").statuses
    assert {name: status for name, status in statuses.items() if status != "ok"} == expected
    assert "slower" in expected.values()
    assert path != RELEASED or set(expected.values()) == {"slower"}


def test_every_finding_advises_shows_and_explains():
    dataset = Dataset(load_run(BASELINE))
    found = answers_of(dataset).built_in
    assert len(found) > LEADING
    assert not answers_of(dataset).own
    for finding in found:
        prose = " ".join([finding.recommendation, *finding.evidence])
        assert finding.charts, finding.question
        assert set(re.findall("`(.*?)`", prose)) <= finding.strategies.keys(), finding.question
    for finding in found[:LEADING]:
        assert finding.code or "stock way is fine" in finding.recommendation, finding.question
        assert all(finding.strategies.values()), finding.question
        is_share = "% of a" in finding.recommendation  # whose bars are cases
        cases = {group.case for group in dataset.groups} if is_share else set()
        assert {bar.label for bar in finding.charts[0].bars} <= finding.strategies.keys() | cases


def test_the_findings_are_fair(cli):
    text = " ".join(cli("summary", BASELINE, "--tables").out.split())
    for question in ("to create a tensor?", "Which allocator suits a real program?"):
        assert f"{question} The stock way is fine" in text
    assert re.search(r"For pageable to device, `staged` is \S+ as fast as `memcpy` from", text)
    assert re.search(r"`packed` is \S+ as fast as the best peer \([^)]*`memcpy_batch`", text)
    assert re.search(r"`kernel` reaches \d+% of a flat copy's speed\. - `pytorch` reaches", text)
    assert not re.search("as fast as [^.]*cuda_malloc", text[: text.index("beside other work")])
    assert re.search(r"`pool_compact` reserves 1\.0[012]\d×", text)


def test_a_slice_is_set_against_cudas_own_copy():
    found = answers_of(Dataset(load_run(BASELINE))).built_in
    evidence = [line for one in found for line in one.evidence]
    assert re.search(r"`kernel` is [\d.]+–[\d.]+× as fast as `memcpy_2d`", " ".join(evidence))
