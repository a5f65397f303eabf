import pytest

cupy = pytest.importorskip("cupy")
ab = pytest.importorskip("allocbench.cupy")
MIB = 1 << 20


@pytest.fixture
def pool(gpu):
    yield ab.use_pool(limit_bytes=128 * MIB).pool()
    cupy.cuda.set_allocator(cupy.get_default_memory_pool().malloc)


def test_arrays_come_from_the_pool_and_go_back(pool):
    numbers = cupy.arange(MIB, dtype=cupy.int64)
    assert pool.stats()["live_bytes"] == numbers.nbytes
    assert int(numbers.sum()) == MIB * (MIB - 1) // 2
    assert cupy.empty(0).size == 0
    del numbers
    pool.trim()
    assert pool.stats()["reserved_bytes"] == 0


def test_running_out_raises_cupys_error(pool):
    with pytest.raises(cupy.cuda.memory.OutOfMemoryError):
        cupy.empty(129 * MIB, cupy.uint8)


def test_a_block_waits_for_its_own_stream_even_once_that_is_destroyed(pool):
    import torch

    stream = cupy.cuda.Stream(non_blocking=True)
    with torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr)):
        torch.cuda._sleep(100_000_000)
    with stream:
        late = cupy.zeros(128 * MIB, cupy.uint8)
    del stream, late
    ones = cupy.empty(128 * MIB, cupy.uint8)
    ones.data.memset_async(1, ones.nbytes)
    cupy.cuda.runtime.deviceSynchronize()
    assert ones.get().all()


def test_a_graph_can_allocate(pool):
    given = cupy.ones(MIB)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        cupy.cuda.runtime.deviceSynchronize()
        given * 2 + 1
        stream.begin_capture()
        answer = given * 2 + 1
        graph = stream.end_capture()
        bystander = cupy.zeros(MIB)
        graph.launch()
        assert (answer.get() == 3).all()
        assert not bystander.get().any()
