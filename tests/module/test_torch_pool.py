import os
import subprocess
import sys

import pytest

torch = pytest.importorskip("torch")
ab = pytest.importorskip("allocbench.torch")
cuda = torch.cuda
MIB = 1 << 20


@pytest.fixture(autouse=True)
def needs_the_pool(request):
    if request.config.getoption("--allocator") == "pytorch":
        pytest.skip("PyTorch's own allocator is in use")


def block(size):
    return torch.empty(size, dtype=torch.uint8, device="cuda")


def python(program, **environment):
    program = f"import torch, allocbench.torch as ab\n{program}"
    return subprocess.run(
        [sys.executable, "-c", program],
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )


def test_it_is_installed_once(request):
    compact = request.config.getoption("--allocator") == "compact"
    assert cuda.get_allocator_backend() == "allocbench"
    ab.use_pool(compact=compact)
    with pytest.raises(RuntimeError, match="already in use"):
        ab.use_pool(compact=not compact)


def test_too_late_is_refused(gpu):
    assert "called too late" in python("torch.ones(1).cuda(); ab.use_pool()").stderr


def test_an_untried_release_and_idle_settings_are_named():
    result = python(
        "ab.pool.TRIED_RELEASES = ('1.0',); ab.use_pool()",
        PYTORCH_ALLOC_CONF="pinned_use_background_threads:True,max_split_size_mb:64",
    )
    assert result.returncode == 0
    assert f"and not with {torch.__version__}" in result.stderr
    assert "max_split_size_mb in PYTORCH_ALLOC_CONF has no effect" in result.stderr
    assert "pinned_" not in result.stderr


def test_a_missing_compiler_is_named(tmp_path):
    result = python("ab.use_pool()", XDG_CACHE_HOME=str(tmp_path), CXX="no-such-compiler")
    assert "needs a C++ compiler once, not no-such-compiler" in result.stderr
    assert not list(tmp_path.glob("allocbench/*"))


def test_the_figures_follow_and_the_cache_empties(gpu):
    block(1)
    cuda.empty_cache()
    cuda.reset_peak_memory_stats()
    allocated, reserved = cuda.memory_allocated(), cuda.memory_reserved()
    tensor = block(256 * MIB + 1)
    assert tensor.data_ptr() % 512 == 0
    assert cuda.memory_allocated() == allocated + 256 * MIB + 512
    assert torch.accelerator.memory_allocated() == cuda.memory_allocated() <= cuda.memory_reserved()
    del tensor
    cuda.empty_cache()
    assert (cuda.memory_allocated(), cuda.memory_reserved()) == (allocated, reserved)
    assert cuda.max_memory_reserved() >= cuda.max_memory_allocated() == allocated + 256 * MIB + 512
    assert "Allocated memory" in cuda.memory_summary()
    cuda.reset_peak_memory_stats()
    assert (cuda.max_memory_allocated(), cuda.max_memory_reserved()) == (allocated, reserved)


def test_running_out_raises_pytorchs_error_and_leaves_it_usable(gpu):
    failures = cuda.memory_stats().get("num_ooms", 0)
    with pytest.raises(cuda.OutOfMemoryError, match="CUDA out of memory"):
        block(1 << 44)
    cuda.empty_cache()
    cuda.set_per_process_memory_fraction(
        (cuda.memory_reserved() + 512 * MIB) / cuda.mem_get_info()[1]
    )
    try:
        with pytest.raises(cuda.OutOfMemoryError):
            block(1024 * MIB)
        assert block(256 * MIB).fill_(1)[-1] == 1
    finally:
        cuda.set_per_process_memory_fraction(1.0)
    assert cuda.memory_stats()["num_ooms"] == failures + 2


@pytest.mark.parametrize("external", [False, True])
def test_a_recorded_stream_keeps_the_memory_until_its_later_work_is_done(busy_stream, external):
    source, result = block(64 * MIB).fill_(7), block(64 * MIB)
    cuda.synchronize()
    stream = busy_stream()
    source.record_stream(cuda.ExternalStream(stream.cuda_stream) if external else stream)
    with cuda.stream(stream):
        result.copy_(source)
    del source
    for other in [block(64 * MIB) for _ in range(8)]:
        other.zero_()
    stream.synchronize()
    assert result.eq(7).all()


def test_a_graph_keeps_its_memory_for_as_long_as_it_lives(gpu):
    given, side = torch.ones(16 * MIB, device="cuda"), cuda.Stream()

    def work():
        first = given * 2
        side.wait_stream(cuda.current_stream())
        with cuda.stream(side):
            second = (first + 1) * 3
        first.record_stream(side)
        cuda.current_stream().wait_stream(side)
        return (second - first).mean()

    work()
    cuda.synchronize()
    cuda.empty_cache()
    reserved = cuda.memory_reserved()
    with cuda.graph(graph := cuda.CUDAGraph()):
        answer = work()
    cuda.empty_cache()
    bystanders = [torch.zeros(16 * MIB, device="cuda") for _ in range(8)]
    for value in (1, 5):
        given.fill_(value)
        graph.replay()
        assert answer.item() == 4 * value + 3
    assert not any(each.any() for each in bystanders)
    del graph, answer, bystanders
    for _ in range(100):  # CUDA reports a graph's end from a thread of its own
        cuda.empty_cache()
    assert cuda.memory_reserved() <= reserved + 32 * MIB


def test_graphed_training_matches_eager(gpu, capfd):
    layers = torch.nn.Linear(256, 512), torch.nn.ReLU(), torch.nn.Linear(512, 8)
    model = torch.nn.Sequential(*layers).cuda()
    given = torch.randn(64, 256, device="cuda")
    graphed = cuda.make_graphed_callables(lambda x: model(x), (given.clone().requires_grad_(),))
    assert "do not share memory" in capfd.readouterr().err
    for _ in range(3):
        given = torch.randn(64, 256, device="cuda", requires_grad=True)
        ours, theirs = (
            torch.autograd.grad(f(given).square().sum(), given) for f in (graphed, model)
        )
        torch.testing.assert_close(ours, theirs)


def test_cudnn_can_search(gpu):
    layer, images = torch.nn.Conv2d(16, 32, 3), torch.randn(8, 16, 64, 64)
    expected = layer(images)
    with torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=False):
        found = layer.cuda()(images.cuda())
        found.sum().backward()
    torch.testing.assert_close(found.cpu(), expected, atol=1e-3, rtol=1e-3)


def test_the_profiler_sees_allocations(gpu):
    activities = [torch.profiler.ProfilerActivity.CPU]
    with torch.profiler.profile(activities=activities, profile_memory=True) as profile:
        kept = block(MIB)
    assert max(event.device_memory_usage for event in profile.events()) == kept.nbytes


@pytest.mark.parametrize(
    "action",
    [
        cuda.memory_snapshot,
        cuda.memory._record_memory_history,
        cuda.MemPool,
        lambda: cuda.caching_allocator_enable(False),
        lambda: block(1).untyped_storage()._share_cuda_(),
        lambda: torch._C._cuda_getCheckpointState(0, (0, 1)),
    ],
)
def test_what_does_not_work_raises(gpu, action):
    block(1)
    with pytest.raises(NotImplementedError, match="does not work with allocbench's pool"):
        action()
