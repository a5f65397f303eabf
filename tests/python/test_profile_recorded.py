"""The analysis on logs that tests/trials/profile/trial.py recorded on an H200.

Each folder's rounds.json has the seconds that the program took before and after its cure. Only the
paths in the logs were edited.
"""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from allocbench.profile.findings import Profile
from allocbench.profile.prices import Prices
from allocbench.profile.recording import load
from allocbench.results.run import load_run


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recorded")
    shutil.unpack_archive(Path(__file__).parent / "data/profile/h200.tar.xz", folder)
    return folder


def seconds(folder, way):
    return sum(json.loads((folder / "rounds.json").read_text())[way])


@pytest.mark.parametrize(
    ("program", "calls", "size", "place", "cure", "tolerance"),
    [
        ("uploads", 128, 32 << 20, "programs.cu:55 in Bench::copy", "allocbench::copy", 0.2),
        ("allocations", 3200, None, "programs.cu:59 in Bench::with_scratch", "::Pool", 0.2),
        ("pinning", 96, 16 << 20, "programs.cu:87 in pinning", "::PinnedPool", 0.2),
        ("registration", 128, 32 << 20, "programs.cu:97 in registration", "::copy", 0.2),
        # Every one of these waited, so their own cost is a row's, which read a sixth too low.
        ("downloads", 160, 24 << 20, "programs.cu:55 in Bench::copy", "::download", 0.3),
        ("torch_uploads", 96, 38535168, "programs.py:27 in run", "torch.to_device", 0.2),
        ("torch_downloads", 32, 38535168, "programs.py:37 in run", "torch.to_host", 0.2),
        ("transformers_model", 464, None, "programs.py:136 in run", "torch.to_device", 0.2),
    ],
)
def test_the_prediction_is_near_the_real_saving(
    cli, recorded, program, calls, size, place, cure, tolerance
):
    folder = recorded / program
    outcome = cli("profile", "--load", folder, "--json=found.json")
    (finding,) = json.loads(Path("found.json").read_text())["findings"]
    real = 1e9 * (seconds(folder, "stock") - seconds(folder, "cured"))
    for end in finding["predicted_saving_ns"].values():
        assert end == pytest.approx(real, rel=tolerance)
    assert finding["calls"] == calls
    assert size is None or finding["bytes"] == calls * size
    assert f"at {place}\n" in outcome.err
    assert cure in finding["cure"]["name"]


@pytest.mark.parametrize("program", ["hidden_uploads", "waiting_frees", "torch_hidden"])
def test_a_gpu_bound_program_is_promised_little(recorded, program):
    folder = recorded / program
    rows = load_run(folder / "rows.json") if (folder / "rows.json").exists() else None
    work = round(1e9 * seconds(folder, "watched"))  # the run also has start-up, and others' turns
    profile = Profile(replace(load(folder), duration=work), Prices(rows))
    assert sum(finding.high for finding in profile.findings) < 0.05 * work
    assert profile.waited + profile.hidden > 0.3 * work
