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
    from allocbench.safetensors import read_entries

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
    assert ours.keys() == theirs.keys()
    for name, tensor in theirs.items():
        mine = ours[name]
        assert (mine.dtype, mine.shape, mine.device) == (tensor.dtype, tensor.shape, tensor.device)
        assert torch.equal(as_bytes(mine), as_bytes(tensor))
        assert mine.untyped_storage().nbytes() == mine.nbytes


def test_a_damaged_or_missing_file_is_named(saved):
    saved.write_bytes(saved.read_bytes()[:-1])
    with pytest.raises(ValueError, match=r"my weights.*cut short"):
        ab.load(saved)
    with pytest.raises(FileNotFoundError):
        ab.load(saved.with_name("absent"))
