"""`allocbench check` on one real reading, and on edited ones."""

import json
import os
import time
from pathlib import Path

import pytest

from builders import failure, write_run
from nodes import DATA, LINK, MEMORY, fake_bench, node

UPLOAD, DOWNLOAD, BOTH = LINK
SPEEDS = {"upload", "download", "both at once"}


@pytest.fixture
def judged(cli):
    """The exit status, and each item that is not healthy."""

    def run(document, *flags):
        outcome = cli("check", "--from", write_run("gpu.json", document), "--format=json", *flags)
        items = json.loads(outcome.out)["items"]
        return outcome.status, {item["name"]: item for item in items if item["status"] != "healthy"}

    return run


@pytest.fixture(autouse=True)
def _own_host(monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


def measured():
    return [json.loads(line) for line in Path("measured.log").read_text().splitlines()]


def test_a_real_h200_is_healthy_in_a_few_lines(cli):
    outcome = cli("check", "--from", DATA / "h200.json")
    assert (outcome.status, outcome.out.count("\n")) == (0, 5)
    assert outcome.out.startswith("healthy: NVIDIA H200 at vm GPU-553a5f7c")
    assert "PCIe Gen5 x16, upload 48.8 GB/s (77%), download 50.8 GB/s (81%)" in outcome.out
    assert "fill 4,664 GB/s (97%), device copy 2,114 GB/s (88%)" in outcome.out


@pytest.mark.parametrize("rate", [37.8, 40, 54])
def test_healthy_gen5_hosts_pass(judged, rate):
    speeds = [((UPLOAD, BOTH), rate / 48.8), (DOWNLOAD, rate / 50.8)]
    assert judged(node(speeds=speeds)) == (0, {})


@pytest.mark.parametrize(
    ("edits", "named", "figure", "cause"),
    [
        ({"pcie_link": "Gen5 x4", "speeds": [(LINK, 0.25)]}, {"PCIe", *SPEEDS}, "x4", "seated"),
        ({"pcie_link": "Gen5 x8", "speeds": [(LINK, 0.55)]}, {"PCIe", *SPEEDS}, "x8", "seated"),
        ({"pcie_link": "Gen3 x16", "speeds": [(LINK, 0.25)]}, {"PCIe", *SPEEDS}, "Gen3", "signal"),
        ({"speeds": [(LINK, 0.5)]}, SPEEDS, "24.4 GB/s", "upstream"),
        ({"speeds": [(DOWNLOAD, 0.6)], "check_cpus": ""}, {"download"}, "30.5 GB/s", "far from"),
        ({"speeds": [(BOTH, 0.5)]}, {"both at once"}, "35.5 GB/s", "upstream"),
        ({"speeds": [(MEMORY, 0.9)]}, {"fill", "device copy"}, "4,197 GB/s", "clock"),
        ({"speeds": [("fill", 0.5)], "gpu_name": "Other"}, {"fill"}, "2,332 GB/s", "clock"),
        ({"pcie_replays_during_check": "40"}, {"replays"}, "40", "signal errors"),
        ({"gpu_ecc_uncorrected": "2"}, {"ECC errors"}, "2 uncorrected", "failing memory"),
        ({"gpu_ecc_corrected_during_check": "5"}, {"ECC errors"}, "5 corrected", "fail"),
        ({"gpu_remapping": "pending"}, {"remapped rows"}, "pending", "reset"),
        ({"gpu_remapping": "failed"}, {"remapped rows"}, "failed", "replaced"),
        ({"gpu_throttle": "heat"}, {"throttling"}, "heat", "cooling"),
        ({"notes": ["throttled"]}, {"throttling"}, "under load", "power limit"),
        ({"notes": ["shared GPU"]}, {"other processes"}, "at least one", "nvidia-smi"),
        (
            {"notes": ["shared GPU"], "speeds": [(UPLOAD, 0.5)]},
            {"upload", "other processes"},
            "24.4 GB/s",
            "other process",
        ),
    ],
)
def test_each_fault_is_named_with_its_figure_and_cause(judged, edits, named, figure, cause):
    status, items = judged(node(**edits))
    assert (status, set(items)) == (1, named)
    assert all(item["status"] == "finding" and item["expected"] for item in items.values())
    first = next(iter(items.values()))
    assert figure in first["figure"]
    assert cause in first["cause"]


def test_a_narrow_link_is_set_against_what_the_card_can_do(cli):
    write_run("x4.json", node(pcie_link="Gen5 x4", speeds=[(LINK, 0.25)]))
    text = " ".join(cli("check", "--from", "x4.json").out.split())
    assert text.startswith("NOT HEALTHY: ")
    assert "[not as measured: for a test]" in text
    assert "PCIe: Gen5 x4 under load, expected Gen5 x16. Likely" in text
    assert "upload: 12.2 GB/s (19%), expected at least 34.7 GB/s (55% of Gen5 x16)" in text


def test_an_older_slot_is_a_note_unless_a_newer_one_is_expected(cli, judged):
    gen4 = node(pcie_link="Gen4 x16", pcie_slot_generation="4", speeds=[(LINK, 0.5)])
    assert judged(gen4) == judged(gen4, "--link=Gen4x16") == (0, {})
    note = "note     PCIe: the card can do Gen5 x16, but its slot only Gen4 x16."
    assert note in cli("check", "--from", "gpu.json").out
    assert "a slot or BIOS setting" in judged(gen4, "--link=Gen5x16")[1]["PCIe"]["cause"]


def ports(slot, narrowest=None):
    return {"pcie_slot_link_max": slot, "pcie_upstream_link_max": narrowest or slot}


X8 = {"pcie_link": "Gen5 x8", "speeds": [(LINK, 0.5)]}
HIDDEN = {"pcie_upstream_link_max": "unknown"}


@pytest.mark.parametrize(
    ("edits", "flags", "status", "named"),
    [
        (X8 | ports("Gen5 x8"), [], 0, set()),
        (X8 | ports("Gen5 x16"), [], 1, {"PCIe", *SPEEDS}),
        (X8 | ports("Gen5 x16", "Gen5 x8"), [], 1, {"PCIe"}),  # below its slot, at no cost
        (X8 | HIDDEN, [], 2, {"PCIe", *SPEEDS}),
        (X8 | HIDDEN, ["--link=Gen5x8"], 0, set()),
        (X8 | HIDDEN, ["--link=Gen5x16"], 1, {"PCIe", *SPEEDS}),
        (X8 | ports("Gen1 x1"), [], 2, {"PCIe", *SPEEDS}),  # a virtual port, which is beaten
        (ports("Gen5 x16", "Gen1 x1") | {"speeds": [(LINK, 0.5)]}, [], 2, SPEEDS),
        (ports("Gen4 x32"), [], 0, set()),
        (ports("Gen5 x16", "Gen4 x8") | {"speeds": [(LINK, 0.28)]}, [], 0, set()),
        (ports("Gen5 x16", "Gen4 x8") | {"speeds": [(LINK, 0.14)]}, [], 1, SPEEDS),
        (HIDDEN | {"pcie_link": "Gen3 x16", "speeds": [(LINK, 0.25)]}, [], 1, {"PCIe", *SPEEDS}),
    ],
)
def test_a_link_is_judged_by_the_ports_above_it(judged, edits, flags, status, named):
    found, items = judged(node(**edits), *flags)
    assert (found, set(items)) == (status, named)


@pytest.mark.parametrize(
    ("before", "after", "status", "said"),
    [
        ({}, {"gpu_power_throttled_ns": "9"}, 0, "throttling power cap"),
        ({}, {"gpu_power_throttled_ns": "9", "gpu_heat_throttled_ns": "9"}, 1, "throttling: heat"),
        ({}, {"gpu_power_throttled_ns": "9", "gpu_throttle": "power brake"}, 1, "power brake"),
        ({"gpu_throttle": "power cap, hardware slowdown"}, {}, 1, "hardware slowdown"),
        ({}, {}, 1, "seen under load"),
    ],
)
def test_only_the_power_cap_may_hold_the_clocks_down(cli, before, after, status, said):
    times = {"gpu_power_throttled_ns": "5", "gpu_heat_throttled_ns": "5"}
    gpu = node(notes=["throttled"], **times, **before)
    outcome = cli("check", "--bench", fake_bench(gpu, after=after))
    assert (outcome.status, said in outcome.out) == (status, True), outcome.out


def test_a_container_does_not_vouch_for_what_it_cannot_see(cli, judged):
    assert judged(node(pid_namespace="own")) == (0, {})
    assert "other processes: a container cannot see" in cli("check", "--from", "gpu.json").out
    status, items = judged(node(pid_namespace="own", speeds=[(LINK + MEMORY, 0.5)]))
    assert (status, items["other processes"]["status"]) == (1, "unknown")
    assert items["fill"]["cause"].startswith("a process that this container cannot see")


@pytest.mark.parametrize(
    ("edits", "unknown"),
    [
        ({"pcie_link": None}, {"PCIe", *SPEEDS}),
        ({"pcie_link_max": "N/A"}, {"PCIe"}),
        ({"pcie_link": "Gen4 x1", "pcie_link_max": "Gen4 x1"}, SPEEDS),
        ({"gpu_host_link": "c2c", "speeds": [(LINK, 8)]}, SPEEDS),
        ({"gpu_memory_peak_bytes_per_second": "0"}, {"fill", "device copy"}),
        ({"gpu_memory_peak_bytes_per_second": "1e12"}, {"fill", "device copy"}),
        ({"pcie_replays_during_check": None}, {"replays"}),
        ({"gpu_ecc": "off"}, {"ECC errors"}),
        ({"gpu_ecc_uncorrected": "nan"}, {"ECC errors"}),
        ({"gpu_ecc_corrected_during_check": None}, {"ECC errors"}),
        ({"gpu_remapping": None}, {"remapped rows"}),
        ({"gpu_throttle": None}, {"throttling"}),
        ({"gpu_sharing_check": "unknown: no NVML"}, {"other processes"}),
        ({"notes": ["instrumented: a tool"]}, {"fill", "device copy", *SPEEDS}),
    ],
)
def test_what_cannot_be_read_is_unknown(judged, edits, unknown):
    status, items = judged(node(**edits))
    assert (status, set(items)) == (2, unknown)


def test_what_a_card_does_not_have_is_not_asked_of_it(judged):
    absent = dict.fromkeys(["gpu_ecc_uncorrected", "gpu_ecc_corrected_during_check"])
    plain = node(gpu_ecc="none", gpu_remapping=None, **absent)
    one_engine = node(gpu_copy_engines="1", speeds=[(BOTH, 0.55)])
    assert judged(plain) == judged(one_engine) == (0, {})


def test_the_hosts_clock_is_not_believed(judged):
    document = node()
    for entry in document["benchmarks"]:
        entry["allocbench"] = entry["allocbench"] | {"clock": "host"}
    status, items = judged(document)
    assert (status, items["upload"]["cause"]) == (2, "not measured")


@pytest.mark.parametrize(
    ("message", "status"),
    [
        ("wrong data at byte offset 4096 of 8192", 1),
        ("cudaMemcpyAsync failed: uncorrectable ECC error (cudaErrorECCUncorrectable)", 1),
        ("cudaMalloc: out of memory on cuda:0", 2),
        ("fill failed: no kernel image is available (cudaErrorNoKernelImageForDevice)", 2),
        ("the file did not stay in the page cache", 2),
    ],
)
def test_wrong_data_is_a_finding_and_a_full_gpu_is_not(judged, message, status):
    document = node()
    document["benchmarks"].insert(0, failure("create/zeros/pool/32x32", message))
    found, items = judged(document)
    assert (found, list(items)) == (status, ["data"])
    assert message in items["data"]["figure"]


def test_every_visible_gpu_is_measured_near_its_cpus_and_saved(cli, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,0")
    monkeypatch.setenv("BENCHMARK_OUT", "stray.json")
    before = os.sched_getaffinity(0)
    near = [str(max(before)), "", "99999"]
    slow = {"speeds": [(MEMORY, 0.8)]}
    gpus = [node("a", n, gpu_nearest_cpus=near[n], **(slow if n == 2 else {})) for n in range(3)]
    outcome = cli("check", "--bench", fake_bench(*gpus), "--save", "new/saved", "--format=json")
    verdicts = [json.loads(line)["verdict"] for line in outcome.out.splitlines()]
    assert (outcome.status, verdicts) == (1, ["finding", "healthy"])
    assert [(run["gpu"], run["cpus"], run["flags"]) for run in measured()] == [
        ("GPU-a-2", sorted(before), None),
        ("GPU-a-0", [max(before)], None),
    ]
    assert (os.sched_getaffinity(0), os.environ["CUDA_VISIBLE_DEVICES"]) == (before, "2,0")
    saved = sorted(Path("new/saved").iterdir())
    assert [file.name for file in saved] == ["a_GPU-a-0.json", "a_GPU-a-2.json"]
    assert [cli("check", "--from", file).status for file in saved] == [0, 1]
    assert cli("compare", saved[0], saved[0]).status == 0


def test_errors_during_the_check_count_and_earlier_ones_do_not(cli):
    gpu = node(pcie_replays="500", gpu_ecc_corrected="7")
    outcome = cli("check", "--bench", fake_bench(gpu))
    assert (outcome.status, "0 (7 corrected earlier)" in outcome.out) == (0, True)
    Path("measured.log").unlink()
    outcome = cli("check", "--bench", fake_bench(gpu, after={"pcie_replays": "530"}))
    assert (outcome.status, "replays: 30 during the check" in outcome.out) == (1, True)


@pytest.mark.parametrize(("ending", "said"), [("hang", "had not finished"), ("crash", "signal 6")])
def test_a_run_that_is_cut_short_keeps_what_it_learnt(cli, ending, said):
    bench = fake_bench(node(pcie_link="Gen1 x1"), ending=ending)
    start = time.monotonic()
    outcome = cli("check", "--bench", bench, "--timeout=1.5", "--save=saved")
    assert time.monotonic() - start < 10
    assert outcome.status == 1
    for text in ("Gen1 x1 under load", "fill 4,664 GB/s", "upload: not measured", said):
        assert text in outcome.out
    assert "data verified" not in outcome.out
    assert cli("check", "--from", *Path("saved").iterdir()).out == outcome.out


def test_a_gpu_that_gives_nothing_replaces_its_healthy_file(cli):
    assert cli("check", "--bench", fake_bench(node()), "--save=saved").status == 0
    [file] = Path("saved").iterdir()
    file.rename(file.with_name(f"{os.uname().nodename}_GPU-node1-0.json"))
    outcome = cli("check", "--bench", fake_bench(node(), seconds=60), "--timeout=1", "--save=saved")
    assert (outcome.status, outcome.out.startswith("unknown: ")) == (2, True)
    assert cli("check", "--from", *Path("saved").iterdir()).status == 2


def test_a_hosts_name_stays_text(cli):
    outcome = cli("check", "--bench", fake_bench(node("../\x1b[2J/x y")), "--save=saved")
    assert "\x1b" not in outcome.out
    assert [file.name for file in Path("saved").iterdir()] == ["_.___2J_x_y_GPU-..___2J_x_y-0.json"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--bench=/bin/true"], "listed no GPU"),
        (["--bench=/bin/false"], "cannot list the GPUs: false exited with status 1"),
        (["--bench=absent"], "cannot find absent"),
        (["--save=/dev/null/x"], "cannot make the folder"),
        (["--link=fast"], "such as Gen4x16"),
        (["--from", DATA.parent / "google_benchmark_1_7_1.json"], "not a run of allocbench on a"),
    ],
)
def test_bad_input_is_named(cli, flags, message):
    outcome = cli("check", *flags)
    assert (outcome.status, outcome.out) == (2, "")
    assert message in outcome.err
