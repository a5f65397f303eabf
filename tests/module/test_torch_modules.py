"""`to_device` and `to_host` of a module, beside the module's own `to`."""

import copy
import warnings

import pytest

torch = pytest.importorskip("torch")
ab = pytest.importorskip("allocbench.torch")
nn = torch.nn


class StaysPut(nn.Linear):
    def _apply(self, fn, recurse=True):
        return self


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.head = nn.Embedding(512, 256), nn.Linear(256, 512)
        self.head.weight = self.embedding.weight
        self.alias = nn.Parameter(self.head.bias.data)
        self.blocks = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.LSTM(8, 8))
        self.again, self.table = self.blocks[0], StaysPut(2, 2)
        self.register_buffer("sparse", torch.eye(3).to_sparse())
        self.register_buffer("gaps", torch.randn(9, 9)[::2].t(), persistent=False)
        self.register_parameter("absent", None)
        self.calls = []

    def cuda(self, *arguments):
        self.calls.append("cuda")
        return super().cuda(*arguments)


def tensors_of(module):
    parameters = dict(module.named_parameters(remove_duplicate=False))
    gradients = {f"{name}.grad": x.grad for name, x in parameters.items() if x.grad is not None}
    tensors = parameters | gradients | dict(module.named_buffers(remove_duplicate=False))
    return {name: x.data if nn.parameter.is_lazy(x) else x for name, x in tensors.items()}


def assert_same(ours, theirs):
    def facts(module):
        homes = {}
        return {
            name: (type(x), x.device, x.dtype, x.requires_grad)
            + (() if x.is_sparse else (x.stride(), homes.setdefault(x.data_ptr(), name)))
            for name, x in tensors_of(module).items()
        }

    assert facts(ours) == facts(theirs)
    for mine, other in zip(tensors_of(ours).values(), tensors_of(theirs).values(), strict=True):
        assert torch.equal(mine.to_dense(), other.to_dense())
    assert "_apply" not in vars(ours)


def mixed():
    torch.manual_seed(1)
    module = Mixed()
    module.head(torch.ones(256)).sum().backward()
    return module


@pytest.mark.parametrize(
    "options", [{}, {"dtype": torch.float64}, {"memory_format": torch.channels_last}], ids=str
)
def test_it_gives_what_the_modules_own_methods_give(gpu, options):
    ours, theirs = mixed(), mixed()
    parameters = list(map(id, ours.parameters()))
    assert ab.to_device(ours, **options) is ours
    assert_same(ours, theirs.to("cuda", **options))
    assert (list(map(id, ours.parameters())), ours.calls) == (
        parameters,
        [] if options else ["cuda"],
    )
    with warnings.catch_warnings():
        warnings.simplefilter("error")  # of weights that cuDNN finds scattered
        ours.blocks[2](torch.ones(1, 8).to(ours.alias))
    assert_same(ab.to_host(ours), theirs.cpu())


def test_an_override_may_refuse_or_change_the_request(gpu):
    class Particular(nn.Linear):
        def cuda(self):
            raise ValueError("never")

        def to(self, device, dtype):
            return super().to(device, torch.float64)

    module = Particular(600, 600)
    with pytest.raises(ValueError, match="never"):
        ab.to_device(module)
    assert module.weight.is_cpu
    assert ab.to_device(module, dtype=torch.half).weight.dtype is torch.float64


class WithTable(nn.Linear):
    def __init__(self):
        super().__init__(2, 2)
        self.table = torch.ones(3)

    def to(self, *arguments, **options):
        self.table = self.table.to(*arguments, **options)
        return super().to(*arguments, **options)


@pytest.mark.parametrize("device", [None, 0, "cuda"])
def test_a_modules_own_to_is_called(gpu, device):
    module = ab.to_device(WithTable(), device)
    assert (module.table.is_cuda, module.weight.is_cuda) == (True, True)
    ab.to_host({"model": module})
    assert (module.table.is_cpu, module.weight.is_cpu) == (True, True)


def test_of_two_overrides_the_one_that_the_call_resembles_is_used():
    class Both(nn.Module):
        def to(self, device):
            return "to"

        def cuda(self):
            return "cuda"

    assert [ab.to_device(Both()), ab.to_device(Both(), "cuda")] == ["cuda", "to"]


def test_a_transformers_model_is_one_transfer_and_computes_the_same(gpu):
    transformers = pytest.importorskip("transformers")
    config = transformers.BertConfig(vocab_size=999, num_hidden_layers=2)
    ours = transformers.BertForMaskedLM(config).eval()
    theirs = copy.deepcopy(ours).to("cuda", torch.bfloat16)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        ab.to_device(ours, dtype=torch.bfloat16)
    assert "aten::copy_" not in {event.name for event in profile.events()}
    assert_same(ours, theirs)
    words = torch.arange(32, device="cuda")[None]
    assert torch.equal(ours(words).logits, theirs(words).logits)
