"""`pin`, beside `pin_memory()`."""

import collections
import os
import time
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")
ab = pytest.importorskip("allocbench.torch")
native = pytest.importorskip("allocbench._native")


@pytest.fixture(params=["as it is", "small batches too"])
def any_size(request, monkeypatch):
    if request.param != "as it is":
        monkeypatch.setattr("allocbench.torch.pinned._MIN_BATCH_BYTES", 0)


def assert_same(ours, theirs):
    def facts(x):
        form = x.dtype, x.shape, x.stride(), x.storage_offset(), x.untyped_storage().nbytes()
        return type(x), x.is_pinned(), x.requires_grad, x.is_conj(), form

    assert facts(ours) == facts(theirs)
    assert torch.equal(ours, theirs)


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")


@pytest.mark.parametrize("rows", [0, 1, 3, 700])
@pytest.mark.parametrize("dtype", [torch.bool, torch.bfloat16, torch.int64, torch.complex64])
def test_a_tensor_comes_out_as_from_pin_memory(gpu, any_size, rows, dtype):
    whole = torch.randint(2, (rows, 301)).to(dtype)
    for source in (whole, whole.t(), whole[:, 5::2], whole.conj(), whole.sum()):
        assert_same(ab.pin(source), source.pin_memory())
    pinned = ab.pin(whole)
    assert rows == 0 or ab.pin(pinned) is pinned


def test_gradients_pass_through(gpu, any_size):
    source = torch.randn(300, 300, requires_grad=True)
    assert_same(ab.pin(source), source.pin_memory())
    (ab.pin(source) * 2).sum().backward()
    assert torch.equal(source.grad, torch.full_like(source, 2))


def test_what_pytorch_refuses_is_refused(gpu):
    with pytest.raises(RuntimeError, match="cannot pin"):
        ab.pin([torch.ones(1 << 20, device="cuda")])
    with pytest.raises(RuntimeError, match="more than one element"):
        ab.pin(torch.ones(1 << 20).expand(2, -1))


def test_a_small_batch_reuses_its_memory_at_once(gpu):
    batch = {"images": torch.rand(100, 3000), "labels": torch.arange(100)}
    first = {name: tensor.data_ptr() for name, tensor in ab.pin(batch).items()}
    for name, tensor in ab.pin(batch).items():
        assert tensor.data_ptr() == first[name]
        assert_same(tensor, batch[name].pin_memory())


def test_a_batch_keeps_its_form_and_each_tensor_its_own_memory(gpu):
    pair = collections.namedtuple("pair", "many name")
    sources = [torch.full((5000 + 700 * i,), i) for i in range(100)]
    result = ab.pin({"pair": pair(sources, "text"), "again": sources[-1]})
    result["again"].zero_()
    assert result["pair"].name == "text"
    for ours, source in zip(result["pair"].many, sources, strict=True):
        assert_same(ours, source.pin_memory())
        assert torch.equal(ours.cuda().cpu(), source)


def test_a_module_is_pinned_in_place_with_its_ties(gpu):
    model = torch.nn.Sequential(*(torch.nn.Linear(400, 400) for _ in "ab"), torch.nn.LSTM(400, 99))
    model[1].weight = model[0].weight
    model.register_buffer("table", torch.randn(1 << 16))
    model(torch.ones(2, 400))[0].sum().backward()
    parameters, before = list(model.parameters()), ab.pin(model.state_dict())
    assert before["0.weight"].data_ptr() == before["1.weight"].data_ptr()
    assert ab.pin(model) is model
    assert all(a is b for a, b in zip(parameters, model.parameters(), strict=True))
    assert all(each.grad.is_pinned() for each in parameters)
    for name, tensor in model.state_dict().items():
        assert_same(tensor, before[name])


@pytest.mark.parametrize("mebibytes", [8, 300])
@pytest.mark.parametrize("gives_back", [False, True])
def test_freed_memory_outlives_a_copy_of_pytorchs(busy_stream, mebibytes, gives_back):
    sevens = torch.full((mebibytes << 20,), 7, dtype=torch.uint8)
    zeros, result = torch.zeros_like(sevens), torch.zeros_like(sevens, device="cuda")
    source = ab.pin(sevens)
    torch.cuda.synchronize()
    with torch.cuda.stream(busy_stream()):
        result.copy_(source, non_blocking=True)
    del source
    if gives_back:
        native.PinnedBatch.trim()
    ab.pin(zeros)
    torch.cuda.synchronize()
    assert result.min() == 7


def test_it_takes_what_was_asked_and_gives_it_back(gpu):
    sources = [torch.ones((5 << 20) + 1000 * i, dtype=torch.uint8) for i in range(80)]
    ab.pin(sources[:4])  # which starts the threads
    native.PinnedBatch.trim()
    before, asked = resident_bytes(), sum(each.nbytes for each in sources)
    pinned = ab.pin(sources)
    assert resident_bytes() - before < 1.02 * asked
    del pinned
    deadline = time.monotonic() + 20
    while resident_bytes() - before > 0.02 * asked:
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_harms_neither_side(gpu):
    pinned = ab.pin(torch.ones(8 << 20, dtype=torch.uint8))
    hear, tell = os.pipe()
    if (child := os.fork()) == 0:
        os.read(hear, 1)
        is_whole = pinned.numpy()[: 4 << 20].all()
        del pinned
        os._exit(0 if is_whole else 1)
    pinned[4 << 20 :] = 2
    uploaded = pinned.cuda().cpu()
    os.write(tell, b".")
    assert os.waitpid(child, 0)[1] == 0
    assert torch.equal(uploaded, pinned)
