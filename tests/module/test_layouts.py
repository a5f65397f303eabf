"""allocbench.torch.copy against `copy_`, and the same copy through DLPack."""

import random
from types import SimpleNamespace

import pytest

torch = pytest.importorskip("torch")

import allocbench.dlpack  # noqa: E402
import allocbench.torch  # noqa: E402
from allocbench._support.native import native  # noqa: E402
from allocbench.torch.plain import TORCH  # noqa: E402

TYPES = [getattr(torch, name) for name in native.ELEMENT_TYPES]
SHAPE = (768, 1024)


@pytest.fixture
def ours(gpu, monkeypatch):
    """The copies that our kernels were asked for."""
    calls = []

    def copy(*arguments):
        if copied := TORCH.copy(*arguments):
            calls.append(None)
        return copied

    monkeypatch.setattr(allocbench.torch.layouts, "TORCH", SimpleNamespace(copy=copy))
    return calls


def raw(tensor):
    return tensor.view(getattr(torch, f"int{8 * tensor.itemsize}"))


def noise(count, dtype):
    data = torch.randint(0, 256, (count * dtype.itemsize,), dtype=torch.uint8, device="cuda")
    return data % 2 == 1 if dtype is torch.bool else data.view(dtype)


def hard_values(dtype):
    """Every bit pattern of a narrow type. For a wide one, noise and the narrow types' ties."""
    values = noise(SHAPE[0] * SHAPE[1], dtype)
    every = torch.arange(1 << 16, device="cuda").to(torch.int16)
    if dtype.itemsize == 2:
        values[: 1 << 16] = every.view(dtype)
    elif dtype in (torch.float32, torch.float64):
        exact = torch.cat([every.view(torch.half).to(dtype), every.view(torch.bfloat16).to(dtype)])
        ties = (exact + exact.roll(1)) / 2
        near = [(raw(ties) + step).view(dtype) for step in (-1, 0, 1)]
        values[: 1 << 19] = torch.cat([exact, *near])
    elif dtype.itemsize > 2:
        raw(values)[: 1 << 19] >>= torch.arange(1 << 19, device="cuda") % (8 * dtype.itemsize)
    return values.view(SHAPE)


@pytest.mark.parametrize("source_type", TYPES, ids=str)
def test_every_conversion_gives_pytorchs_bits(ours, source_type):
    values = hard_values(source_type)
    wrong = []
    for source in (values, values.t()):
        for to_type in TYPES:
            expected = torch.empty(source.shape, dtype=to_type, device="cuda").copy_(source)
            result = allocbench.torch.copy(torch.empty_like(expected), source)
            differs = raw(result) != raw(expected)
            if differs.any():
                first = [hex(raw(each)[differs][0].item()) for each in (source, result, expected)]
                wrong.append((to_type, int(differs.sum()), *first))
    assert not wrong
    assert len(ours) >= 22


def test_random_views_and_casts_equal_pytorchs(ours):
    draw = random.Random(1)

    def view(shape, dtype):
        order = draw.sample(range(len(shape)), len(shape))
        steps = [draw.choice([1, 1, 1, 1, 2]) for _ in shape]
        room = [shape[axis] * steps[axis] + draw.choice([0, 0, 1]) for axis in order]
        whole = noise(torch.Size(room).numel() + 3, dtype)
        part = whole[draw.randrange(4) :][: len(whole) - 3].view(room)
        part = part.permute([order.index(axis) for axis in range(len(shape))])
        return whole, part[tuple(slice(0, n * s, s) for n, s in zip(shape, steps, strict=True))]

    for _ in range(150):
        shape = [1] * draw.randint(1, 6)
        while torch.Size(shape).numel() < 1 << 20:
            axis = draw.randrange(len(shape))
            shape[axis] += draw.randint(1, shape[axis])
        source_type = draw.choice(TYPES)
        _, source = view(shape, source_type)
        whole, to = view(shape, draw.choice([source_type, draw.choice(TYPES)]))
        expected = whole.clone()
        expected.as_strided(shape, to.stride(), to.storage_offset()).copy_(source)
        allocbench.torch.copy(to, source)
        assert torch.equal(raw(whole), raw(expected)), (shape, to.stride(), source.stride())
    assert len(ours) > 120


def test_more_than_four_billion_elements(ours):
    if torch.cuda.mem_get_info()[0] < 20 << 30:
        pytest.skip("needs 20 GiB")
    source = noise(65601 * 65603, torch.uint8).view(65601, 65603).t()
    to = allocbench.torch.copy(torch.zeros(source.shape, dtype=torch.uint8, device="cuda"), source)
    assert ours
    assert torch.equal(to, source)


def test_it_broadcasts_on_the_current_stream_and_moves_the_version(ours, busy_stream):
    to, row = torch.zeros(SHAPE, device="cuda"), torch.zeros(SHAPE[1], device="cuda")
    allocbench.torch.copy(to, row)
    torch.cuda.synchronize()
    with torch.cuda.stream(busy_stream()):
        row.fill_(3)
        assert allocbench.torch.copy(to, row) is to
        assert bool((to == 3).all())
    assert (len(ours), to._version, row._version) == (2, 2, 1)


def test_autograd_and_what_else_pytorch_must_see_go_to_it(ours):
    class Watched(torch.Tensor):
        pass

    source = torch.ones(SHAPE, device="cuda", requires_grad=True)
    allocbench.torch.copy(torch.empty(SHAPE, device="cuda"), source).sum().backward()
    assert bool((source.grad == 1).all())
    to, source = torch.empty(SHAPE, device="cuda"), source.detach()
    for other in (source.as_subclass(Watched), source.cpu(), (-source)._neg_view(), 1):
        assert bool((allocbench.torch.copy(to.zero_(), other) == 1).all())
    assert not allocbench.torch.copy(to, torch._efficientzerotensor(SHAPE, device="cuda")).any()
    compiled = torch.compile(allocbench.torch.copy, backend="eager", fullgraph=True)
    assert torch.equal(compiled(to.zero_(), source), source)
    assert torch.equal(torch.vmap(allocbench.torch.copy)(to.zero_()[None], source[None])[0], source)
    with torch.autograd.forward_ad.dual_level():
        dual = allocbench.torch.copy(to, torch.autograd.forward_ad.make_dual(source, source))
        assert torch.equal(torch.autograd.forward_ad.unpack_dual(dual).tangent, source)
    assert not ours


def test_errors_are_pytorchs(gpu):
    whole = torch.zeros(SHAPE, device="cuda")
    with torch.inference_mode():
        frozen = torch.zeros(SHAPE, device="cuda")
    pairs = [(whole, whole.t()), (whole[1:], whole[:-1]), (whole[0].expand(SHAPE), frozen)]
    for to, source in [*pairs, (frozen, whole), (whole, whole.to_sparse())]:
        with pytest.raises(RuntimeError) as expected:
            to.copy_(source)
        with pytest.raises(RuntimeError) as raised:
            allocbench.torch.copy(to, source)
        assert str(raised.value) == str(expected.value)


def test_small_and_host_tensors_are_copied_too():
    source = torch.arange(6).view(2, 3)
    assert allocbench.torch.copy(torch.empty(3, 2), source.t()).tolist() == source.t().tolist()


def test_a_small_copy_is_ours_only_in_a_graph(ours):
    source, to = torch.zeros(90, 70, device="cuda"), torch.empty(70, 90, device="cuda")
    allocbench.torch.copy(to, source.t())
    assert not ours
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        allocbench.torch.copy(to, source.t())
    assert len(ours) == 1
    source.normal_()
    graph.replay()
    assert torch.equal(to, source.t())


def test_dlpack_arrays_with_negative_strides_and_of_two_libraries(gpu):
    cupy = pytest.importorskip("cupy")
    source = cupy.arange(600 * 700, dtype=cupy.int32).reshape(600, 700)[::-1, ::-2].T
    to = torch.zeros(source.shape, dtype=torch.float64, device="cuda")
    allocbench.dlpack.copy(to, source)
    assert (to.cpu().numpy() == source.get()).all()
    scalar = cupy.zeros((), cupy.float16)
    allocbench.dlpack.copy(scalar, torch.tensor(True, device="cuda"))
    assert scalar.item() == 1
    with pytest.raises(ValueError, match="shape"):
        allocbench.dlpack.copy(to.t(), source)
    with pytest.raises(ValueError, match="overlapping"):
        allocbench.dlpack.copy(source[1:], source[:-1])
    with pytest.raises(ValueError, match="one GPU"):
        allocbench.dlpack.copy(to, to.cpu())
    with pytest.raises(TypeError, match="DLPack"):
        allocbench.dlpack.copy(to, to.to(torch.complex64))


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16, torch.int32])
def test_dlpack_saturates_what_is_too_large_for_e4m3(gpu, dtype):
    source = torch.tensor([448, 468, 1000, -1e6], device="cuda").to(dtype)
    to = torch.zeros(4, dtype=torch.float8_e4m3fn, device="cuda")
    allocbench.dlpack.copy(to, source)
    assert to.float().tolist() == [448, 448, 448, -448]
