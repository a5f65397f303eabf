import contextlib
import gc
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
    gc.collect()  # An earlier test's tensors must not go while this one counts bytes.


def block(size):
    return torch.empty(size, dtype=torch.uint8, device="cuda")


@contextlib.contextmanager
def room_for(size):
    block(1)
    cuda.empty_cache()
    cuda.set_per_process_memory_fraction((cuda.memory_reserved() + size) / cuda.mem_get_info()[1])
    try:
        yield
    finally:
        cuda.set_per_process_memory_fraction(1.0)


def python(program, **environment):
    program = f"import torch, allocbench.torch as ab\n{program}"
    return subprocess.run(
        [sys.executable, "-c", program],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=180,
    )


def test_it_is_installed_once(request):
    compact = request.config.getoption("--allocator") == "compact"
    assert cuda.get_allocator_backend() == "allocbench"
    ab.use_pool(compact=compact)
    with pytest.raises(RuntimeError, match="already in use"):
        ab.use_pool(compact=not compact)


def test_too_late_is_refused(gpu):
    assert "called too late" in python("torch.ones(1).cuda(); ab.use_pool()").stderr


def test_the_native_backend_may_be_named(gpu):
    program = "ab.use_pool(); print(torch.ones(3).cuda().sum().item())"
    result = python(program, PYTORCH_ALLOC_CONF="backend:native")
    assert (result.stdout, result.returncode) == ("3.0\n", 0), result.stderr
    assert "no effect" not in result.stderr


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


def test_the_recent_peak_starts_again_and_leaves_the_programs_alone(gpu):
    block(64 * MIB)
    ab.pool.take_recent_peak(0)
    now, peak = cuda.memory_stats()["requested_bytes.all.current"], cuda.max_memory_allocated()
    block(MIB + 1)
    assert [ab.pool.take_recent_peak(0) for _ in range(2)] == [now + MIB + 1, now]
    assert cuda.max_memory_allocated() == peak


def test_running_out_raises_pytorchs_error_and_leaves_it_usable(gpu):
    failures = cuda.memory_stats().get("num_ooms", 0)
    with pytest.raises(cuda.OutOfMemoryError, match="CUDA out of memory"):
        block(1 << 44)
    with room_for(512 * MIB):
        with pytest.raises(cuda.OutOfMemoryError):
            block(1024 * MIB)
        assert block(256 * MIB).fill_(1)[-1] == 1
    assert cuda.memory_stats()["num_ooms"] == failures + 2


@pytest.mark.parametrize("private_first", [False, True])
def test_the_fraction_covers_ordinary_and_private_memory_together(gpu, private_first):
    with room_for(512 * MIB):
        pool = cuda.MemPool()
        first, second = contextlib.nullcontext(), cuda.use_mem_pool(pool)
        if private_first:
            first, second = second, first
        with first:
            kept = block(384 * MIB)
        with second:
            with pytest.raises(cuda.OutOfMemoryError):
                block(256 * MIB)
            assert block(64 * MIB).fill_(1)[-1] == 1
        del kept


@pytest.mark.parametrize("room", [2048 * MIB, 320 * MIB], ids=["with room", "with no room"])
def test_a_third_stream_does_not_get_a_block_that_another_still_reads(gpu, room):
    home, reader, third = (cuda.Stream() for _ in range(3))
    result = block(256 * MIB)
    with room_for(room):
        with cuda.stream(home):
            source = block(256 * MIB).fill_(7)
        cuda.synchronize()
        with cuda.stream(reader):
            cuda._sleep(400_000_000)
            result.copy_(source)
        del source  # Right under PyTorch's allocator, as long as `home` allocates no more.
        with cuda.stream(third):
            block(256 * MIB).fill_(1)
        cuda.synchronize()
    assert result.eq(7).all()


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
    cuda.empty_cache()
    assert cuda.memory_reserved() <= reserved + 32 * MIB


def test_graphed_training_matches_eager(gpu):
    layers = torch.nn.Linear(256, 512), torch.nn.ReLU(), torch.nn.Linear(512, 8)
    model = torch.nn.Sequential(*layers).cuda()
    given = torch.randn(64, 256, device="cuda")
    graphed = cuda.make_graphed_callables(lambda x: model(x), (given.clone().requires_grad_(),))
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


def live_blocks(segments):
    return {
        each["address"]: each["size"]
        for segment in segments
        for each in segment["blocks"]
        if each["state"] == "active_allocated"
    }


def test_a_snapshot_and_the_figures_add_ordinary_and_private_memory(gpu):
    ordinary, pool = block(3 * MIB), cuda.MemPool()
    allocated = cuda.memory_allocated()
    with cuda.use_mem_pool(pool):
        private = block(5 * MIB)
    assert cuda.memory_allocated() == allocated + 5 * MIB
    assert live_blocks(pool.snapshot()) == {private.data_ptr(): 5 * MIB}
    segments = cuda.memory_snapshot()
    live = live_blocks(segments)
    assert (live.get(ordinary.data_ptr()), live.get(private.data_ptr())) == (3 * MIB, 5 * MIB)
    assert sum(live.values()) == cuda.memory_allocated()
    assert sum(segment["total_size"] for segment in segments) == cuda.memory_reserved()
    del private


def test_history_is_recorded_and_tensors_may_outlive_it(gpu):
    block(1)
    allocated, earlier = cuda.memory_allocated(), block(3 * MIB)
    cuda.memory._record_memory_history(stacks="python")
    try:
        del earlier
        block(5 * MIB)
        later = block(7 * MIB)
        events = cuda.memory._snapshot()["device_traces"][0]
    finally:
        cuda.memory._record_memory_history(None)
    allocations = [event for event in events if event["action"] == "alloc"]
    assert [event["size"] for event in allocations] == [5 * MIB, 7 * MIB]
    assert allocations[-1]["addr"] == later.data_ptr()
    assert allocations[-1]["frames"][0]["name"] == "block"
    del later
    assert cuda.memory_allocated() == allocated


def test_the_cache_can_be_turned_off_and_on(gpu):
    block(1)
    allocated, earlier = cuda.memory_allocated(), block(MIB)
    cuda.caching_allocator_enable(False)
    try:
        uncached = block(64 * MIB).fill_(1)
        del earlier
        assert cuda.memory_allocated() == allocated
    finally:
        cuda.caching_allocator_enable(True)
    assert uncached[-1] == 1
    del uncached
    cached = block(MIB)
    assert cuda.memory_allocated() == allocated + cached.nbytes


def test_the_cache_can_be_off_from_the_start(gpu):
    program = (
        "ab.use_pool(); x = torch.ones(3).cuda(); print(x.sum(), torch.cuda.memory_reserved())"
    )
    result = python(program, PYTORCH_NO_CUDA_MEMORY_CACHING="1")
    assert result.stdout == "tensor(3., device='cuda:0') 0\n", result.stderr


NCCL_PROGRAM = """
import os, tempfile, torch.distributed as dist
ab.use_pool()
os.environ.update({environment})
before = torch.ones(1 << 20, device="cuda")
with tempfile.TemporaryDirectory() as folder:
    dist.init_process_group("nccl", f"file://{{folder}}/store", rank=0, world_size=1)
    dist.all_reduce(after := torch.ones(1 << 22, device="cuda"))
    segments = torch.cuda.memory_snapshot()
    print(sum(each["allocated_size"] for each in segments), torch.cuda.memory_allocated())
    del before, after
    torch.cuda.empty_cache()
    dist.destroy_process_group()
"""


@pytest.mark.parametrize("prefix", ["TORCH_", ""])
def test_a_snapshot_is_whole_under_nccls_allocator_hook(gpu, prefix):
    environment = {f"{prefix}NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK": "1"}
    result = python(NCCL_PROGRAM.format(environment=environment))
    assert result.returncode == 0, result.stderr
    seen, allocated = map(int, result.stdout.split()[-2:])
    assert seen == allocated >= 20 * MIB
