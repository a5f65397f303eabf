import json
import random

import pytest

from allocbench.safetensors import Entry, read_entries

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
        Entry(start, 24, "a", "float32", (2, 3)),
        Entry(start + 24, 0, "none", "uint8", (0,)),
        Entry(start + 24, 2, "b", "bfloat16", ()),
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
        (content(b'{"a": 1, "a": 2}'), "'a' twice"),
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
