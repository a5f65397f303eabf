"""The graph clock gives a time or a note, and leaves the program as it would be without it."""

import sys

import pytest

from allocbench import measure

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore:The AccumulateGrad node's stream")
MIB = 1 << 20


@pytest.fixture(autouse=True)
def the_program_goes_on(gpu):
    yield
    assert not torch.equal(torch.rand(64, device="cuda"), torch.rand(64, device="cuda"))
    assert torch.ones(4096).pin_memory().cuda(non_blocking=True).sum().item() == 4096
    x, graph = torch.zeros(1, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        x += 1
    graph.replay()
    assert x.item() == 1


def on_the_graph_clock(operation, **settings):
    read = measure(operation, clock="graph", **settings)
    assert read.clock == "graph", read
    return read


def refusal(operation, **settings):
    read = measure(operation, clock="graph", **settings)
    assert (read.clock, read.graph_ns) == ("device", None), read
    return next(note for note in read.notes if note.startswith("not captured"))


def layer_and_input():
    return torch.nn.Linear(256, 256).cuda(), torch.ones(64, 256, device="cuda")


def test_a_backward_pass_is_captured_and_its_gradients_are_written():
    model, x = layer_and_input()

    def step():
        model.zero_grad()
        model(x).sum().backward()

    on_the_graph_clock(step)
    assert (model.weight.grad == 64).all()


def test_a_backward_pass_that_an_earlier_loss_ties_to_the_default_stream_gets_a_note():
    model, x = layer_and_input()
    loss = model(x).sum()
    loss.backward()
    assert refusal(lambda: model(x).sum().backward())
    model.zero_grad()
    model(x).sum().backward()
    assert (model.weight.grad == 64).all()


def test_an_optimizer_that_refuses_a_capture_leaves_its_gradients_written():
    model, x = layer_and_input()
    optimizer, gradients = torch.optim.Adam(model.parameters()), []

    def step():
        optimizer.zero_grad()
        model(x).sum().backward()
        gradients.append(model.bias.grad)
        optimizer.step()

    assert "capturable" in refusal(step)
    assert (torch.stack(gradients) == 64).all()


def test_dropout_is_captured_and_draws_new_numbers():
    torch.manual_seed(0)
    x, masks = torch.ones(1024, device="cuda"), []
    on_the_graph_clock(lambda: masks.append(torch.dropout(x, 0.5, True)))
    masks.append(torch.dropout(x, 0.5, True))
    assert len(torch.stack(masks).unique(dim=0)) == len(masks)


def test_a_tensor_that_is_handed_to_a_side_stream_is_captured():
    x, out, side = torch.ones(MIB, device="cuda"), torch.empty(MIB).cuda(), torch.cuda.Stream()

    def step():
        own, y = torch.cuda.current_stream(), x * 2
        side.wait_stream(own)
        with torch.cuda.stream(side):
            torch.add(y, 1, out=out)
        y.record_stream(side)
        own.wait_stream(side)

    for others in ([side], []):
        checks = {"poison": out.zero_, "verify": lambda: bool((out == 3).all())}
        on_the_graph_clock(step, other_streams=others, **checks)


def test_an_upload_from_a_pinned_buffer_is_captured():
    host = torch.ones(4096).pin_memory()
    on_the_graph_clock(lambda: host.cuda(non_blocking=True))


def test_a_pinned_temporary_gets_a_note():
    assert "pinned" in refusal(lambda: torch.empty(4096, pin_memory=True).cuda(non_blocking=True))


def test_a_pinned_buffer_that_lasts_until_the_next_call_does_no_harm():
    latest = {}

    def upload():
        latest["host"] = torch.full((4096,), 7.0, pin_memory=True)
        latest["gpu"] = latest["host"].cuda(non_blocking=True)

    assert "pinned" in refusal(upload)
    assert (latest["gpu"] == 7).all()


def test_nothing_is_captured_under_the_backend_that_a_failure_would_abort(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_allocator_backend", lambda: "cudaMallocAsync")
    assert "cudaMallocAsync" in refusal(lambda: torch.ones(MIB, device="cuda"))


def test_a_state_that_each_call_replaces_stays_valid():
    state = {"x": torch.ones(MIB, device="cuda")}
    on_the_graph_clock(lambda: state.update(x=state["x"].mul_(1) * 1))
    later = [torch.zeros(MIB, device="cuda") for _ in range(4)]
    assert (state["x"] == 1).all()
    assert not any(each.any() for each in later)


def raise_in_a_capture():
    if torch.cuda.is_current_stream_capturing():
        raise ValueError("not in a graph")


def spoil_the_capture():
    torch.cuda.current_stream().query()


def leave_a_stream_unjoined():
    if not torch.cuda.is_current_stream_capturing():
        return
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        torch.cuda._sleep(1)


@pytest.mark.parametrize(
    "ending", [None, raise_in_a_capture, spoil_the_capture, leave_a_stream_unjoined]
)
def test_kept_tensors_are_written_however_the_capture_ends(ending):
    kept = []

    def operation():
        kept.append(torch.full((256,), len(kept) + 1, device="cuda"))
        (ending or int)()

    (refusal if ending else on_the_graph_clock)(operation)
    assert torch.stack(kept)[:, 0].tolist() == list(range(1, len(kept) + 1))


def test_the_graphs_memory_is_given_back():
    x = torch.ones(16 * MIB, device="cuda")
    torch.cuda.empty_cache()
    before = torch.cuda.memory_reserved()
    for _ in range(3):
        on_the_graph_clock(lambda: x + 1)
    assert torch.cuda.memory_reserved() < before + x.nbytes


@pytest.mark.parametrize("with_torch", [True, False])
@pytest.mark.parametrize("fails", [True, False])
def test_cupys_kept_arrays_are_written(with_torch, fails, monkeypatch):
    cupy = pytest.importorskip("cupy")
    x, kept = cupy.ones(1 << 16, "float32"), []

    def operation():
        kept.append((x + len(kept)) * 1)
        if fails:
            _ = cupy.cuda.get_current_stream().done

    with monkeypatch.context() as patch:
        if not with_torch:
            patch.delitem(sys.modules, "torch")
        (refusal if fails else on_the_graph_clock)(operation)
    assert [int(each[-1]) for each in kept] == list(range(1, len(kept) + 1))


def test_cupys_uploads_and_random_numbers_do_no_harm():
    cupy, numpy = pytest.importorskip("cupy"), pytest.importorskip("numpy")
    host = numpy.ones(1024)
    for operation in (lambda: cupy.asarray(host), lambda: cupy.random.rand(1024)):
        measure(operation, clock="graph")
        assert cupy.asarray(host).sum() == 1024
        assert 400 < cupy.random.rand(1024).sum() < 624
