"""The values of `parametrize` are a row's parameters, and the one named `strategy` competes."""

import json
import os
import subprocess
import sys

SUITE = """
import enum, fractions, pytest
def naive(): pass
class Mode(enum.Enum):
    FAST = 1
@pytest.mark.parametrize("n", [128, 256])
@pytest.mark.parametrize("strategy", ["a-b", "c"])
def test_sum(gpu_benchmark, strategy, n):
    gpu_benchmark(int if strategy == "c" else lambda: sum(range(10_000)))
@pytest.mark.parametrize("strategy", [naive, pytest.param(lambda: 0, id="tiled")])
@pytest.mark.parametrize("shape, kind, p", [((2, 3), float, fractions.Fraction(1, 2))])
class TestKinds:
    @pytest.mark.parametrize("mode,on", [(Mode.FAST, True)])
    @pytest.mark.parametrize("x", [object(), float("inf")], ids=["opaque", "endless"])
    def test_it(self, gpu_benchmark, strategy, shape, kind, p, mode, on, x):
        pytest.skip("not today")
def test_plain(gpu_benchmark):
    assert 0
"""


def test_every_row_states_its_record_and_the_strategies_are_ranked(tmp_path):
    def python(*words):
        command, env = [sys.executable, "-m", *words], os.environ | {"CUDA_VISIBLE_DEVICES": ""}
        return subprocess.run(
            command, cwd=tmp_path, env=env, capture_output=True, text=True, check=False
        ).stdout

    (tmp_path / "test_m.py").write_text(SUITE)
    python("pytest", "--allocbench-without-gpu", "--allocbench-out=out.json")
    entries = json.loads((tmp_path / "out.json").read_text())["benchmarks"]
    keys = "group", "strategy", "parameters"
    records = [[entry["allocbench"][key] for key in keys] for entry in entries]
    kinds = {"shape": "2x3", "kind": "float", "p": 0.5, "mode": "Mode.FAST", "on": True}
    expected = [
        *(["test_m/test_sum", name, {"n": n}] for name in ("a-b", "c") for n in (128, 256)),
        *(
            ["test_m/TestKinds/test_it", name, kinds | {"x": x}]
            for name in ("naive", "tiled")
            for x in ("opaque", "inf")
        ),
        ["test_m/test_plain", "", {}],
    ]
    as_text = json.JSONEncoder(sort_keys=True).encode
    assert sorted(map(as_text, records)) == sorted(map(as_text, expected))
    assert "Which is fastest in test_m/test_sum?" in python("allocbench", "summary", "out.json")
