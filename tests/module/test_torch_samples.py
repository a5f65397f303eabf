"""Our stand-ins, on the operators' samples and the modules that PyTorch tests itself with."""

import copy

import pytest
from test_torch_modules import assert_same as assert_same_module

torch = pytest.importorskip("torch")
ab = pytest.importorskip("allocbench.torch")
pytest.importorskip("expecttest")  # which PyTorch's own tests import
op_db = pytest.importorskip("torch.testing._internal.common_methods_invocations").op_db
module_db = pytest.importorskip("torch.testing._internal.common_modules").module_db
tree_leaves = torch.utils._pytree.tree_leaves
pytestmark = pytest.mark.usefixtures("gpu")

OPERATORS = {op.name: op for op in op_db}
# Their results are the views that a program can make.
VIEWS = [
    *("as_strided", "diagonal", "expand", "movedim", "narrow", "permute", "select", "slice"),
    *("squeeze", "transpose", "unfold", "unsqueeze", "view", "__getitem__"),
]


@pytest.fixture(autouse=True)
def small_tensors_are_ours_too(monkeypatch):
    for limit in ("copies._MIN_BYTES", "layouts._MIN_ELEMENTS", "rows._MIN_BYTES"):
        monkeypatch.setattr(f"allocbench.torch.{limit}", 1)
    monkeypatch.setattr("allocbench.torch.rows._MIN_ITEM_BYTES", 1)


def samples(name, device):
    for sample in OPERATORS[name].reference_inputs(device, torch.float32):
        yield sample
        yield sample.noncontiguous()


def results(name, device):
    found = []
    for sample in OPERATORS[name].reference_inputs(device, torch.float32):
        found += tree_leaves(OPERATORS[name](sample.input, *sample.args, **sample.kwargs))
    assert found
    return found


def assert_same(ours, theirs):
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0, equal_nan=True, check_stride=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64], ids=str)
@pytest.mark.parametrize("name", VIEWS)
def test_every_view_is_moved_and_copied(name, dtype):
    hosts, devices = results(name, "cpu"), results(name, "cuda")
    assert_same(ab.to_device(hosts, dtype=dtype), [x.to("cuda", dtype) for x in hosts])
    assert_same(ab.to_host(devices, dtype=dtype), [x.to("cpu", dtype) for x in devices])
    for x in devices:
        ours, theirs = (x.new_zeros(x.shape, dtype=dtype) for _ in range(2))
        assert_same(ab.copy(ours, x), theirs.copy_(x))


def test_stack():
    for sample in samples("stack", "cpu"):
        assert_same(ab.stack(sample.input), torch.stack(sample.input).cuda())


def test_gather():
    for sample in samples("__getitem__", "cpu"):
        assert_same(ab.gather(sample.input, *sample.args), sample.input[sample.args[0]].cuda())
    for sample in samples("index_select", "cpu"):
        table, (axis, index) = sample.input, sample.args
        if axis == 0 and table.dim() != 0:
            assert_same(ab.gather(table, index), table[index].cuda())


@pytest.mark.parametrize("info", module_db, ids=lambda info: info.name)
def test_every_module_goes_up_and_down(info):
    options = {"device": "cpu", "dtype": torch.float32, "requires_grad": False, "training": True}
    for each in info.module_inputs_func(info, **options)[:3]:
        ours = info.module_cls(*each.constructor_input.args, **each.constructor_input.kwargs)
        theirs = copy.deepcopy(ours)
        assert_same_module(ab.to_device(ours, dtype=torch.half), theirs.to("cuda", torch.half))
        assert_same_module(ab.to_host(ours), theirs.cpu())
