import codecs
import gzip
import json
import random
from pathlib import Path

import pytest

from allocbench._support.errors import InputError
from allocbench.results.run import load_run
from builders import TOTAL, aggregates, document, entry, failure, repeated, write_run

REAL = Path(__file__).with_name("data") / "google_benchmark_1_7_1.json"
CLEAN = json.dumps(document([entry("größe", 250.0, noise=0.5)]), indent=2, ensure_ascii=False)


@pytest.fixture
def load(tmp_path):
    def run(content):
        path = tmp_path / "run.json"
        if isinstance(content, list):
            write_run(path, content)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return load_run(path).rows

    return run


@pytest.mark.parametrize(
    "content",
    [
        *(CLEAN.encode(code) for code in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be")),
        *(CLEAN.encode(code) for code in ("utf-32", "utf-32-le", "utf-32-be")),
        f"Running ./bench\n{CLEAN}".encode("utf-16"),
        codecs.BOM_UTF16_BE + CLEAN.encode("utf-16-be"),
        gzip.compress(CLEAN.encode()),
        CLEAN.replace("\n", "\r\n"),
        *(CLEAN.replace("0.5", word) for word in ("NaN", "-nan", "Infinity", "null")),
        f'Running ./bench {{x}}\n{{"level": "info"}}\n[1/2] {CLEAN}\nmake: done {{}}\n',
        json.dumps(json.loads(CLEAN), sort_keys=True),
    ],
    ids=lambda content: "",
)
def test_files_as_people_have_them(load, content):
    assert {name: row.time for name, row in load(content).items()} == {"größe": 250.0}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "empty"),
        (CLEAN[:-30], "truncated"),
        (CLEAN[:-2], "truncated"),
        (CLEAN.replace('"ns",', '"ns"'), "invalid JSON at line 9"),
        (CLEAN + CLEAN, "more than one run"),
        ('{"results": []}', "no 'benchmarks' list"),
        ('{"benchmarks": [{"name": "a", "stats": {}}]}', "no real_time"),
        ('{"benchmarks": [3]}', "has no name"),
        ('{"benchmarks": ' + "[" * 200_000, "nested too deeply"),
        (CLEAN.replace('"ns"', "null"), "has no time_unit"),
        (CLEAN.replace('"ns"', '"weeks"'), "time_unit 'weeks'"),
        (CLEAN.replace("250.0", '"250,0"'), "not a number"),
        ("name,iterations,real_time\n", "CSV output"),
        (b"\x7fELF\x02\xff", "must be executable"),
        (CLEAN.encode("cp1252"), "not valid UTF-8 at byte"),
        (bytes(range(128)), "not a Google Benchmark JSON file"),
        (gzip.compress(CLEAN.encode())[:-9], "damaged gzip"),
        (gzip.compress(bytes(40 << 20)), "expands over"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "bytes",
)
def test_a_bad_file_is_named_with_the_cause(load, content, cause):
    with pytest.raises(InputError, match=rf"run\.json: .*{cause}"):
        load(content)


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "huge.json").open("wb") as file:
        file.truncate((512 << 20) + 1)
    with pytest.raises(InputError, match="limit of 512 MiB"):
        load_run(tmp_path / "huge.json")


def test_real_output_of_version_1_7_1():
    rows = load_run(REAL).rows
    assert list(rows) == ["BM_sum/1024", "BM_sum/8192", "BM_broken"]
    assert rows["BM_broken"].error == "no input"
    stated = {
        row["name"]: row.get("real_time") for row in json.loads(REAL.read_text())["benchmarks"]
    }
    row = rows["BM_sum/8192"]
    assert row.repetitions == 3
    assert row.time == pytest.approx(1000 * stated["BM_sum/8192_mean"])
    assert row.deviation == pytest.approx(1000 * stated["BM_sum/8192_stddev"])


def test_aggregates_alone_read_like_their_repetitions(load):
    times = [100, 104, 97, 120]
    full, alone = load(repeated("a", times))["a"], load(aggregates("a", times))["a"]
    assert (alone.time, alone.repetitions) == (full.time, 4)
    assert alone.deviation == pytest.approx(full.deviation)


def test_failed_skipped_and_timeless_rows_have_no_time(load):
    rows = load(
        [
            entry("flaky", 5),
            failure("flaky"),
            failure("old skip", "cannot run here: no GPU"),
            entry("new skip", 0, skipped=True, skip_message="no GPU"),
            entry("nan", float("nan")),
            entry("huge", 10**400),
        ]
    )
    assert [name for name, row in rows.items() if row.error] == ["flaky", "nan", "huge"]
    assert [name for name, row in rows.items() if row.skipped] == ["old skip", "new skip"]


def test_two_benchmarks_with_one_name_stay_apart(load):
    rows = load([entry("a", 1, family_index=0), entry("a", 9, family_index=1)])
    assert {name: row.time for name, row in rows.items()} == {"a": 1, "a #2": 9}


def test_damaged_files_never_crash_a_command(cli):
    generator = random.Random(1)
    oddities = [None, True, -1, 0, 1e308, 1e-320, 10**400, "", "x", [], {}, [[]], float("inf")]
    original = json.loads(REAL.read_text())
    original["benchmarks"][0] |= {"noise": 0.1, "samples": 5, "label": "clock=host cache=hot"}
    statuses = set()
    for _ in range(150):
        damaged = json.loads(json.dumps(original))
        del damaged["benchmarks"][1 : generator.choice([1, 3])]
        for _ in range(3):
            target = generator.choice([damaged, damaged["context"], *damaged["benchmarks"][:5]])
            key = generator.choice(
                [key for key in target if key not in ("context", "benchmarks")] or ["x"]
            )
            target[key] = generator.choice(oddities)
        write_run("run.json", damaged)
        statuses.add(cli("compare", REAL, "run.json", "--format=json").status)
        statuses.add(cli("summary", "run.json").status)
    assert statuses == {0, 1, 2}


STATED = {"clock": "graph", "cache": "cold", "notes": ["shared GPU", "ungated: it blocks"]}


@pytest.mark.parametrize(
    ("version", "fields", "facts"),
    [
        ("2", {"allocbench": STATED, "label": TOTAL}, ("graph", "cold", tuple(STATED["notes"]))),
        (None, {"allocbench_facts": 91.0}, ("total", "cold", ("noisy", "shared GPU"))),
        ("1", {"label": f"{TOTAL}; noisy; offline: x"}, ("total", "hot", ("noisy", "offline: x"))),
        (None, {"label": TOTAL}, ("total", "hot", ())),
        ("2", {"label": TOTAL}, ("", "", ())),
        (None, {"allocbench_facts": 8.5, "label": TOTAL}, ("", "", ())),
        (None, {"allocbench_facts": 7}, ("", "", ())),
        ("2", {"allocbench": {"clock": [], "cache": "hot"}}, ("", "", ())),
    ],
)
def test_facts_are_data_and_the_label_is_read_in_format_1_only(load, version, fields, facts):
    context = {"allocbench_format": version} if version else {}
    row = load(json.dumps(document([entry("a", 1, graph_ns=2, **fields)], **context)))["a"]
    assert (row.clock, row.cache, row.notes) == facts
    assert row.counters == ({"graph_ns": 2} if row.clock else {})


def test_a_note_on_any_repetition_is_the_rows(load):
    row = load([entry("a", 1, allocbench_facts=bits) for bits in (2, 2 + 128, 2)])["a"]
    assert (row.has_note("ungated"), row.has_note("noisy")) == (True, False)


@pytest.mark.parametrize(
    "fields",
    [
        {"label": f"{TOTAL}; noisy; presized; 8 blocks"},
        {"label": f"{TOTAL}; noisy; presized; 8 blocks", "allocbench_facts": 19},
        {
            "allocbench": {
                "clock": "total",
                "cache": "hot",
                "notes": ["noisy", "presized; 8 blocks"],
            }
        },
    ],
)
def test_a_workloads_joined_notes_are_each_recognised(load, fields):
    row = load([entry("a", 1, **fields)])["a"]
    assert [row.has_note(kind) for kind in ("noisy", "presized", "sized")] == [True, True, False]


def test_a_later_format_is_refused(load):
    with pytest.raises(InputError, match="format 3, and this allocbench reads up to 2"):
        load(json.dumps(document([], allocbench_format="3")))


def test_aggregates_from_before_run_type_are_not_benchmarks(load):
    figures = [("a", 9), ("a", 11), ("a_mean", 10), ("a_stddev", 1.4), ("running_mean", 3)]
    rows = load([{"name": name, "real_time": time, "time_unit": "ns"} for name, time in figures])
    assert {name: row.time for name, row in rows.items()} == {"a": 10, "running_mean": 3}
