"""Whole programs under PyTorch's allocator and both pools, whatever --allocator says."""

import functools
import importlib.util
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

torch = pytest.importorskip("torch")
ab = pytest.importorskip("allocbench.torch")
torch_programs = pytest.importorskip("torch_programs")

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


@pytest.fixture(scope="module")
def results_of(request, tmp_path_factory):
    """Starts at once the programs that the chosen tests will ask for."""
    ab.build.allocator_library()
    environment = os.environ | {
        "HF_HUB_OFFLINE": "1",
        "OMP_NUM_THREADS": "1",
        "TORCHINDUCTOR_COMPILE_THREADS": "1",
        "TRITON_CACHE_DIR": str(tmp_path_factory.mktemp("triton")),
    }
    # Each process holds up to 5 GiB of the GPU.
    room = max(1, torch.cuda.mem_get_info()[0] // (5 << 30))
    processes = ThreadPoolExecutor(min(room, len(os.sched_getaffinity(0))))

    @functools.cache
    def start(program, allocator):
        return processes.submit(
            subprocess.run,
            [sys.executable, "-X", "faulthandler", torch_programs.__file__, program, allocator],
            # With another's results in its cache, a process would skip the tuning.
            env=environment | {"TORCHINDUCTOR_CACHE_DIR": str(tmp_path_factory.mktemp("inductor"))},
            capture_output=True,
            text=True,
            errors="replace",
            timeout=180,
        )

    def results_of(program, allocator):
        run = start(program, allocator).result()
        if run.returncode:
            heading = f"{program} ended with status {run.returncode} under {allocator}"
            pytest.fail(f"{heading}:\n{run.stderr[-3000:]}", pytrace=False)
        return json.loads(run.stdout.rpartition("\nresults:")[2].splitlines()[0])

    # A worker of pytest-xdist is shown every test, and runs only some.
    if not hasattr(request.config, "workerinput"):
        for item in request.session.items:
            if item.path == request.path:
                for allocator in ("pytorch", item.callspec.params["allocator"]):
                    start(item.callspec.params["program"], allocator)
    yield results_of
    processes.shutdown(cancel_futures=True)


@pytest.mark.parametrize("allocator", ["pool", "compact"])
@pytest.mark.parametrize("program", list(torch_programs.PROGRAMS))
def test_a_program_gives_pytorchs_results(results_of, program, allocator, capsys):
    uses_transformers = program in ("generate", "continuous_batching")
    if uses_transformers and not importlib.util.find_spec("transformers"):
        pytest.skip("no transformers")
    theirs, ours = results_of(program, "pytorch"), results_of(program, allocator)
    if program == "graphs_that_share_a_pool":
        their_mib, our_mib = theirs.pop("reserved_mib"), ours.pop("reserved_mib")
        with capsys.disabled():
            print(f"\nshared graphs reserve {our_mib:g} MiB ({allocator}), {their_mib:g} (pytorch)")
        assert our_mib <= their_mib
    assert ours == theirs
