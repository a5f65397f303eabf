import errno
import os
import resource
import signal
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")
safetensors = pytest.importorskip("safetensors.torch")
ab = pytest.importorskip("allocbench.torch")


@pytest.fixture
def saved(tmp_path):
    raw = torch.randint(256, (40 << 20,), dtype=torch.uint8)
    names = ("uint8", "int8", "int16", "int32", "int64", "uint16", "uint32", "uint64", "float16")
    names += ("bfloat16", "float32", "float64", "complex64", "float8_e4m3fn", "float8_e5m2")
    names += ("float8_e8m0fnu", "float4_e2m1fn_x2")
    tensors = {name: raw[:4096].clone().view(getattr(torch, name)).view(4, -1) for name in names}
    tensors |= {
        "large": raw,
        "odd": raw[:7] > 9,
        "één": torch.tensor(1.5),
        "none": torch.ones(0, 3),
    }
    path = tmp_path / "my weights é.safetensors"
    safetensors.save_file(tensors, path, {"format": "pt"})
    return path


def test_the_header_is_read_as_safetensors_reads_it(saved):
    from allocbench.torch.safetensors import read_entries

    theirs, data = safetensors.load_file(saved), saved.read_bytes()
    with saved.open("rb") as file:
        entries = read_entries(file)
    assert sorted(entry.name for entry in entries) == sorted(theirs)
    for offset, size, name, dtype, shape in entries:
        assert (getattr(torch, dtype), shape) == (theirs[name].dtype, theirs[name].shape)
        assert data[offset : offset + size] == as_bytes(theirs[name]).numpy().tobytes()


def as_bytes(tensor):
    return tensor.flatten().view(torch.uint8)


def test_it_gives_what_safetensors_gives(busy_stream, saved):
    with torch.cuda.stream(busy_stream()):
        ours = ab.load(saved)
    theirs = safetensors.load_file(saved, "cuda")
    assert list(ours) == list(theirs)
    for name, tensor in theirs.items():
        mine = ours[name]
        assert (mine.dtype, mine.shape, mine.device) == (tensor.dtype, tensor.shape, tensor.device)
        assert torch.equal(as_bytes(mine), as_bytes(tensor))
        assert mine.untyped_storage().nbytes() == mine.nbytes


def test_it_loads_on_the_host_too(saved):
    ours, theirs = ab.load(saved, "cpu"), safetensors.load_file(saved)
    assert list(ours) == list(theirs)
    assert all(torch.equal(as_bytes(ours[name]), as_bytes(x)) for name, x in theirs.items())


def test_a_damaged_or_missing_file_is_named(saved):
    saved.write_bytes(saved.read_bytes()[:-1])
    with pytest.raises(ValueError, match=r"my weights.*cut short"):
        ab.load(saved)
    with pytest.raises(FileNotFoundError):
        ab.load(saved.with_name("absent"))


def test_a_sharded_transformers_model_loads_from_its_folder_in_another_type(gpu, tmp_path):
    transformers = pytest.importorskip("transformers")
    config = transformers.LlamaConfig(
        vocab_size=999, hidden_size=256, intermediate_size=512, num_hidden_layers=2
    )
    transformers.LlamaForCausalLM(config).save_pretrained(tmp_path, max_shard_size="2MB")
    theirs = transformers.AutoModelForCausalLM.from_pretrained(tmp_path, dtype=torch.bfloat16)
    weights = ab.load(tmp_path, dtype=torch.bfloat16)
    assert list(weights) == list(ab.load(tmp_path / "model.safetensors.index.json"))
    ours = transformers.LlamaForCausalLM.from_pretrained(
        None, config=config, state_dict=weights, dtype=torch.bfloat16, device_map="cuda"
    )
    assert ours.lm_head.weight.data_ptr() == weights["lm_head.weight"].data_ptr()
    words = torch.arange(32, device="cuda")[None]
    assert torch.equal(ours(words).logits, theirs.cuda()(words).logits)


@pytest.mark.parametrize("sharded", [False, True])
def test_a_type_leaves_quantized_weights_and_their_scales_as_they_are(device, tmp_path, sharded):
    def raw(dtype):
        return torch.randint(256, (8, 8), dtype=torch.uint8).view(dtype)

    packed = {
        "a.weight": raw(torch.float8_e4m3fn),
        "b.weight": raw(torch.float4_e2m1fn_x2),
        "b.weight_scale": raw(torch.float8_e8m0fnu),
        "c.qweight": raw(torch.int32),
        "d.weight": raw(torch.uint8),
    }
    scales = (
        "a.weight_scale_inv",
        "a.input_scale",
        "b.weight_scale_2",
        "c.scales",
        "d.weight.absmax",
    )
    others = ("a.bias", "norm.weight", "norm.scale")
    floats = {name: torch.rand(8) for name in scales + others}
    for index, part in enumerate([packed, floats] if sharded else [packed | floats]):
        safetensors.save_file(part, tmp_path / f"{index}.safetensors")
    loaded = ab.load(tmp_path, device, dtype=torch.bfloat16)
    for name, stored in (packed | floats).items():
        expected = stored.bfloat16() if name in others else stored
        assert loaded[name].dtype is expected.dtype
        assert torch.equal(as_bytes(loaded[name]).cpu(), as_bytes(expected))


def test_no_tensor_is_converted_to_a_packed_type(saved):
    with pytest.raises(TypeError, match="8 bits or more"):
        ab.load(saved, dtype=torch.float4_e2m1fn_x2)


def test_there_may_be_more_shards_than_a_process_can_open(device, tmp_path):
    torch.ones(1, device=device)
    allowed = max(int(each.name) for each in Path("/proc/self/fd").iterdir()) + 64
    count = allowed + 1
    for index in range(count):
        path = tmp_path / f"model-{index:05}-of-{count:05}.safetensors"
        safetensors.save_file({str(index): torch.tensor(index)}, path)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, limits[1]))
    try:
        loaded = ab.load(tmp_path, device)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert torch.stack(list(loaded.values())).tolist() == list(range(count))


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda":
        request.getfixturevalue("gpu")
    return request.param


def test_save_writes_the_very_file_that_safetensors_writes(saved, device):
    tensors = safetensors.load_file(saved, device)
    tensors["int8"] = tensors["int8"].cpu()
    ab.save(tensors, ours := saved.with_name("ours"), {"format": "pt"})
    assert ours.read_bytes() == saved.read_bytes()


@pytest.mark.parametrize("options", [{}, {"durable": False}], ids=str)
def test_save_waits_for_the_disk_unless_told_not_to(tmp_path, device, monkeypatch, options):
    path, was_named = tmp_path / "weights", []
    monkeypatch.setattr(os, "fsync", lambda _: was_named.append(path.exists()))
    ab.save({"x": (values := torch.rand(10 << 20, device=device))}, path, **options)
    assert was_named == ([] if options else [False, True])  # the file, and then its folder
    assert torch.equal(safetensors.load_file(path, device)["x"], values)


def test_a_full_disk_or_a_signal_leaves_the_old_file(tmp_path, device, monkeypatch):
    (path := tmp_path / "weights").write_bytes(b"old")
    tensors = {"x": torch.ones(10 << 20, device=device)}
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (33 << 20, limits[1]))
    try:
        with pytest.raises(OSError, match="File too large") as caught:
            ab.save(tensors, path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert caught.value.errno == errno.EFBIG
    monkeypatch.setattr(os, "fsync", lambda *_: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        ab.save(tensors, path)
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [b"old"]


X = torch.ones(4, 4)


@pytest.mark.parametrize(
    ("tensors", "metadata", "error", "cause"),
    [
        ({"a": X, "b": X[1]}, None, RuntimeError, "'a' and 'b' share memory"),
        ({"a": X.t()}, None, ValueError, "not contiguous"),
        ({"a": X.to_sparse()}, None, ValueError, "sparse"),
        ({"a": X.to("meta")}, None, ValueError, "no memory"),
        ({"a": X.cdouble()}, None, ValueError, "complex128"),
        ({"a": 1}, None, ValueError, "not a tensor"),
        ({"__metadata__": X}, None, ValueError, "for itself"),
        ({"a": X}, {"step": 1}, TypeError, "must be text"),
    ],
)
def test_what_the_format_cannot_hold_is_refused(tmp_path, tensors, metadata, error, cause):
    with pytest.raises(error, match=cause):
        ab.save(tensors, tmp_path / "weights", metadata)
    assert not list(tmp_path.iterdir())
