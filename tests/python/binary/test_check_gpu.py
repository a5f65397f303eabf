"""`allocbench check` with the real bench_alloc, and the machine's description that it rests on."""

import json
import re
import subprocess
from pathlib import Path

import pytest
from programs import NO_GPU, busy_neighbour, has_gpu, measure, path_of, run

STAND_IN = Path(__file__).parents[1] / "data/health/stand_in_nvml.c"


@pytest.fixture
def _gpu():
    if not has_gpu():
        pytest.skip("no GPU")


needs_gpu = pytest.mark.usefixtures("_gpu")


def check(cli, *flags):
    outcome = cli("check", "--bench", path_of("bench_alloc"), "--format=json", *flags)
    return outcome, [json.loads(line) for line in outcome.out.splitlines()]


def statuses(gpu):
    return {item["name"]: item["status"] for item in gpu["items"]}


def test_with_no_gpu_it_cannot_tell(cli, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    outcome, gpus = check(cli, "--save", "saved")
    assert (outcome.status, gpus, list(Path("saved").iterdir())) == (2, [], [])
    assert "there is no usable GPU" in outcome.err


def test_its_rows_are_rows_of_a_full_run():
    from allocbench.health.probe import ROWS
    from allocbench.health.reading import MEASURES

    listed = run("bench_alloc", "--benchmark_list_tests", env=NO_GPU).out.split()
    assert {f"{row}/manual_time" for row in ROWS} <= set(listed)
    series = {name.rsplit("/", 2)[0] for name in listed}
    assert {name for measure in MEASURES for name in measure.series} <= series


@needs_gpu
def test_it_measures_and_saves_every_gpu(cli):
    listed = json.loads(run("bench_alloc", "--list_gpus").out)
    _, gpus = check(cli, "--save", "saved")
    assert [gpu["gpu"] for gpu in gpus] == [gpu["gpu_uuid"] for gpu in listed]
    for gpu in gpus:
        assert len(gpu["rows"]) == 6
        assert statuses(gpu)["data"] == "healthy"
        assert re.fullmatch(r"\d+\.\d+(\.\d+)?", gpu["gpu_driver_release"])
        assert re.fullmatch(r"[0-9a-f]+:[0-9a-f]{2}:[0-9a-f]{2}\.\d", gpu["gpu_pci_address"])
        [saved] = Path("saved").glob(f"*_{gpu['gpu']}.json")
        assert check(cli, "--from", saved)[1] == [gpu]


@needs_gpu
def test_a_process_that_uploads_is_a_finding(cli):
    with busy_neighbour("uploading"):
        outcome, gpus = check(cli)
    assert (outcome.status, statuses(gpus[0])["other processes"]) == (1, "finding")


@pytest.fixture
def stand_in(tmp_path):
    library = tmp_path / "libnvidia-ml.so.1"
    flags = ["-shared", "-fPIC", f"-Wl,-soname,{library.name}"]
    subprocess.run(["cc", *flags, STAND_IN, "-o", library], check=True)
    return {"LD_PRELOAD": str(library)}


@needs_gpu
def test_a_process_on_another_mig_instance_does_not_share_the_gpu(stand_in):
    def seen(**env):
        result = measure("bench_alloc", "^fill/zero/memset/4KiB", env=stand_in | env)
        notes = result.rows["fill/zero/memset/4KiB"]["allocbench"]["notes"]
        return result.document["context"], "shared GPU" in notes

    context, shared = seen()
    assert shared
    context, shared = seen(STAND_IN_FOR_MIG=context["gpu_uuid"].replace("GPU", "MIG"))
    assert (context["gpu_sharing_check"], shared) == ("nvml", False)
    context, shared = seen(STAND_IN_FOR_MIG="MIG-another")
    assert (context["gpu_sharing_check"].startswith("unknown"), shared) == (True, False)


@needs_gpu
def test_the_drivers_readings_reach_the_context(stand_in):
    def described(**env):
        result = measure("bench_alloc", "^index/host/flat", env=stand_in | env)
        return result.document["context"], result.err

    context, notices = described()
    assert (
        context.items()
        >= {
            "gpu_driver_release": "999.88.07",
            "gpu_throttle": "power cap, heat",
            "gpu_power_throttled_ns": "500",
            "gpu_heat_throttled_ns": "600",
            "gpu_ecc": "on",
            "gpu_ecc_default": "on",
            "gpu_ecc_corrected": "30",
            "gpu_ecc_uncorrected": "2",
            "gpu_remapped_rows": "4",
            "gpu_remapping": "pending",
            "pcie_replays": "77",
        }.items()
    )
    assert context["pid_namespace"] in ("host", "own")
    assert "pcie_peak_bytes_per_second" not in context  # real copies outran Gen1 x1
    if context["gpu_host_link"] == "pcie":
        assert (context["pcie_link"], context["pcie_slot_generation"]) == ("Gen1 x1", "4")
        assert re.fullmatch(r"unknown|Gen\d x\d+", context["pcie_upstream_link_max"])
        assert "runs at Gen1 x1 under load, and this card can do Gen5 x16" in notices
    context, notices = described(STAND_IN_FOR_GRACE="1")
    assert not {"pcie_link", "pcie_link_max", "pcie_peak_bytes_per_second"} & context.keys()
    assert "PCIe" not in notices


@needs_gpu
def test_kernels_copy_and_chase_host_memory_of_any_size():
    result = measure("bench_alloc", "^copy/.*/kernel/|^latency/", "--sizes=7,1001,1MiB")
    assert (result.status, len(result.rows)) == (0, 8)  # 7 bytes hold no pointer
    small, large = (result.rows[f"latency/read_pinned/chase/{size}"] for size in ("1001B", "1MiB"))
    # The time is of one read, and a ring that would fit in the GPU's cache is no quicker.
    assert 100 < large["real_time"] < 20_000
    assert small["real_time"] > 0.6 * large["real_time"]
