"""The analysis, on made-up logs whose right answer can be worked out by hand."""

import json
import random
from collections import Counter
from pathlib import Path

import pytest

from allocbench.profile import log as logs
from allocbench.profile.log import OTHERS_BUSY, OTHERS_BUSY_AFTER, PROBED, STREAM_BUSY
from builders import calls, fake_program, ours, write_run

MIB = 1 << 20
US, MS = 1_000, 1_000_000
BEHIND = PROBED | OTHERS_BUSY | OTHERS_BUSY_AFTER
RING = 20 * MS
ROWS = [
    ours("copy/pageable_to_device/memcpy/4KiB", 3 * US),
    ours("copy/pageable_to_device/memcpy/64MiB", 10 * MS),
    ours("copy/pageable_to_device/auto/32MiB", 1 * MS),
    ours("copy/pageable_to_device/auto/96MiB", 3 * MS),
    ours("copy/device_to_pageable/memcpy/4KiB", 10 * US),
    ours("copy/device_to_pageable/memcpy/64MiB", 6 * MS),
    ours("copy/device_to_pageable/auto/64MiB", 2 * MS),
    ours("copy/pinned_to_device/memcpy/64MiB", 1 * MS),
    ours("copy/device_to_pinned/memcpy/64MiB", 1 * MS),
    ours("copy/device_to_fresh/memcpy/64MiB", 50 * MS),
    ours("copy/device_to_fresh/download/64MiB", 5 * MS),
    ours("batch/pageable_to_device/packed/1000x1024", 200 * US),
    ours("alloc/reuse/cuda_malloc/4MiB", 100 * US),
    ours("alloc/reuse/pool/4MiB", 1 * US),
    ours("alloc/first_touch/pinned/32MiB", RING),
    ours("alloc/first_touch/pinned_pool/32MiB", 1 * MS),
]


class Process:
    """Writes a log. Each call follows the last, after `gap`."""

    def __init__(self, stacks=None):
        """`stacks` has what a site holds in place of one Python frame, by line."""
        self.now, self.sites, self.records, self.dropped = MS, {}, [], {}
        self.stacks = stacks or {}

    def call(self, action, time, size=0, flags=PROBED, *, at=0, line=1, gap=US, thread=1):
        site = self.sites.setdefault((action, line), len(self.sites))
        flags |= logs.MAIN_THREAD if thread == 1 else 0
        self.records.append(logs.Call(self.now + gap, time, at, size, 0, thread, site, flags))
        self.now += gap + time

    def write(self, stem, file):
        header = bytearray(logs.HEADER_BYTES)
        logs.HEADER.pack_into(header, 0, logs.MAGIC, 1, 1, len(self.records))
        for site, entry in self.dropped.items():
            logs.DROPPED.pack_into(header, logs.HEADER.size + site * logs.DROPPED.size, *entry)
        records = b"".join(logs.RECORD.pack(*record) for record in self.records)
        Path(f"{stem}.calls").write_bytes(header + records)
        sites = (
            {"site": site, "action": action, "python": [[file, line, "main"]]}
            | self.stacks.get(line, {})
            for (action, line), site in self.sites.items()
        )
        Path(f"{stem}.sites").write_text("".join(f"{json.dumps(site)}\n" for site in sites))


def write_folder(*processes, file="app.py", longer=1, **more):
    Path("kept").mkdir(exist_ok=True)
    for number, process in enumerate(processes):
        process.write(f"kept/{number}", file)
    manifest = {"allocbench_log": 1, "command": [file], "status": 0, "symbols": {}}
    run_time = longer * max(process.now for process in processes)
    Path("kept/run.json").write_text(json.dumps(manifest | {"duration_ns": run_time} | more))
    write_run("rows.json", ROWS)


@pytest.fixture
def analyse(cli):
    def run(*processes, options=("--baseline=rows.json",), **folder):
        write_folder(*processes, **folder)
        outcome = cli("profile", "--load=kept", "--json=found.json", *options)
        assert (outcome.status, outcome.out) == (0, ""), outcome.err
        return json.loads(Path("found.json").read_text()) | {"text": outcome.err}

    return run


def savings(found):
    """In ms, by kind."""
    return {
        each["kind"]: tuple(round(end / MS, 1) for end in each["predicted_saving_ns"].values())
        for each in found["findings"]
    }


def uploads(time=10 * MS, flags=PROBED, wait=0, **details):
    process = Process()
    for _ in range(100):
        process.call("upload_pageable", time, 64 * MIB, flags, **details)
        process.call("wait", wait, flags=0, thread=details.get("thread", 1))
    return process


def test_an_upload_saves_its_time_less_the_cure_and_its_start_up(analyse):
    found = analyse(uploads(time=12 * MS, line=88))
    assert savings(found) == {"upload": (980, 980)}  # 100 * (12 - 2) - 20
    for words in (
        "Predicted savings",
        "saves about 980 ms of 1.2 s   100 uploads from pageable memory, 6.25 GiB at 5.59 GB/s",
        "at app.py:88 in main",
        "use allocbench.dlpack.upload: 33.6 GB/s on this machine",
    ):
        assert words in found["text"]


def test_waiting_for_earlier_work_is_no_saving(analyse):
    found = analyse(uploads(time=60 * MS, flags=PROBED | STREAM_BUSY))
    assert savings(found) == {"upload": (780, 780)}
    assert found["waited_ns"] == 5000 * MS


def test_time_behind_other_work_is_no_saving(analyse):
    found = analyse(uploads(flags=BEHIND, wait=5 * MS))
    assert (found["findings"], found["hidden_ns"]) == ([], 800 * MS)
    assert "Nothing is worth fixing" in found["text"]


@pytest.mark.parametrize(
    ("process", "doubt"),
    [
        (uploads(flags=PROBED | OTHERS_BUSY), "the GPU"),  # idle by the call's end
        (uploads(flags=BEHIND, gap=20 * MS), "the GPU"),  # and the host never waits for it
        (uploads(flags=0), "the GPU"),
        (uploads(time=300 * MS, flags=PROBED | logs.READ_DISK), "the GPU or the disk"),
    ],
)
def test_what_may_be_hidden_is_a_range(analyse, process, doubt):
    found = analyse(process)
    (low, high), *_ = savings(found).values()
    assert low == 0
    assert 770 <= high <= 780
    assert "saves 0 to 7" in found["text"]
    assert f"a range, because {doubt}" in found["text"]


def test_a_background_thread_may_not_set_the_pace(analyse):
    process = uploads(thread=2)
    process.call("wait", US)
    assert savings(analyse(process)) == {"upload": (0, 780)}


def test_processes_that_run_together_save_their_time_once(analyse):
    assert savings(analyse(uploads(), uploads())) == {"upload": (780, 780)}


def test_a_download_into_fresh_memory_has_its_own_rows(analyse):
    process = Process()
    for _ in range(10):
        process.call("download_pageable", 90 * MS, 64 * MIB, PROBED | STREAM_BUSY | logs.FAULTED)
    assert savings(analyse(process)) == {"download": (430, 430)}


def test_a_copy_that_is_smaller_than_every_row_is_priced_by_its_bytes(analyse):
    process = Process()
    for _ in range(100):
        process.call("download_pageable", 3 * MS // 2, 16 * MIB)
    assert savings(analyse(process)) == {"download": (80, 80)}  # 100 * (1.5 - 2 / 4) - 20


def allocations(rounds=1000, free_time=40 * US, free_flags=PROBED):
    process = Process()
    for _ in range(rounds):
        process.call("allocate", 60 * US, 4 * MIB, at=4096)
        process.call("free", free_time, flags=free_flags, at=4096)
    return process


def test_a_pool_saves_every_pair_but_the_first(analyse):
    assert savings(analyse(allocations())) == {"allocation": (98.9, 98.9)}


def test_a_free_that_waits_saves_only_its_own_work(analyse):
    waits = allocations(free_time=2 * MS, free_flags=PROBED | OTHERS_BUSY)
    assert savings(analyse(waits)) == {"allocation": (108.9, 108.9)}  # half of the row's pair


def test_a_wait_for_a_stream_that_was_not_seen_is_no_saving_either(analyse):
    assert savings(analyse(allocations(free_time=2 * MS))) == {"allocation": (108.9, 108.9)}


def test_memory_that_is_never_reused_is_no_loop(analyse):
    process = Process()
    for action, size in (("allocate", 4 * MIB), ("free", 0)):
        for block in range(1, 1000):
            process.call(action, MS, size, at=block << 22)
    assert analyse(process)["findings"] == []


def test_repeated_pinning(analyse):
    process = Process()
    for _ in range(11):
        process.call("pin", 15 * MS, 32 * MIB, at=4096)
        process.call("unpin", 6 * MS, at=4096)
    assert savings(analyse(process)) == {"pinning": (200, 200)}


@pytest.mark.parametrize(
    ("action", "time", "size", "step", "flags", "expected"),
    [
        ("upload_pageable", 3 * US, 4096, 4096, PROBED, {"small_uploads": (56, 56)}),
        ("download_pageable", 10 * US, 4, 4, PROBED, {"element_reads": (199.8, 199.8)}),
        ("download_pageable", 10 * US, 4, 0, PROBED, {}),  # polls one value
        ("download_pageable", 10 * US, 4, 4, PROBED | STREAM_BUSY, {}),  # a kernel before each
        ("upload_pageable", 3 * US, 4096, 4096, logs.CAPTURING, {}),
    ],
)
def test_runs_of_small_copies(analyse, action, time, size, step, flags, expected):
    process = Process()
    for index in range(20_000):
        process.call(action, time, size, flags, at=index * step, gap=US if index % 1000 else MS)
    assert savings(analyse(process)) == expected


def test_places_too_small_alone_are_one_finding_after_the_larger(analyse):
    process = uploads(line=1)
    for line in range(2, 42):
        process.call("upload_pageable", 10 * MS, 64 * MIB, line=line)
    first, rest = analyse(process)["findings"]
    assert (first["calls"], len(rest["places"])) == (100, 40)
    assert rest["predicted_saving_ns"]["high"] == 320 * MS


def test_dropped_calls_widen_the_range_and_stay_in_the_totals(analyse):
    process = uploads()
    process.dropped[0] = (300, 300 * 64 * MIB, 3000 * MS)
    found = analyse(process, longer=4)
    assert savings(found) == {"upload": (780, 3180)}
    assert found["totals"]["upload_pageable"] == {"calls": 400, "bytes": 400 * 64 * MIB}
    assert found["partial"]


def test_only_the_rows_that_matter_are_measured_at_the_programs_sizes(analyse):
    process = uploads()
    process.call("download_pageable", US, 4)
    bench = fake_program("bench", [*ROWS, ours("copy/pageable_to_device/auto/64MiB", 2 * MS)])
    found = analyse(process, options=["--bench", bench])
    assert savings(found) == {"upload": (780, 780)}
    ((_, selection, sizes, *_),) = calls()
    assert sizes == "--sizes=32MiB,64MiB"
    assert selection == (
        "--benchmark_filter=^(alloc/first_touch/pinned/32MiB|copy/pageable_to_device/auto/64MiB"
        "|copy/pageable_to_device/memcpy/64MiB)/"
    )


def test_without_rows_only_a_ceiling_is_given(analyse):
    found = analyse(uploads(), options=["--bench", fake_program("bench", [])])
    assert savings(found) == {"upload": (0, 1000)}
    assert "could not be measured" in found["text"]
    assert "a row is missing" in found["text"]


def test_every_line_is_listed_where_nothing_can_be_saved(analyse):
    process = Process()
    for _ in range(10):
        process.call("upload_pinned", MS, 64 * MIB, line=3)
        process.call("wait", 5 * MS, line=4)
        process.call("allocate_async", 2 * US, MIB, line=3)
    process.dropped[1] = (10, 0, 50 * MS)
    found = analyse(process, longer=2)
    assert found["findings"] == []
    nothing = {"calls": 0, "bytes": 0, "ns": 0}
    assert [(one["line"], one["copies"], one["waits"]) for one in found["lines"]] == [
        (4, nothing, {"calls": 20, "bytes": 0, "ns": 100 * MS}),
        (3, {"calls": 10, "bytes": 640 * MIB, "ns": 10 * MS}, nothing),
    ]
    row = "app.py:3 in main 10 ms 8% 10 ms in 10 (640 MiB) 20 µs in 10 (10 MiB)"
    assert row in " ".join(found["text"].split())


def test_a_region_leaves_out_what_came_before_and_between(analyse):
    process, edges = Process(), ""
    for _ in range(100):
        process.call("download_pageable", 900 * MS, 64 * MIB, line=9)
        edges += f"+{process.now}\n"
        process.call("upload_pageable", 10 * MS, 64 * MIB, gap=0)
        edges += f"-{process.now}\n"
    Path("kept").mkdir()
    Path("kept/7.ranges").write_text(edges)
    Path("kept/8.ranges").write_text(f"-5\n{edges}")  # another process, which was forked in one
    found = analyse(process, region="step")
    assert found["region"] == {"name": "step", "ranges": 200, "ns": 1000 * MS}
    assert (savings(found), len(found["lines"])) == ({"upload": (780, 780)}, 1)
    assert "saves about 780 ms of 1 s " in found["text"]


IN_PYTORCH = {"native": [["/lib/libtorch_cuda.so", 1]], "ends": [[1, 9]]}


def steps(prepare, wait, next_finds=PROBED, action="download_pinned", size=4):
    """Each prepares a batch, uploads it, and then waits for a copy that follows its kernels."""
    process = Process({1: IN_PYTORCH, 2: IN_PYTORCH})
    for _ in range(11):
        process.call("upload_pageable", 5 * US, 512 << 10, next_finds, gap=prepare, line=2)
        process.call(action, 5 * US, size, PROBED | STREAM_BUSY, gap=MS)
        process.call("wait", wait, flags=0, gap=10 * US)
    return process


@pytest.mark.parametrize(
    ("process", "expected"),
    [
        (steps(8 * MS, 30 * MS), {"value_reads": (0, 80)}),
        (steps(8 * MS, 3 * MS), {"value_reads": (0, 30)}),
        (steps(8 * MS, 3 * MS, action="upload_pinned", size=MIB), {"blocking_uploads": (0, 30)}),
        (steps(50 * US, 30 * MS), {}),  # the GPU sets the pace
        (steps(8 * MS, 10 * US), {}),  # the host does
        (steps(8 * MS, 30 * MS, PROBED | STREAM_BUSY), {}),
    ],
)
def test_a_wait_costs_only_the_time_for_which_it_left_the_gpu_idle(analyse, process, expected):
    assert savings(analyse(process)) == expected


def test_users_text_stays_text(analyse):
    name = "<script>\x1b[2J{{x}}.py"
    found = analyse(uploads(), file=name, options=["--baseline=rows.json", "--html=page.html"])
    page = Path("page.html").read_text()
    assert found["findings"][0]["places"][0]["file"] == name
    assert "\x1b" not in found["text"] + page
    assert "<script>" not in page
    assert "&lt;script&gt;\\x1b[2J{{x}}.py:1 in main" in page


def test_a_trace_orders_a_free_that_another_thread_overtook(analyse):
    process = Process()
    process.call("allocate", 10, 100, at=0x1000)
    process.call("allocate", 10, 200, at=0x1000, thread=2)
    process.call("free", 100, at=0x1000, gap=-50)
    process.call("free_async", 10, at=0x1000)
    process.call("free", 10, at=0x9000)
    analyse(process, options=["--baseline=rows.json", "--trace=trace.csv"])
    rows = [line.split(",")[2:5] for line in Path("trace.csv").read_text().splitlines()[1:]]
    assert rows == [
        [act, "0x1000", size] for size in ("100", "200") for act in ("allocate", "free")
    ]


@pytest.mark.parametrize("seed", range(20))
def test_any_log_gives_exact_totals_and_savings_within_the_calls_time(analyse, seed):
    chance, process, counts = random.Random(seed), Process(), Counter()
    for _ in range(400):
        action = chance.choice(logs.ACTIONS)
        size = chance.choice([0, 4, 4096, MIB, 64 * MIB])
        details = {"at": chance.randrange(4), "line": chance.randrange(3)}
        time, flags = chance.randrange(10 ** chance.randrange(1, 9)), chance.randrange(256)
        process.call(action, time, size, flags, thread=chance.randrange(1, 3), **details)
        counts[action] += 1
    found = analyse(process)
    assert {action: each["calls"] for action, each in found["totals"].items()} == counts
    for finding in found["findings"]:
        low, high = finding["predicted_saving_ns"].values()
        assert 0 <= low <= high <= finding["cost_ns"]
    assert sum(each["cost_ns"] for each in found["findings"]) <= found["run_ns"]
