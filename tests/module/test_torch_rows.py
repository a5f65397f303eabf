"""`gather` and `stack`, beside the expressions that they stand for."""

import random

import pytest

torch = pytest.importorskip("torch")
ab = pytest.importorskip("allocbench.torch")

TYPES = [torch.uint8, torch.bfloat16, torch.float32, torch.int64, torch.complex128]


def assert_same(ours, theirs):
    def facts(x):
        return x.device, x.dtype, x.shape, x.stride(), x.requires_grad

    assert facts(ours) == facts(theirs)
    assert torch.equal(ours, theirs)


def random_view(draw, shape):
    """Returns what makes a tensor of that shape, now and then permuted or with gaps."""
    order = list(range(len(shape)))
    if draw.random() < 0.3:
        order = draw.choice([draw.sample(order, len(order)), [0, *order[2:], *order[1:2]]])
    steps, dtype = [draw.choice([1, 1, 1, 2]) for _ in shape], draw.choice(TYPES)

    def make():
        whole = torch.randint(99, [shape[axis] * steps[axis] for axis in order]).to(dtype)
        whole = whole.permute([order.index(axis) for axis in range(len(shape))])
        return whole[tuple(slice(None, None, step) for step in steps)]

    return make


@pytest.mark.parametrize("seed", range(60))
def test_gather_gives_what_indexing_gives(gpu, seed):
    draw = random.Random(seed)
    row = [draw.choice([1, 3, 16, 37]) for _ in range(draw.randint(0, 3))]
    table = random_view(draw, [50, *row])()
    count = 1 + (1 << 20) // table[0].nbytes
    index = torch.randint(-50, 50, draw.choice([(count,), (2, count), (count, 1)]))
    index = draw.choice([index, index.int(), index.numpy()])
    assert_same(ab.gather(table, index), table[index].cuda())


@pytest.mark.parametrize("seed", range(60))
def test_stack_gives_what_stack_gives(gpu, seed):
    draw = random.Random(seed)
    shape = [draw.choice([1, 3, 8]) for _ in range(draw.randint(0, 4))]
    shape.insert(draw.randint(0, len(shape)), 1 + 70000 // torch.Size(shape).numel())
    make = random_view(draw, shape)
    tensors = [make() for _ in range(draw.choice([1, 9]))]
    assert_same(ab.stack(tensors), torch.stack(tensors).cuda())


def test_what_they_cannot_help_with_goes_to_pytorch(gpu):
    table = torch.randn(300, 1024, requires_grad=True)
    for index in ([1, 2], slice(3), torch.arange(300) > 9, torch.arange(300), torch.arange(0)):
        for source in (table, table.detach(), table.detach().cuda()):
            assert_same(ab.gather(source, index), source[index].cuda())
    for tensors in ([table, table], [table.detach(), table.detach().double()], [table[0, 0]]):
        assert_same(ab.stack(tensors), torch.stack(tensors).cuda())
    with pytest.raises(RuntimeError, match="equal size"):
        ab.stack([table.detach(), table.detach()[1:]])


@pytest.mark.parametrize("bad", [300, -301, 1 << 62])
def test_a_bad_index_gets_pytorchs_error(gpu, bad):
    index = torch.zeros(999, dtype=torch.int64)
    index[-1] = bad
    with pytest.raises(IndexError, match=f"index {bad} is out of bounds"):
        ab.gather(torch.ones(300, 1024), index)
