import gzip
import pickle
from pathlib import Path

import pytest

from builders import calls, failure, fake_program, replayed

LOG = b"Thread,Time,Action,Pointer,Size,Stream\n0,00:00:00.000000,allocate,0x10,1000,0x0\n"
OFFLINE = replayed("my_run", "pool_offline", 1, 1100, 1000)
ROWS = [
    replayed("my_run", "lean", 900, 1000, 1000),
    replayed("my_run", "quick", 90, 2000, 1000),
    replayed("shipped", "other", 5, 1000, 1000),
    OFFLINE,
]


@pytest.fixture
def replay(cli, monkeypatch):
    def run(name, content, rows, *flags):
        monkeypatch.setenv("ALLOCBENCH_BENCH_ALLOC", fake_program("bench", rows))
        Path(name).write_bytes(content)
        return cli("replay", name, *flags)

    return run


def ranking(output, heading):
    section = output.split(f"{heading}\n")[1].split("\n\n")[0]
    return [line.split("  ")[0] for line in section.splitlines()[1:]]


def test_a_log_is_ranked_by_speed_and_by_footprint(replay):
    outcome = replay("my run.csv", LOG, ROWS, "--benchmark_min_time=1", "--save=run.json")
    assert outcome.status == 0
    assert calls()[0][1:3] == ["--benchmark_min_time=1", "--trace=my run.csv"]
    assert ranking(outcome.out, "By speed") == ["quick", "lean"]
    offline = "pool_offline (bookkeeping only, no GPU)"
    assert ranking(outcome.out, "By footprint") == ["lean", offline, "quick"]
    assert "a notice from the program" in outcome.err
    assert "replay/my_run/quick/all" in Path("run.json").read_text()


def test_a_snapshot_is_converted_and_pytorch_stands_beside_the_rest(replay):
    snapshot = {
        "device_traces": [[{"action": "alloc", "addr": 16, "size": 1000, "stream": 0}]],
        "segments": [{"address": 16, "total_size": 1500}],
    }
    outcome = replay("my_run.pickle.gz", gzip.compress(pickle.dumps(snapshot)), ROWS)
    assert Path("trace.seen").read_bytes() == LOG
    assert ranking(outcome.out, "By footprint")[2] == "PyTorch, as recorded"
    assert "1.500" in outcome.out


def test_with_no_gpu_no_speed_is_ranked(replay):
    outcome = replay("my_run.csv.gz", gzip.compress(LOG), [OFFLINE])
    assert Path("trace.seen").read_bytes() == LOG
    assert "no allocator ran on a GPU" in outcome.out
    assert "1.100" in outcome.out


def test_an_allocator_that_fails_is_listed(replay):
    rows = [*ROWS, failure("replay/my_run/arena/all/manual_time", "out of memory at event 7")]
    outcome = replay("my_run.csv", LOG, rows)
    assert outcome.status == 1
    assert "arena  out of memory at event 7" in outcome.out


def test_where_bench_alloc_is_looked_for(replay, cli, monkeypatch):
    assert "cannot find nowhere" in replay("my_run.csv", LOG, ROWS, "--bench=nowhere").err
    monkeypatch.delenv("ALLOCBENCH_BENCH_ALLOC")
    monkeypatch.setenv("PATH", str(Path.cwd()))
    monkeypatch.setattr("sysconfig.get_path", lambda _: "scripts")  # where pip may have put one
    assert "cannot find bench_alloc" in cli("replay", "my_run.csv").err
    fake_program("bench_alloc", ROWS)
    assert cli("replay", "my_run.csv").status == 0
    assert "absent.csv: cannot read it" in cli("replay", "absent.csv").err


def test_the_least_memory_is_stated_with_its_setting(replay):
    rows = [OFFLINE | {"least_limit_bytes": 1010}]
    assert "1.010 of the live peak" in (out := replay("my_run.csv", LOG, rows).out)
    assert "limit_bytes = 1010." in out


def test_the_footprint_covers_the_timed_passes(replay):
    rows = [ROWS[0] | {"timed_reserved_bytes": 3000}, ROWS[1]]
    assert ranking(replay("my_run.csv", LOG, rows).out, "By footprint") == ["quick", "lean"]


def test_the_share_of_the_programs_time_is_given_where_the_trace_has_times(replay):
    assert "share" not in replay("my_run.csv", LOG, ROWS).out
    recorded = {"recorded_ns": 4.5e7, "recorded_events": 1000, "first_pass_ns": 4500}
    out = replay("my_run.csv", LOG, [row | recorded for row in ROWS[:2]]).out
    assert "45 ms as recorded" in out
    assert ["lean", "900", "µs", "2.00%", "4.5", "ms", "10.00%"] in map(str.split, out.splitlines())
    assert "under 1% of this program's time with quick." in out
