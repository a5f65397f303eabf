import json
import math
import re
import time
from pathlib import Path

import pytest
from scipy import stats

from allocbench.programs.filters import exact_filters, matcher
from builders import (
    DEVICE,
    TOTAL,
    aggregates,
    document,
    entry,
    failure,
    repeated,
    write_run,
)

A = entry("a", 1000)


@pytest.mark.parametrize(
    ("time", "flags", "status"),
    [
        (1050, [], "ok"),
        (1051, [], "slower"),
        (900, [], "faster"),
        (1090, ["--threshold=10"], "ok"),
        (1010, ["--threshold=0.5%"], "slower"),
        (0, [], "inconclusive"),
    ],
)
def test_the_threshold_alone(compare, time, flags, status):
    outcome = compare([A], [entry("a", time)], *flags)
    assert (outcome.statuses, outcome.status) == ({"a": status}, int(status == "slower"))


@pytest.mark.parametrize(
    ("before", "after", "status"),
    [
        ((3800, None), (1300, 2500), "ok"),
        ((3800, None), (2600, 2500), "slower"),
        ((1300, 2500), (3800, None), "ok"),
        ((1300, 2500), (1450, 2500), "slower"),
    ],
)
def test_a_cold_time_is_set_against_one_that_includes_the_events(compare, before, after, status):
    def cold(time, events):
        stated = {"events_ns": events} if events else {}
        return [entry("a", time, label="clock=device cache=cold", **stated)]

    assert compare(cold(*before), cold(*after)).statuses == {"a": status}


@pytest.mark.parametrize("value", ["0.05", "-1", "nan", "five"])
def test_an_ambiguous_or_senseless_threshold_is_refused(compare, value):
    outcome = compare([A], [A], f"--threshold={value}")
    assert outcome.status == 2
    assert "--threshold" in outcome.err


def test_time_units_are_converted(compare):
    row = compare([A], [entry("a", 0.002, time_unit="ms")]).rows["a"]
    assert (row["status"], row["contender_ns"], row["change"]) == ("slower", 2000, 1)


@pytest.mark.parametrize("build", [repeated, aggregates])
def test_repetitions_decide_by_a_t_test_on_logarithms(compare, build):
    before, after = [100, 101, 99, 100], [110, 111, 109, 110]
    row = compare(build("a", before), build("a", after)).rows["a"]
    logs = ([math.log(time) for time in side] for side in (after, before))
    reference = stats.ttest_ind(*logs, alternative="greater")
    assert (row["status"], row["evidence"]) == ("slower", "repetitions")
    assert row["p_value"] == pytest.approx(reference.pvalue, rel=0.01)
    assert row["interval"][0] < 0.1 < row["interval"][1]


def test_an_outlying_repetition_is_trimmed_as_in_yuens_test(compare):
    before, after = [100, 101, 99, 102, 300], [110, 112, 108, 111, 109]
    row = compare(repeated("a", before), repeated("a", after)).rows["a"]
    logs = ([math.log(time) for time in side] for side in (after, before))
    reference = stats.ttest_ind(*logs, alternative="greater", trim=0.2)
    assert row["p_value"] == pytest.approx(reference.pvalue, rel=1e-3)


def test_the_flag_named_for_an_inconclusive_row_settles_it(compare):
    sides = repeated("a", [90, 110]), repeated("a", [105, 125])
    outcome = compare(*sides)
    assert (outcome.status, outcome.statuses) == (0, {"a": "inconclusive"})
    assert compare(*sides, "--fail-inconclusive").status == 1
    wanted = int(re.search(r"--benchmark_repetitions=(\d+)", outcome.rows["a"]["reason"])[1])
    assert compare(*(side * (wanted // 2) for side in sides)).statuses == {"a": "slower"}


@pytest.mark.parametrize(("noise", "status"), [(0.01, "slower"), (0.3, "inconclusive")])
def test_a_rows_own_spread_stands_in_for_repetitions(compare, noise, status):
    sides = ([entry("a", time, label=DEVICE, noise=noise, samples=16)] for time in (1000, 1070))
    assert compare(*sides).statuses == {"a": status}


def test_more_rows_need_stronger_evidence(compare):
    before, after = repeated("a", [98, 100, 102]), repeated("a", [108, 110, 112])
    others = [entry(f"other{index}", 1) for index in range(200)]
    assert compare(before, after).statuses["a"] == "slower"
    assert compare(before + others, after + others).statuses["a"] == "inconclusive"


@pytest.mark.parametrize(
    ("label", "time", "flags", "status"),
    [
        (TOTAL, 1300, [], "inconclusive"),
        (TOTAL, 1300, ["--drift=10"], "slower"),
        (TOTAL, 2000, [], "slower"),
        (DEVICE, 1070, [], "slower"),
        (f"{DEVICE}; throttled", 1070, [], "inconclusive"),
    ],
)
def test_repetitions_in_one_process_cannot_rule_out_drift(compare, label, time, flags, status):
    sides = (repeated("a", [t - 1, t, t + 1] * 3, label=label) for t in (1000, time))
    row = compare(*sides, *flags).rows["a"]
    assert row["status"] == status
    assert ("both executables" in row["reason"]) == (status == "inconclusive")


@pytest.mark.parametrize(
    ("before", "after", "host_before", "host_after", "status"),
    [
        (2000, 2320, 4000, 4000, "inconclusive"),
        (2000, 2500, 4000, 4000, "slower"),
        (80000, 85600, 4000, 4000, "slower"),
        (80000, 85600, 4000, 90000, "slower"),
    ],
)
def test_a_device_row_may_drift_with_the_cost_of_its_launches(
    compare, before, after, host_before, host_after, status
):
    sides = (
        [entry("a", time, label=DEVICE, noise=0.003, samples=60, host_ns=host)]
        for time, host in ((before, host_before), (after, host_after))
    )
    assert compare(*sides).statuses == {"a": status}


@pytest.mark.parametrize(
    ("time", "probe", "status"),
    [
        (2100, 18000, "inconclusive"),
        (2100, 10000, "slower"),
        (2100, 5000, "slower"),
        (4000, 90000, "slower"),
        (480, 5500, "ok"),
        (480, 10000, "faster"),
    ],
)
def test_a_slower_cpu_explains_a_slower_host_row(compare, time, probe, status):
    sides = (
        [entry("a", taken, label=TOTAL, noise=0.01, samples=30, cpu_probe_ns=probed)]
        for taken, probed in ((1000, 10000), (time, probe))
    )
    assert compare(*sides).statuses == {"a": status}


def test_a_folder_of_runs_is_one_process_each(cli):
    for folder, base in (("old", 1000), ("new", 1200)):
        Path(folder).mkdir()
        for index in range(6):
            write_run(f"{folder}/{index}.json", [entry("a", base + 10 * index, label=TOTAL)])
    row = cli("compare", "old", "new", "--format=json").rows["a"]
    assert (row["status"], row["processes"]) == ("slower", [6, 6])


@pytest.mark.parametrize(
    ("before", "after", "status", "exit_status"),
    [
        ([entry("b", 9)], [failure("b")], "failed", 1),
        ([], [failure("b")], "failed", 1),
        ([failure("b")], [failure("b")], "still failing", 0),
        ([failure("b")], [entry("b", 9)], "fixed", 0),
        ([entry("b", 9)], [], "missing", 1),
        ([entry("b", 9)], [entry("b", 0, skipped=True)], "missing", 1),
        ([entry("b", 0, skipped=True)], [], "left out", 0),
        ([], [entry("b", 9)], "new", 0),
    ],
)
def test_rows_without_two_times(compare, before, after, status, exit_status):
    outcome = compare([A, *before], [A, *after])
    assert (outcome.statuses["b"], outcome.status) == (status, exit_status)


def test_a_run_in_which_everything_failed_is_a_regression(compare):
    assert compare([A], [failure("a")]).status == 1


def test_rows_that_were_filtered_out_are_not_missing(compare):
    both = [A, entry("b", 1), entry("ab", 1)]
    statuses = compare(both, document([A], option_filter="^a")).statuses
    assert statuses == {"ab": "missing", "a": "ok", "b": "left out"}
    assert compare(both, [A], "--benchmark_filter=-b").statuses == {"a": "ok"}
    assert compare(both, [A], "--allow-missing").status == 0


def test_other_sizes_excuse_a_size_but_not_a_strategy(compare):
    names = ["fill/zero/memset/4KiB", "fill/zero/memset/1GiB", "fill/zero/kernel/4KiB"]
    rows = [entry(name, 1) for name in names]
    statuses = compare(rows, document(rows[:1], option_sizes="4KiB")).statuses
    assert [statuses[name] for name in names] == ["ok", "left out", "missing"]


@pytest.mark.parametrize(
    ("reserved", "flags", "status"),
    [(1001, [], "more memory"), (999, [], "ok"), (1040, ["--memory-threshold=5"], "ok")],
)
def test_reserved_memory(compare, reserved, flags, status):
    sides = ([entry("a", 1, peak_reserved_bytes=peak)] for peak in (1000, reserved))
    outcome = compare(*sides, *flags)
    assert (outcome.statuses["a"], outcome.status) == (status, int(status != "ok"))


@pytest.mark.parametrize(
    ("before", "after", "reason"),
    [
        (document([A], gpu_name="X"), document([A], gpu_name="Y"), "another GPU: 'X' in old.json"),
        (document([A], option_clock="auto"), document([A], option_clock="host"), "another clock"),
        (document([A], option_cache="hot"), document([A], option_cache="cold"), "cache mode"),
        (document([A], option_dtype="float"), document([A], option_dtype="half"), "element type"),
        ([], [A], "no measured rows in common"),
    ],
)
def test_what_cannot_be_compared(compare, before, after, reason):
    outcome = compare(before, after)
    assert (outcome.status, outcome.out) == (2, "")
    assert reason in outcome.err
    forced = compare(before, after, "--force")
    assert forced.status == 0
    assert reason in json.loads(forced.out)["warnings"][0]


@pytest.mark.parametrize(
    ("caches", "warns"),
    [([{"size": 2}], True), ([{"size": 1}], False), ([], False), ([7], False), ("L3", False)],
)
def test_another_cpu_gives_a_warning(compare, caches, warns):
    outcome = compare(document([A], caches=[{"size": 1}]), document([A], caches=caches))
    assert outcome.status == 0
    assert ["CPU cache" in text for text in json.loads(outcome.out)["warnings"]] == [True] * warns


def test_the_table_has_the_worst_first_and_files_get_the_other_formats(compare):
    before = [entry(name, 100) for name in "abcd"]
    after = [entry("a", 100), entry("b", 120), entry("c", 300), failure("d")]
    outcome = compare(before, after, "--format=table", "--markdown=c.md", "--json=c.json")
    assert [line.split()[1] for line in outcome.out.splitlines()[1:5]] == list("dcba")
    assert "3 regressions" in outcome.out
    assert "| **slower** | `c` | 100 ns | 300 ns | +200.0% |" in Path("c.md").read_text()
    assert json.loads(Path("c.json").read_text())["counts"] == {"failed": 1, "slower": 2, "ok": 1}


def test_names_stay_text(compare):
    name = "a|b`<img>@all\n\x1b[2J"
    sides = [entry(name, 1)], [failure(name, "[x](y)")]
    markdown = compare(*sides, "--format=markdown").out
    assert r"| `` a\|b`<img>@all\n\x1b[2J `` | 1 ns |  |  |  | `[x](y)` |" in markdown
    assert "\x1b" not in compare(*sides, "--format=table").out


def test_markdown_fits_in_a_pull_request_comment(compare):
    sides = ([entry(f"row{index}", time) for index in range(2000)] for time in (1, 2))
    markdown = compare(*sides, "--format=markdown").out
    assert len(markdown) < 65_536
    assert "more rows not listed" in markdown


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--json=old.json", "is also an input"),
        ("--markdown=no/such.md", "does not exist"),
        ("--treshold=3", "unknown flag --treshold=3"),
        ("--benchmark_filter=(", "not a regular expression"),
        ("--save=x.json", "needs an executable"),
    ],
)
def test_unusable_flags(compare, flag, cause):
    outcome = compare([A], [A], flag)
    assert outcome.status == 2
    assert cause in outcome.err
    assert json.loads(Path("old.json").read_text()) == document([A])


def test_filters_select_exactly_the_named_rows():
    names = [f"f<a[{index}]>(x|y)*+?.^$\\{{1}}/manual_time" for index in range(1500)]
    patterns = list(exact_filters(names))
    assert len(patterns) > 1
    assert max(map(len, patterns)) < 16_010
    tests = [matcher(pattern) for pattern in patterns]
    assert all(sum(test(name) for test in tests) == 1 for name in names[::50])
    assert not any(test(names[0] + "x") for test in tests)
    assert matcher("/[[:digit:]]+KiB")("a/4KiB")


def test_a_hundred_thousand_rows_compare_in_seconds(cli):
    for path, scale in (("old.json", 1), ("new.json", 1.2)):
        rows = [entry(f"r{i}", scale * (i + 1), noise=0.01, samples=20) for i in range(100_000)]
        Path(path).write_text(json.dumps(document(rows)))
    start = time.process_time()
    outcome = cli("compare", "old.json", "new.json")
    assert time.process_time() - start < 30
    assert "100,000 regressions" in outcome.out
