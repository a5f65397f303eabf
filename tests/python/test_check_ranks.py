"""`allocbench check` under a launcher. The GPUs are edited readings, and Open MPI is real."""

import json
import os
import shutil
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import pytest

import allocbench
from nodes import MEMORY, fake_bench, node

CHECK = [sys.executable, "-m", "allocbench", "check", "--bench=./bench", "--save=saved"]
MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--mca", "oob_tcp_if_include", "lo"]


@pytest.fixture(autouse=True)
def _own_host(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setenv("PYTHONPATH", str(Path(allocbench.__file__).parents[1]))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


def mpirun(*words):
    found = shutil.which("mpirun") and subprocess.check_output(["mpirun", "--version"], text=True)
    if "Open MPI" not in (found or ""):
        pytest.skip("Open MPI is not installed")
    return subprocess.run([*MPIRUN, *words], capture_output=True, timeout=60, check=False)


def assert_each_once_and_alone(gpus):
    """Returns how many ranks took part."""
    runs = [json.loads(line) for line in Path("measured.log").read_text().splitlines()]
    assert sorted(run["gpu"] for run in runs) == [f"GPU-a-{n}" for n in range(gpus)]
    assert all(first["end"] <= second["start"] for first, second in pairwise(runs))
    names = sorted(file.name for file in Path("saved").iterdir())
    assert names == [f"a_GPU-a-{n}.json" for n in range(gpus)]
    Path("measured.log").unlink()
    return len({run["parent"] for run in runs})


def test_mpi_ranks_divide_the_gpus_and_take_turns(cli):
    fake_bench(*(node("a", n) for n in range(4)), seconds=0.2)
    assert mpirun("-n", "3", *CHECK).returncode == 0
    assert assert_each_once_and_alone(4) > 1
    assert cli("fleet", "saved", "--gpus=4").status == 0


def test_a_finding_does_not_make_mpirun_end_the_other_ranks():
    fake_bench(node("a", 0, speeds=[(MEMORY, 0.5)]), node("a", 1))
    # Each rank sees a GPU of its own, and the second starts well after mpirun would have ended it.
    rank = "export CUDA_VISIBLE_DEVICES=$OMPI_COMM_WORLD_RANK; sleep $((3 * OMPI_COMM_WORLD_RANK))"
    assert mpirun("-n", "2", "sh", "-c", f'{rank}; exec "$@"', "sh", *CHECK).returncode == 1
    assert assert_each_once_and_alone(2) == 2


def test_a_rank_waits_only_so_long_for_one_that_it_cannot_see(capsys):
    from allocbench.health.ranks import Rank, leave

    leave(Rank("job", 0, 0, 2), Path(), True, 0.01)
    assert "gave up waiting for 1 rank" in capsys.readouterr().err
    assert not list(Path().glob(".allocbench*"))


def test_slurms_tasks_share_gpus_however_they_see_them():
    fake_bench(*(node("a", n) for n in range(3)))
    for step, views in enumerate([("0,1", "1,2"), ("2,1,0", "0")]):
        tasks = []
        for number, visible in enumerate(views):
            slurm = {"JOB_ID": 7, "STEP_ID": step, "PROCID": number, "LOCALID": number}
            variables = {f"SLURM_{name}": str(value) for name, value in slurm.items()}
            environment = os.environ | variables | {"CUDA_VISIBLE_DEVICES": visible}
            tasks.append(subprocess.Popen(CHECK, env=environment, stdout=subprocess.DEVNULL))
        assert [task.wait(60) for task in tasks] == [0, 0]
        assert_each_once_and_alone(3)
