import collections
import dataclasses
import threading
import time

import pytest

torch = pytest.importorskip("torch")
ab = pytest.importorskip("allocbench.torch")

DTYPES = [
    getattr(torch, name)
    for name in (
        *("bool", "uint8", "int8", "int16", "uint16", "int32", "uint32", "int64", "uint64"),
        *("float8_e4m3fn", "float8_e5m2", "float16", "bfloat16", "float32", "float64"),
        *("complex64", "complex128"),
    )
]
LAYOUTS = {
    "contiguous": lambda x: x,
    "transposed": lambda x: x.transpose(1, 3),
    "channels_last": lambda x: x.contiguous(memory_format=torch.channels_last),
    "offset": lambda x: x[1:],
    "gaps": lambda x: x[:, ::2, :, 3:].transpose(0, 2),
    "repeats": lambda x: x[:1].expand(5, -1, -1, -1),
    "lone_axis": lambda x: x[:, :1].transpose(0, 1),
    "small": lambda x: x[0, 0, 0],
    "scalar": lambda x: x[0, 0, 0, 0],
    "empty": lambda x: x[:0],
    "conjugate": lambda x: torch.complex(x, x + 1).conj(),
    "negative": lambda x: torch.complex(x, x + 1).conj().imag,
    "sparse": lambda x: x.flatten(0, 2).relu().to_sparse(),
    "parameter": lambda x: torch.nn.Parameter(x, requires_grad=False),
}


def noise(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(1))


def assert_same(ours, theirs):
    def facts(x):
        strides = x.stride() if x.layout is torch.strided else None
        return type(x), x.device, x.dtype, x.layout, x.shape, strides, x.is_conj(), x.requires_grad

    assert facts(ours) == facts(theirs)
    assert torch.equal(ours.to_dense(), theirs.to_dense())


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype_arrives_whole(gpu, dtype):
    raw = torch.randint(2 if dtype is torch.bool else 256, (5 << 20,), dtype=torch.uint8)
    there = ab.to_device(raw.view(dtype))
    back = ab.to_host(there)
    assert (there.dtype, back.dtype, there.is_cuda, back.is_cpu) == (dtype, dtype, True, True)
    assert torch.equal(there.view(torch.uint8), raw.cuda())
    assert torch.equal(back.view(torch.uint8), raw)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_is_as_pytorch_gives_it(gpu, layout):
    whole = noise(8, 6, 256, 300)
    host, device = LAYOUTS[layout](whole), LAYOUTS[layout](whole.cuda())
    assert_same(ab.to_device(host), host.cuda())
    assert_same(ab.to_host(device), device.cpu())


def test_what_is_already_there_is_returned(gpu):
    host = noise(1 << 20)
    device = host.cuda()
    assert ab.to_host(host) is host
    assert ab.to_device(device) is device


def test_pinned_and_shared_memory_and_each_way_to_name_a_device(gpu):
    for host in (noise(1 << 20).pin_memory(), noise(1 << 20).share_memory_()):
        for device in (0, "cuda", "cuda:0", torch.device("cuda", 0)):
            assert_same(ab.to_device([host], device)[0], host.cuda())


def test_gradients_and_vmap_pass_through(gpu):
    leaf = noise(2, 1 << 20).requires_grad_()
    ab.to_host(ab.to_device(leaf) * 3).sum().backward()
    assert torch.equal(leaf.grad, torch.full_like(leaf, 3))
    assert_same(torch.vmap(ab.to_device)(leaf.detach()), leaf.detach().cuda())


def test_copies_keep_the_order_of_the_current_stream(busy_stream):
    host = torch.ones(16 << 20)
    with torch.cuda.stream(busy_stream()):
        torch.zeros(16 << 20, device="cuda")  # a late write to the block that comes next
        there = ab.to_device(host, non_blocking=True)
        host.zero_()
        torch.cuda._sleep(100_000_000)
        assert ab.to_host(there.mul_(2)).eq(2).all()


def test_by_default_the_result_is_ready_for_any_stream(busy_stream):
    with torch.cuda.stream(stream := busy_stream()):
        ab.to_device(torch.ones(1 << 20))
    assert stream.query()


def test_other_python_threads_run_during_a_copy(gpu):
    device = torch.ones(1 << 20, device="cuda")
    ab.to_host(device)
    torch.cuda._sleep(1_000_000_000)
    copier = threading.Thread(target=ab.to_host, args=[device])
    copier.start()
    time.sleep(0.05)
    assert not torch.cuda.current_stream().query()
    copier.join()


def test_beside_forked_workers(gpu):
    data = torch.utils.data.TensorDataset(noise(12, 1 << 19), torch.arange(12))
    ab.to_device(data.tensors[0])  # the copying threads exist before the fork
    for _ in range(2):
        loader = torch.utils.data.DataLoader(data, 4, num_workers=2, multiprocessing_context="fork")
        for batch in loader:
            values, indices = ab.to_device(batch)
            assert torch.equal(values.cpu(), data.tensors[0][indices.cpu()])


class Movable:
    def cuda(self):
        return "moved"

    cpu = cuda


@dataclasses.dataclass(frozen=True)
class Sample:
    image: object


Pair = collections.namedtuple("Pair", "first second")


@pytest.mark.parametrize("move", [ab.to_device, ab.to_host])
def test_a_nested_batch_keeps_its_types_and_the_original_is_untouched(move):
    def nest(leaf):
        return {
            "list": [leaf, "text", None, (3, leaf)],
            "pair": Pair(leaf, Sample(leaf)),
            "default": collections.defaultdict(list, key=leaf),
            "user": collections.UserDict(key=leaf),
        }

    leaf = Movable()
    batch = nest(leaf)
    moved = move(batch)
    assert moved == nest("moved")
    assert list(map(type, moved.values())) == list(map(type, batch.values()))
    assert batch == nest(leaf)


def test_a_packed_sequence_keeps_its_sizes_on_the_host(gpu):
    packed = ab.to_device([torch.nn.utils.rnn.pack_sequence([noise(3), noise(2)])])[0]
    assert (packed.data.is_cuda, packed.batch_sizes.is_cpu) == (True, True)


def test_a_device_that_is_no_gpu_is_refused():
    with pytest.raises(ValueError, match="expected a CUDA device, not cpu"):
        ab.to_device(noise(1 << 20), "cpu")
