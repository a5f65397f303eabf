"""The pytest fixture, and comparisons of suites that use it. The GPU is hidden from them."""

import json
import os
import subprocess
import sys
import venv
from pathlib import Path

import pytest

import allocbench
from allocbench.results.run import load_run

ON_HOST = "--allocbench-without-gpu"
QUICKLY = ["--format=json", "--threshold=1e4", "--runs=2", "--rounds=0", ON_HOST]
MODEL = """
import time
BYTES = {bytes}
def step():
    end = time.perf_counter() + {seconds}
    while time.perf_counter() < end:
        pass
"""
SUITE = """
import pytest, model
def test_step(gpu_benchmark):
    gpu_benchmark(model.step, counters={"peak_bytes": model.BYTES})
def test_skips(gpu_benchmark):
    pytest.skip("not today")
class TestSizes:
    @pytest.mark.parametrize("size", ["a::b", "(1+)"])
    def test_one(self, gpu_benchmark, size):
        gpu_benchmark(int, counters={"peak_bytes": 0})
def test_times_nothing(tmp_path):
    open("ran", "w").close()
"""
SIZES = ["test_m/TestSizes/test_one[a::b]", "test_m/TestSizes/test_one[(1+)]"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


def checkout(name, suite=SUITE, seconds=50e-6, bytes=100, code="src"):
    Path(name, "bench").mkdir(parents=True)
    Path(name, code).mkdir(exist_ok=True)
    Path(name, "pyproject.toml").touch()
    Path(name, code, "model.py").write_text(MODEL.format(seconds=seconds, bytes=bytes))
    Path(name, "bench/test_m.py").write_text(suite)
    return name


def python(*words):
    command = [sys.executable, "-m", *words]
    return subprocess.run(command, capture_output=True, text=True, check=False, timeout=200)


def statuses(done):
    assert done.stdout, done.stderr
    return {row["name"]: row["status"] for row in json.loads(done.stdout)["rows"]}


def test_with_no_gpu_tests_skip_and_say_so_and_the_file_is_kept():
    Path("out.json").write_text("a baseline")
    done = python("pytest", checkout("a", code="bench"), "--allocbench-out=out.json")
    assert done.returncode == 0, done.stdout
    assert "allocbench: skipped 4 tests: there is no usable GPU" in done.stdout
    assert Path("out.json").read_text() == "a baseline"
    assert Path("ran").exists()


def test_the_file_has_a_row_for_each_test_and_other_commands_read_it():
    more = """
def test_fails_later(gpu_benchmark):
    gpu_benchmark(int)
    assert 1 == 2
def test_twice(gpu_benchmark):
    gpu_benchmark(int)
    gpu_benchmark(int)
def test_forgets(gpu_benchmark):
    pass
def test_asks_late(request):
    request.getfixturevalue("gpu_benchmark")(int)
"""
    checkout("a", SUITE + more, code="bench")
    done = python("pytest", "a", ON_HOST, "--allocbench-out=out.json")
    assert done.returncode == 1, done.stdout
    run = load_run(Path("out.json"))
    step = run.rows["test_m/test_step"]
    assert (step.time >= 50e3, step.clock, step.counters["peak_bytes"]) == (True, "host", 100)
    assert run.context["allocbench_format"] == "2"
    assert all(run.rows[name].measured for name in [*SIZES, "test_m/test_asks_late"])
    assert run.rows["test_m/test_skips"].skipped == "not today"
    assert "did not call" in run.rows["test_m/test_forgets"].skipped
    assert "assert 1 == 2" in run.rows["test_m/test_fails_later"].error
    assert "once in a test" in run.rows["test_m/test_twice"].error
    assert len(run.rows) == 8
    assert python("allocbench", "report", "out.json").returncode == 0
    assert "test_step" in Path("report.html").read_text()


@pytest.mark.parametrize(
    ("first", "flag"),
    [("assert False", "-x"), ("pytest.exit('enough', returncode=0)", "-q")],
)
def test_a_run_that_is_cut_short_leaves_the_old_file(first, flag):
    stops = f"def test_stops(gpu_benchmark):\n    {first}\ndef test_skips"
    checkout("a", SUITE.replace("def test_skips", stops), code="bench")
    Path("out.json").write_text("a baseline")
    done = python("pytest", "a", ON_HOST, "--allocbench-out=out.json", flag)
    assert "1 passed" in done.stdout
    assert Path("out.json").read_text() == "a baseline"


@pytest.mark.parametrize("flags", ["-n2", "-d --tx=2*popen --allocbench-out=out.json"])
def test_tests_are_never_timed_side_by_side(flags):
    pytest.importorskip("xdist")
    done = python("pytest", checkout("a", code="bench"), ON_HOST, *flags.split())
    assert done.returncode != 0
    assert "disturb each other's times" in done.stdout + done.stderr
    assert not Path("out.json").exists()


@pytest.mark.skipif(not hasattr(pytest, "Subtests"), reason="this pytest has no subtests")
def test_a_skipped_subtest_does_not_drop_its_row():
    suite = """
import pytest
def test_a(gpu_benchmark, subtests):
    gpu_benchmark(int)
    with subtests.test():
        pytest.skip()
"""
    python("pytest", checkout("a", suite), ON_HOST, "--allocbench-out=out.json")
    assert load_run(Path("out.json")).rows["test_m/test_a"].measured


def test_late_fixtures_xfails_namesakes_and_build_caches_are_compared_rightly():
    suite = """
import os, pathlib, pytest, model
def test_late(request):
    request.getfixturevalue("gpu_benchmark")(int, counters={"peak_bytes": model.BYTES})
def test_never_asks(request):
    assert False
@pytest.mark.xfail(model.BYTES > 100, reason="broken")
def test_breaks(gpu_benchmark):
    assert model.BYTES == 100
    gpu_benchmark(int)
def test_builds(gpu_benchmark):
    built = pathlib.Path(os.environ["TORCH_EXTENSIONS_DIR"])
    if not built.exists():
        built.write_text(str(model.BYTES))
    gpu_benchmark(int, counters={"peak_bytes": int(built.read_text())})
def test_step(gpu_benchmark):
    gpu_benchmark(int, counters={"peak_bytes": model.BYTES})
"""
    sides = checkout("old", suite), checkout("new", suite, bytes=110)
    Path("new/bench/added").mkdir()
    Path("new/bench/added/__init__.py").touch()
    Path("new/bench/added/test_m.py").write_text("def test_step(gpu_benchmark): gpu_benchmark(int)")
    done = python("allocbench", "compare", *sides, "--pytest=bench", *QUICKLY, "--runs=1")
    assert statuses(done) == {
        "test_m/test_late": "more memory",
        "test_m/test_never_asks": "left out",
        "test_m/test_breaks": "missing",
        "test_m/test_builds": "more memory",
        "test_m.py/test_step": "more memory",
        "added/test_m.py/test_step": "new",
    }
    paired = {row["name"] for row in json.loads(done.stdout)["rows"] if row["pairs"]}
    assert paired == {"test_m/test_late", "test_m/test_builds", "test_m.py/test_step"}


def test_two_checkouts_take_turns_each_with_its_own_code():
    sides = checkout("old"), checkout("new", seconds=5e-3)
    done = python("allocbench", "compare", *sides, "--pytest=bench", *QUICKLY)
    rows = {row["name"]: row for row in json.loads(done.stdout)["rows"]}
    assert rows["test_m/test_step"]["contender_ns"] > 10 * rows["test_m/test_step"]["baseline_ns"]
    assert {rows[name]["evidence"] for name in ["test_m/test_step", *SIZES]} == {"pairs"}
    assert rows["test_m/test_skips"]["status"] == "left out"
    assert not Path("new/ran").exists()


def test_a_baseline_of_a_suite_catches_more_memory():
    old, new = checkout("old"), checkout("new", bytes=110)
    flags = ON_HOST, "--benchmark_filter=step"
    recorded = python("allocbench", "baseline", f"{old}/bench", "-o", "b.json", "--runs=2", *flags)
    assert recorded.returncode == 0, recorded.stderr
    done = python("allocbench", "compare", "b.json", f"{new}/bench", *QUICKLY, *flags)
    assert (done.returncode, statuses(done)) == (1, {"test_m/test_step": "more memory"})


def test_two_environments_each_use_their_own_packages():
    checkout("suite")
    for name, peak in (("old", 100), ("new", 110)):
        venv.create(name, symlinks=True)
        [packages] = Path(name).glob("lib/python*/site-packages")
        shared = [str(Path(allocbench.__file__).parents[1]), *sys.path]
        (packages / "shared.pth").write_text("\n".join(shared))
        (packages / "model.py").write_text(MODEL.format(seconds=50e-6, bytes=peak))
    words = "old", "new/bin/python", "--pytest=suite/bench", "--filter=step", *QUICKLY
    assert statuses(python("allocbench", "compare", *words)) == {"test_m/test_step": "more memory"}


def test_a_checkout_that_imports_the_others_code_is_refused(monkeypatch):
    sides = checkout("old", code="lib"), checkout("new", code="lib")
    as_if_installed = [str(Path("new/lib").absolute()), os.environ.get("PYTHONPATH", "")]
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(filter(None, as_if_installed)))
    done = python("allocbench", "compare", *sides, "--pytest=bench", ON_HOST, "--filter=step")
    assert done.returncode == 2
    assert "new/lib/model.py, which is not its own" in done.stderr


@pytest.mark.parametrize(
    ("suite", "cause"),
    [(SUITE, "there is no usable GPU"), ("import absent", "No module named 'absent'")],
)
def test_a_suite_that_measures_nothing_cannot_pass(suite, cause):
    checkout("a", suite)
    done = python("allocbench", "compare", "a/bench", "a/bench")
    assert done.returncode == 2
    assert cause in done.stderr
