"""Where each tensor lies in a safetensors file. That format's own library does not say."""

import json
import os
from typing import Any, BinaryIO, NamedTuple

MAX_HEADER_BYTES = 100_000_000  # the format's own limit
_MAX_AXES = 64
_SIZES = {
    1: {
        "BOOL": "bool",
        "U8": "uint8",
        "I8": "int8",
        "F8_E4M3": "float8_e4m3fn",
        "F8_E4M3FNUZ": "float8_e4m3fnuz",
        "F8_E5M2": "float8_e5m2",
        "F8_E5M2FNUZ": "float8_e5m2fnuz",
        "F8_E8M0": "float8_e8m0fnu",
        "F4": "float4_e2m1fn_x2",
    },
    2: {"U16": "uint16", "I16": "int16", "F16": "float16", "BF16": "bfloat16"},
    4: {"U32": "uint32", "I32": "int32", "F32": "float32"},
    8: {"U64": "uint64", "I64": "int64", "F64": "float64", "C64": "complex64"},
}
_DTYPES = {code: (name, size) for size, names in _SIZES.items() for code, name in names.items()}
_OTHER_FILES = {
    b"version https://git-lfs": "it is a Git LFS pointer: run `git lfs pull`",
    b"PK\x03\x04\x00\x00\x08": "it is a zip archive, as torch.save() writes: use torch.load()",
}


class Entry(NamedTuple):
    offset: int  # in the file
    size: int
    name: str
    dtype: str  # as PyTorch names it
    shape: tuple[int, ...]


def read_entries(file: BinaryIO) -> list[Entry]:
    """In the file's order. Raises ValueError, naming the file and the fault."""
    try:
        return _entries(file)
    except ValueError as error:
        raise ValueError(f"{file.name} is no sound safetensors file: {error}") from None


def _entries(file: BinaryIO) -> list[Entry]:
    file_size = file.seek(0, os.SEEK_END)
    file.seek(0)
    start = file.read(32)
    for magic, problem in _OTHER_FILES.items():
        if start.startswith(magic):
            raise ValueError(problem)
    length = int.from_bytes(start[:8], "little")
    if length > MAX_HEADER_BYTES:
        raise ValueError(f"its header claims {length:,} bytes; the limit is {MAX_HEADER_BYTES:,}")
    position = 8 + length
    if position > file_size:
        raise ValueError(f"it ends within its header, after {file_size:,} bytes")
    file.seek(8)
    try:
        header = json.loads(file.read(length).decode(), object_pairs_hook=_without_repeats)
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise ValueError(f"its header is not JSON: {error}") from None
    if not isinstance(header, dict):
        raise ValueError("its header is not a JSON object")
    header.pop("__metadata__", None)
    entries = sorted(_entry(name, fields, position) for name, fields in header.items())
    for entry in entries:
        if entry.offset != position:
            raise ValueError(f"{entry.name!r} overlaps the tensor before it, or leaves a gap")
        position += entry.size
    if position != file_size:
        fault = "it is cut short" if position > file_size else "something follows its last tensor"
        raise ValueError(f"{fault}: it has {file_size:,} bytes, and should have {position:,}")
    return entries


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result: dict[str, Any] = {}
    for key, value in pairs:
        if key in result:
            raise ValueError(f"its header has {key!r} twice")
        result[key] = value
    return result


def _entry(name: str, fields: object, data_start: int) -> Entry:
    match fields:
        case {"dtype": str(code), "shape": [*shape], "data_offsets": [begin, end]} if len(
            shape
        ) <= _MAX_AXES and all(
            type(each) is int and 0 <= each < 1 << 63 for each in (*shape, begin, end)
        ):
            pass
        case _:
            raise ValueError(f"{name!r} lacks a valid dtype, shape or data_offsets")
    if code not in _DTYPES:
        raise ValueError(f"{name!r} has the unknown dtype {code!r}")
    dtype, size = _DTYPES[code]
    if code == "F4":  # the file counts values, and PyTorch pairs of them
        if not shape or shape[-1] % 2:
            raise ValueError(f"{name!r} has 4-bit values that do not come in pairs")
        shape[-1] //= 2
    for extent in shape:
        size *= extent
    if size != end - begin:
        raise ValueError(f"{name!r} has {end - begin:,} bytes, where its shape needs {size:,}")
    return Entry(data_start + begin, size, name, dtype, tuple(shape))
