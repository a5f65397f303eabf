"""bench_alloc --trace and `allocbench replay`, through the row that needs no GPU."""

from programs import NO_GPU, measure, path_of, run

MIB = 1 << 20
HEADER = "Thread,Time,Action,Pointer,Size,Stream\n"


def write_trace(path, events):
    lines = (
        f"1,00:00:00.000000,{action},{at:#x},{size},{on:#x}\n" for action, at, size, on in events
    )
    path.write_text(HEADER + "".join(lines))
    return path


def footprint(path, stem):
    result = measure("bench_alloc", f"^replay/{stem}/pool_offline", f"--trace={path}")
    row = result.rows[f"replay/{stem}/pool_offline/all"]
    return row["peak_live_bytes"], row["peak_reserved_bytes"]


def test_the_shipped_trace_has_its_known_peak():
    row = measure("bench_alloc", "pool_offline").rows["replay/resnet50_train/pool_offline/all"]
    assert row["peak_live_bytes"] == 7_160_942_224
    assert 1 <= row["peak_reserved_bytes"] / row["peak_live_bytes"] < 1.05
    assert row["p50_ns"] <= row["p99_ns"] <= row["max_ns"]
    assert "offline" in row["label"]
    assert 1 <= row["least_limit_bytes"] / row["peak_live_bytes"] < 1.02


def test_the_compact_pool_stays_near_the_shipped_traces_peak():
    rows = measure("bench_alloc", "pool_compact_offline").rows
    row = rows["replay/resnet50_train/pool_compact_offline/all"]
    assert row["peak_live_bytes"] <= row["peak_reserved_bytes"] <= row["timed_reserved_bytes"]
    assert row["timed_reserved_bytes"] < 1.03 * row["peak_live_bytes"]


def test_streams_are_kept_apart(tmp_path):
    def second_allocation_on(stream):
        events = [("allocate", 0x100, 8 * MIB, 0x10), ("free", 0x100, 8 * MIB, 0x10)]
        return write_trace(tmp_path / "t.csv", [*events, ("allocate", 0x100, 8 * MIB, stream)])

    assert footprint(second_allocation_on(0x10), "t") == (8 * MIB, 8 * MIB)
    assert footprint(second_allocation_on(0x20), "t") == (8 * MIB, 16 * MIB)


def test_a_file_name_becomes_one_part_of_the_row_name(tmp_path):
    path = write_trace(tmp_path / 'my "run" (2).csv', [("allocate", 0x100, 5, 0)])
    assert footprint(path, "my__run___2_") == (5, 2 * MIB)


def test_two_traces_with_one_name_are_refused(tmp_path):
    paths = [
        write_trace(tmp_path / name, [("allocate", 0x100, 5, 0)]) for name in ("a.csv", "a.log")
    ]
    result = run("bench_alloc", *(f"--trace={path}" for path in paths))
    assert result.status == 2
    assert "rename one" in result.err


def test_running_out_of_memory_names_the_event(tmp_path):
    events = [("free", 0x300, 1, 0), ("allocate", 0x100, 5, 0), ("allocate", 0x200, 1 << 50, 0)]
    path = write_trace(tmp_path / "huge.csv", events)
    result = measure("bench_alloc", "^replay/huge/pool_offline", f"--trace={path}")
    assert result.status == 1
    assert "at event 2" in result.errors["replay/huge/pool_offline/all"]
    assert "1 unmatched free" in result.err


def test_the_replay_command_drives_the_real_program(cli, tmp_path, monkeypatch):
    monkeypatch.setenv(*next(iter(NO_GPU.items())))
    path = write_trace(tmp_path / "mine.csv", [("allocate", 0x100, 3 * MIB, 0)])
    result = cli("replay", path, "--bench", path_of("bench_alloc"))
    assert result.status == 0
    assert "pool_offline" in result.out
