import json
import random

import pytest

from allocbench.torch.safetensors import StoredTensor, lay_out, read_entries

A = {"dtype": "F32", "shape": [2, 3], "data_offsets": [0, 24]}
B = {"dtype": "BF16", "shape": [], "data_offsets": [24, 26]}


def content(header, size=26):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + bytes(size)


@pytest.fixture
def read(tmp_path):
    def run(data):
        (path := tmp_path / "model.safetensors").write_bytes(data)
        with path.open("rb") as file:
            return read_entries(file)

    return run


def test_entries_come_in_the_files_order(read):
    none = {"dtype": "U8", "shape": [0], "data_offsets": [24, 24]}
    data = content({"__metadata__": {"format": "pt"}, "b": B, "none": none, "a": A})
    start = len(data) - 26
    assert read(data) == [
        StoredTensor(start, 24, "a", "float32", (2, 3)),
        StoredTensor(start + 24, 0, "none", "uint8", (0,)),
        StoredTensor(start + 24, 2, "b", "bfloat16", ()),
    ]
    assert read(content(b"{}      ", 0)) == []


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "ends within its header"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"PK\x03\x04\x00\x00\x08\x08", "torch.load"),
        (b"<!DOCTYPE html>", "the limit is 100,000,000"),
        (content({"a": A})[:20], "ends within its header"),
        (content(b"{'a'"), "not JSON"),
        (content(b"\xff{}"), "not JSON"),
        (content(b"[" * 100_000), "not JSON"),
        (content([]), "not a JSON object"),
        (b'{\n  "metadata": {}}', "must end in .json"),
        (content({"a": A, "b": B}, 25), "cut short"),
        (content({"a": A, "b": B}, 27), "something follows"),
        (content({"a": A, "b": B | {"data_offsets": [22, 24]}}), "'b' overlaps"),
        (content({"a": A | {"shape": [2, 4]}}), "its shape needs 32"),
        (content({"a": A | {"shape": [-2, -3]}}), "lacks a valid"),
        (content({"a": A | {"shape": [True, 6]}}), "lacks a valid"),
        (content({"a\x1b": A | {"dtype": "F31"}}), r"'a\\x1b' has the unknown dtype"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damage_is_named(read, data, cause):
    with pytest.raises(ValueError, match=rf"model\.safetensors.*{cause}"):
        read(data)


def test_the_last_of_a_repeated_key_wins(read):
    a, b = (json.dumps(each) for each in (A, A | {"dtype": "I32"}))
    header = f'{{"__metadata__": {{"k": "1", "k": "2"}}, "a": {a}, "a": {b}}}'.encode()
    assert [entry.dtype for entry in read(content(header, 24))] == ["int32"]


def test_a_type_that_pytorch_lacks_is_named_and_the_file_is_not_blamed(read):
    with pytest.raises(ValueError, match=r"safetensors: 'a' has the 6-bit type F6_E3M2, which Py"):
        read(content({"a": {"dtype": "F6_E3M2", "shape": [4], "data_offsets": [0, 3]}}, 3))


def test_what_is_laid_out_is_read_back(read):
    forms = {"é\n": ("bool", (3,)), "b": ("float4_e2m1fn_x2", (2, 3)), "a": ("float64", ())}
    header, entries = lay_out(forms, {"format": "pt"})
    assert read(header + bytes(17)) == entries
    assert [(entry.name, entry.offset % 8) for entry in entries] == [("a", 0), ("b", 0), ("é\n", 6)]


def test_a_changed_byte_is_refused_or_leaves_every_entry_inside_the_file(read):
    generator = random.Random(1)
    whole = content({"a": A, "b": B})
    refusals = 0
    for _ in range(500):
        data = bytearray(whole)
        data[generator.randrange(len(data))] = generator.choice(b'0123456789-.,"[]{}\0\xff')
        try:
            assert all(entry.offset + entry.size <= len(data) for entry in read(data))
        except ValueError:
            refusals += 1
    assert refusals > 300
