"""False alarms and catches, on eight processes of one program that ran on an H100.

Its host was shared: the CPUs' clock moved by a tenth, and the link was slow for two processes.
"""

import gzip
import itertools
import json
from pathlib import Path

import pytest

RECORDED = json.loads(
    gzip.decompress((Path(__file__).with_name("data") / "eight_processes.json.gz").read_bytes())
)
PROCESSES = sorted({row["allocbench_process"] for row in RECORDED["benchmarks"]})
ON_THE_SLOWED_LINK = "plant10/gpu/total/pinned_upload/manual_time"


def alone(process, change=lambda row: {}):
    """What that process would have written by itself."""
    rows = [dict(row) for row in RECORDED["benchmarks"] if row["allocbench_process"] == process]
    for row in rows:
        del row["allocbench_process"]
        row |= {"repetitions": 1, "repetition_index": 0} | change(row)
    return {"context": RECORDED["context"], "benchmarks": rows}


def slowed(factor):
    return lambda row: {name: row[name] * factor for name in ("real_time", "median_ns")}


@pytest.fixture
def verdicts(compare):
    def of(pairs, change=lambda row: {}):
        outcomes = (compare(alone(old), alone(new, change)) for old, new in pairs)
        return [row for outcome in outcomes for row in json.loads(outcome.out)["rows"]]

    return of


def test_equal_code_seldom_reads_slower_and_never_does_more_work(verdicts):
    rows = verdicts(itertools.permutations(PROCESSES, 2))
    alarms = [row for row in rows if row["status"] not in ("ok", "inconclusive", "faster")]
    assert {row["status"] for row in alarms} <= {"slower"}
    assert sum(row["name"] != ON_THE_SLOWED_LINK for row in alarms) < len(rows) / 400


def test_a_slowdown_of_a_third_is_caught_in_nine_rows_of_ten(verdicts):
    rows = verdicts(itertools.pairwise(PROCESSES), slowed(4 / 3))
    assert sum(row["status"] == "slower" for row in rows) > 0.9 * len(rows)


def test_a_slowdown_of_a_tenth_is_almost_never_called_guarded_and_ok(verdicts):
    rows = verdicts(itertools.permutations(PROCESSES[::2], 2), slowed(1.1))
    assert sum(row["status"] == "ok" and row["guarded"] for row in rows) < len(rows) / 100
