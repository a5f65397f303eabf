import csv
import gzip
import os
import pickle
import random
import time
from pathlib import Path

import pytest

from allocbench.traces import unpickle

SHIPPED = Path(__file__).parents[2] / "benchmarks" / "traces" / "resnet50_train.csv"


def event(action, address, size=100, stream=0):
    return {"action": action, "addr": address, "size": size, "stream": stream}


def segment(size, *live, device=0):
    blocks = [
        {"address": address, "size": 512, "requested_size": requested, "state": "active_allocated"}
        for address, requested in live
    ]
    return {"device": device, "address": 0, "total_size": size, "stream": 0, "blocks": blocks}


def snapshot(*traces, segments=()):
    return pickle.dumps({"device_traces": list(traces), "segments": list(segments)})


def events(text):
    rows = csv.DictReader(text.splitlines())
    return [(row["Action"], int(row["Pointer"], 16), int(row["Size"])) for row in rows]


@pytest.fixture
def convert(cli):
    def run(data, *flags):
        Path("in.pickle").write_bytes(data)
        return cli("convert", "in.pickle", *flags)

    return run


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_the_format(convert, pack):
    timed = event("alloc", 0xAB00, 7, stream=255) | {"time_us": 86_400_000_000 + 3_723_000_004}
    trace = [{"action": "annotate"}, timed, {"action": "oom", "size": 9, "stream": 0}]
    assert convert(pack(snapshot(trace)), "-o", "out.csv").status == 0
    assert Path("out.csv").read_text().splitlines() == [
        "Thread,Time,Action,Pointer,Size,Stream",
        "0,01:02:03.000004,allocate,0xab00,7,0xff",
        "0,00:00:00.000000,allocate failure,0x0,9,0x0",
    ]


@pytest.mark.parametrize(
    ("omitted", "peak"), [("", 200), ("free_requested", 200), ("free_completed", 100)]
)
def test_a_block_lives_until_its_free_completes(convert, omitted, peak):
    steps = [("alloc", 1), ("free_requested", 1), ("alloc", 2), ("free_completed", 1)]
    outcome = convert(snapshot([event(*step) for step in steps if step[0] != omitted]))
    assert f"peak live {peak} bytes" in outcome.err
    assert events(outcome.out).count(("free", 1, 100)) == 1


def test_a_free_still_pending_at_the_end_is_not_a_free(convert):
    trace = [event("alloc", 1), event("free_requested", 1), event("alloc", 2)]
    outcome = convert(snapshot(trace, segments=[segment(1024, (1, 100), (2, 100))]))
    assert events(outcome.out) == [("allocate", 1, 100), ("allocate", 2, 100)]


def test_a_recording_that_starts_mid_run(convert):
    trace = [
        event("segment_map", 0, 4000),
        event("alloc", 3, 30),
        event("free_completed", 2, 20),
        event("alloc", 2, 5),
        event("segment_unmap", 0, 5000),
    ]
    data = snapshot(trace, segments=[segment(2000, (1, 10), (2, 5), (3, 30))])
    outcome = convert(data)
    assert events(outcome.out) == [
        ("allocate", 1, 10),
        ("allocate", 2, 20),
        ("allocate", 3, 30),
        ("free", 2, 20),
        ("allocate", 2, 5),
    ]
    assert "peak live 60 bytes; PyTorch reserved at most 7,000" in outcome.err
    assert "1 free of earlier blocks and 1 block live throughout" in outcome.err

    recorded = convert(data, "--recorded-only")
    assert events(recorded.out) == [("allocate", 3, 30), ("allocate", 2, 5)]
    assert "PyTorch reserved" not in recorded.err


def test_several_devices(convert):
    traces = [event("alloc", 1)], [], [event("alloc", 2), event("alloc", 3)]
    data = snapshot(*traces, segments=[segment(512, (1, 100)), segment(999, device=2)])
    busiest = convert(data)
    assert [address for _, address, _ in events(busiest.out)] == [2, 3]
    assert "reserved at most 999" in busiest.err
    assert "other devices with a history: 0" in busiest.err
    assert events(convert(data, "--snapshot-device=0").out) == [("allocate", 1, 100)]
    assert "devices with a history: 0, 2" in convert(data, "--snapshot-device=1").err


def test_any_window_of_a_recording_keeps_the_true_peak(convert):
    generator = random.Random(2)
    for _ in range(15):
        live, trace, levels = {}, [], [0]
        for _ in range(80):
            address = generator.randrange(1, 12)
            if address in live:
                trace.append(event("free_completed", address, live.pop(address)))
            else:
                live[address] = generator.randrange(1, 500)
                trace.append(event("alloc", address, live[address]))
            levels.append(sum(live.values()))
        start = generator.randrange(60)
        outcome = convert(snapshot(trace[start:], segments=[segment(1 << 20, *live.items())]))
        assert f"peak live {max(levels[start:]):,} bytes" in outcome.err


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("made",)


@pytest.mark.parametrize("protocol", [0, 2, 5])
def test_a_pickle_that_asks_for_an_import_is_refused(convert, protocol):
    outcome = convert(pickle.dumps({"segments": MakesAFolder()}, protocol))
    assert outcome.status == 2
    assert "asks to import posix.mkdir" in outcome.err
    assert not Path("made").exists()


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (snapshot([], []), "_record_memory_history()"),
        (pickle.dumps([segment(1)]), "_record_memory_history()"),
        (pickle.dumps({"weights": 1}), "not a PyTorch memory snapshot"),
        (snapshot([event("alloc", 1)])[:-9], "truncated"),
        (b"Thread,Time,Action\n", "not a pickle"),
        (b"PK\x03\x04", "torch.save()"),
        (snapshot([event("alloc", 1, -1)]), "entry 0 (alloc) has no valid 'size'"),
        (snapshot([event("alloc", 1), 7]), "no action"),
        (snapshot([event("alloc", 1)] * 2), "allocated twice"),
        (snapshot(*[[]] * 2000), "the limit is 1,024"),
        (gzip.compress(bytes(40 << 20)), "expands over"),
        (b"\x80\x04]r\xff\xff\xff\x7f.", "far more memory or time"),
        (b"\x80\x04}N" + b"2\x86" * 60 + b"Ns.", "far more memory or time"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_refused_quickly_and_nothing_is_lost(convert, monkeypatch, data, cause):
    monkeypatch.setattr(unpickle, "BASE_SECONDS", 1)
    Path("out.csv").write_text("precious")
    start = time.monotonic()
    outcome = convert(data, "-o", "out.csv")
    assert time.monotonic() - start < 20
    assert outcome.status == 2
    assert "in.pickle: " in outcome.err
    assert cause in outcome.err
    assert Path("out.csv").read_text() == "precious"


def test_the_snapshot_is_never_overwritten(convert):
    data = snapshot([event("alloc", 1)])
    Path("link").symlink_to("in.pickle")
    assert "is also an input" in convert(data, "-o", "link").err
    assert Path("in.pickle").read_bytes() == data


def test_the_shipped_trace_is_whole():
    live = peak = allocations = 0
    for action, _, size in events(SHIPPED.read_text()):
        allocations += action == "allocate"
        live += size if action == "allocate" else -size
        peak = max(peak, live)
    assert (allocations, peak) == (4601, 7_160_942_224)


def life(address, size, **more):
    return [event(a, address, size) | more for a in ("alloc", "free_requested", "free_completed")]


def graph_segment(address, size):
    return segment(size) | {"address": address, "segment_pool_id": (1, 0)}


@pytest.mark.parametrize("entries_name_their_pool", [False, True])
def test_what_a_graph_keeps_stays_live_and_counts_once(convert, entries_name_their_pool):
    pool = {"pool_id": (1, 0)} if entries_name_their_pool else {}
    trace = [
        *life(4096, 50),  # the same address, before it was the graph's
        event("segment_alloc", 4096, 1024),
        *life(4096, 100, **pool),
        *life(4096, 300, **pool),
        *life(9000, 70, pool_id=(0, 0)),
    ]
    segments = [] if entries_name_their_pool else [graph_segment(4096, 1024)]
    outcome = convert(snapshot(trace, segments=segments))
    assert events(outcome.out) == [
        ("allocate", 4096, 50),
        ("free", 4096, 50),
        ("allocate", 4096, 100),
        ("allocate", 4196, 200),
        ("allocate", 9000, 70),
        ("free", 9000, 70),
    ]
    assert "300 B is in private pools" in outcome.err


def test_a_graphs_memory_goes_with_its_segment(convert):
    trace = [*life(4096, 100, pool_id=(0, 2)), *life(9000, 70), event("segment_free", 4096, 1024)]
    assert events(convert(snapshot(trace)).out)[-2:] == [("free", 9000, 70), ("free", 4096, 100)]


def test_a_graph_from_before_the_recording_is_live_throughout(convert):
    outcome = convert(snapshot(life(4096, 100), segments=[graph_segment(4096, 1024)]))
    assert events(outcome.out) == [("allocate", 4096, 1024)]


def test_a_pool_that_is_no_pair_is_named(convert):
    assert "pool_id of history entry 0" in convert(snapshot(life(16, 1, pool_id=7))).err
