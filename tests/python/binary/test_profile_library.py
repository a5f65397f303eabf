"""The library that `allocbench profile` puts into a program, on a stand-in for the driver."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from programs import path_of, run

from allocbench.profile import log as logs
from allocbench.profile.places import place_of
from allocbench.profile.recording import load

# Each release of Python lays out its frames anew. CI names one of each.
PYTHONS = os.environ.get("ALLOCBENCH_WATCHED_PYTHONS", sys.executable).split(os.pathsep)
PRELUDE = """\
import ctypes, os, signal, sys, threading, time
from ctypes import byref, c_uint64 as word
cuda = ctypes.CDLL({driver!r})
def allocate(size=4096):
    block = word()
    cuda.cuMemAlloc_v2(byref(block), word(size))
    return block
def stream():
    made = word()
    cuda.cuStreamCreate(byref(made), 1)
    return made
"""


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def driver():
    return path_of("fake_driver/libcuda.so.1")


def settings(fake=True):
    if not Path(path_of("on_static_runtime")).exists():
        pytest.skip("built without CUPTI's headers")
    stand_ins = {"ALLOCBENCH_CUPTI": driver(), "CUDA_VISIBLE_DEVICES": ""} if fake else {}
    return {"ALLOCBENCH_PYTHON": sys.executable} | stand_ins


def profile(*command, options=(), fake=True, env=None):
    words = ["profile", "--json=found.json", "--save=logs", *options, "--", *command]
    return run("allocbench", *words, env=settings(fake) | (env or {}))


def script(body, start="cuda.cuInit(0)", name="script.py"):
    Path("prelude.py").write_text(PRELUDE.format(driver=driver()))
    Path(name).write_text(f"from prelude import *; {start}\n{body}\n")
    return sys.executable, name


def found():
    return json.loads(Path("found.json").read_text())


def recorded():
    """Each call of the only process, with its action and place."""
    recording = load(Path("logs"))
    (log,) = recording.logs
    places = {number: place_of(site, recording.symbols) for number, site in log.sites.items()}
    return [(log.sites[call.site].action, places[call.site], call) for call in log.calls()]


def marked_line(file, mark):
    lines = (Path(__file__).parents[2] / "profiler" / file).read_text().splitlines()
    return next(n for n, line in enumerate(lines, start=1) if line.endswith(f"// site: {mark}"))


def test_each_call_of_four_threads_has_its_own_line():
    assert profile(path_of("on_fake_driver"), 4, 5000).status == 0
    sizes = {"allocate": 1000, "first upload": 3, "second upload": 4, "free": 0}
    lines = {size: marked_line("on_fake_driver.cpp", mark) for mark, size in sizes.items()}
    calls = recorded()
    assert len(calls) == 80_000
    assert len({call.thread for _, _, call in calls}) == 4
    assert {(call.size, place.line) for _, place, call in calls} == set(lines.items())
    assert all("rounds" in place.function for _, place, _ in calls)


def test_ten_million_calls_are_counted_exactly_in_bounded_memory():
    done = profile(path_of("on_fake_driver"), 1, 2_500_000, options=["--max-records=50000"])
    assert int(done.out) < 32 << 10
    assert sum(file.stat().st_size for file in Path("logs").iterdir()) < 4 << 20
    assert found()["dropped_calls"] == 9_950_000
    assert found()["totals"]["allocate"] == {"calls": 2_500_000, "bytes": 2_500_000_000}
    assert found()["totals"]["upload_pageable"] == {"calls": 5_000_000, "bytes": 17_500_000}
    assert "partial: 9,950,000 calls went past --max-records" in done.err


@pytest.mark.parametrize("python", PYTHONS)
def test_python_lines_in_any_thread_and_copies_of_each_kind(python):
    body = """\
def löad():
    cuda.cuMemcpyHtoD_v2(block, b"abc", word(3))
block, pinned = allocate(), word()
cuda.cuMemHostAlloc(byref(pinned), word(64), 0)
for _ in range(2):
    cuda.cuMemcpyAsync(pinned, block, word(5), None)
    cuda.cuMemcpyAsync(block, pinned, word(6), None)
cuda.cuMemcpyAsync(block, allocate(), word(7), None)
allocate(1 << 60)
threading.Thread(target=löad).start()"""
    assert profile(python, script(body, name='a "🐍".py')[1]).status == 0
    calls = [each for each in recorded() if each[0] != "allocate"]
    assert [(action, place.line, call.size) for action, place, call in calls] == [
        ("pin", 5, 64),
        *[("download_pinned", 7, 5), ("upload_pinned", 8, 6)] * 2,
        ("upload_pageable", 3, 3),
    ]
    assert str(calls[-1][1]) == 'a "🐍".py:3 in löad'
    assert [bool(call.flags & logs.MAIN_THREAD) for *_, call in calls] == [True] * 5 + [False]
    assert found()["totals"]["allocate"] == {"calls": 2, "bytes": 8192}


@pytest.mark.parametrize("python", PYTHONS)
def test_a_wait_has_its_line_and_two_calls_on_one_line_are_told_apart(python):
    body = """\
def steps():
    for _ in range(30):  # until the interpreter has specialised the calls
        yield "é", cuda.cuStreamSynchronize(None), cuda.cuStreamSynchronize(None)
list(steps())"""
    done = profile(python, script(f"{body}; print(sys.version_info >= (3, 11))")[1])
    assert [(one["line"], one["waits"]["calls"]) for one in found()["lines"]] == [(4, 60)]
    (log,) = load(Path("logs")).logs
    ends = {site.ends[0] for site in log.sites.values() if site.ends}
    assert ends == ({(4, 50), (4, 82)} if done.out == "True\n" else set())


def test_only_the_calls_inside_a_named_range_count():
    done = profile(path_of("in_ranges"), options=["--region=step"])
    assert found()["totals"]["allocate"] == {"calls": 6, "bytes": 21}
    assert "in 5 ranges called 'step', and made 6 memory calls there" in done.err
    assert run("allocbench", "profile", "--load=logs", env=settings()).err == done.err


def test_a_range_that_never_comes_is_said():
    done = profile(path_of("in_ranges"), options=["--region=stp"])
    assert (done.status, found()["partial"]) == (0, True)
    assert "no NVTX range was called 'stp'" in done.err


@pytest.mark.parametrize(
    ("rival", "verdict"),
    [
        ("ctypes.CDLL('./libcupti.so.12')", "could not watch the whole run"),
        ("cuda.cuptiFinalize()", "could not watch the whole run"),
        ("assert not cuda.cuptiSubscribe(None, 1, None)", "allocbench cannot watch it"),
    ],
)
def test_a_run_that_another_profiler_joined_is_not_called_sound(rival, verdict):
    shutil.copy(driver(), "libcupti.so.12")
    done = profile(*script(f"allocate(); {rival}"))
    assert verdict in done.err
    assert "Nothing is worth fixing" not in done.err


def test_streams_are_asked_but_never_when_destroyed_or_capturing():
    body = """\
block, mine, other = word(2 << 56), stream(), stream()
cuda.cuMemcpyAsync(block, b"a", word(1), mine)
cuda.fake_set_busy(mine, 1)
cuda.cuMemcpyAsync(block, b"a", word(1), mine)
cuda.cuMemcpyAsync(block, b"a", word(1), other)
cuda.cuStreamBeginCapture_v2(other, 0)
allocate()
cuda.cuStreamEndCapture(other, None)
cuda.cuStreamDestroy_v2(mine)
allocate()
cuda.fake_set_busy(other, 1)
cuda.cuCtxDestroy_v2(None)
allocate()"""
    assert profile(*script(body)).status == 0
    assert [call.flags & ~logs.MAIN_THREAD for *_, call in recorded()] == [
        logs.PROBED,
        logs.PROBED | logs.STREAM_BUSY,
        logs.PROBED | logs.OTHERS_BUSY | logs.OTHERS_BUSY_AFTER,
        logs.CAPTURING,
        logs.PROBED,
        logs.PROBED,
    ]


@pytest.mark.parametrize(
    ("ending", "status", "partial"),
    [
        ("sys.exit(7)", 7, False),
        ("os._exit(0)", 0, True),
        ("ctypes.string_at(0)", 139, True),
        ("os.fork() or sys.exit(allocate().value and 0); os.wait(); os._exit(0)", 0, True),
        ("os.closerange(3, 1000); cuda.cuptiFinalize(); allocate()", 0, True),
    ],
)
def test_however_it_ends_its_output_status_and_calls_are_kept(ending, status, partial):
    done = profile(*script(f"allocate(); allocate(); print('out', flush=True)\n{ending}"))
    assert (done.status, done.out) == (status, "out\n")
    assert found()["totals"]["allocate"]["calls"] == 2
    assert found()["partial"] == partial == ("This profile is partial" in done.err)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_the_program_and_not_the_report(number):
    command = script("allocate(); print(flush=True); time.sleep(60)")
    with subprocess.Popen(
        [path_of("allocbench"), "profile", "--", *command],
        env=os.environ | settings(),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        process.stdout.readline()
        process.send_signal(number)
        _, report = process.communicate(timeout=30)
    assert process.returncode == 128 + number
    assert "made 1 memory call" in report
    assert f"partial: the program was killed by signal {number}" in report


def test_child_processes_are_added_up():
    child = f"{path_of('on_fake_driver')} 1 10"
    assert profile("sh", "-c", f"{child} & {child}; wait").status == 0
    assert (found()["processes"], found()["totals"]["free"]["calls"]) == (2, 20)


@pytest.mark.parametrize(
    ("start", "env", "cause"),
    [
        ("pass", {}, "did not use CUDA"),
        ("cuda.cuInit(0)", {"ALLOCBENCH_CUPTI": "/no/libcupti.so"}, "CUPTI is missing"),
        ("cuda.cuptiSubscribe(None, 1, None); cuda.cuInit(0)", {}, "another profiler is using"),
    ],
)
def test_a_program_that_cannot_be_watched_still_runs(start, env, cause):
    done = profile(*script("allocate(); sys.exit(5)", start), env=env)
    assert done.status == 5
    (line,) = done.err.splitlines()
    assert cause in line


def test_the_trace_replays():
    assert profile(path_of("on_fake_driver"), 3, 100, options=["--trace=t.csv"]).status == 0
    assert Path("t.csv").read_text().count(",free,") == 300
    replayed = run("allocbench", "replay", "t.csv", env=settings())
    assert replayed.status == 0
    assert "pool_offline" in replayed.out
    assert "unmatched" not in replayed.err
