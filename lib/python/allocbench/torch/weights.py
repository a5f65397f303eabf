"""Safetensors files, read to a GPU and written from one as staged transfers."""

import itertools
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import BinaryIO

import torch
from torch import Tensor

from allocbench._support.files import replacing
from allocbench._support.native import native
from allocbench.torch.plain import (
    DeviceName,
    cuda_device,
    current_stream,
    inspect,
    is_convertible_float,
    is_host,
)
from allocbench.torch.safetensors import StoredTensor, lay_out
from allocbench.torch.shards import find_shards

# Tensors that change their type are read this much at a time, as they then need memory for both.
_GROUP_BYTES = 256 << 20
_WIDE_FLOATS = {"float16", "bfloat16", "float32", "float64"}
_PACKED = ("float8", "float4", "int8", "uint8", "int32", "uint32")
# The last part of the name of what decodes a quantized weight, as the common libraries spell it.
_DECODER = re.compile("scale|zero|offset|absmax|amax|quant_map|SCB")


def load(
    path: str | os.PathLike[str], device: DeviceName = "cuda", *, dtype: torch.dtype | None = None
) -> dict[str, Tensor]:
    """What `safetensors.torch.load_file(path, device)` gives. Each tensor has its own memory.

    `path` may also be an index of shards, or a folder. `dtype` converts the floating-point tensors,
    but for quantized ones and their scales. Raises ValueError for a damaged file, and OSError for
    one that cannot be read.
    """
    target = torch.device("cpu") if is_host(device) else cuda_device(device)
    if dtype is not None and not (isinstance(dtype, torch.dtype) and is_convertible_float(dtype)):
        raise TypeError(f"dtype must be a floating-point type of 8 bits or more, not {dtype!r}")
    shards = find_shards(Path(path))
    for shard in shards:
        if lacking := {each.dtype for each in shard.entries if not hasattr(torch, each.dtype)}:
            raise ValueError(f"{shard.path}: PyTorch {torch.__version__} has no {min(lacking)}")
    entries = [entry for shard in shards for entry in shard.entries]
    converted = set() if dtype is None else _unquantized_floats(entries)
    tensors: dict[str, Tensor] = {}
    for shard in shards:
        with shard.opened() as file:
            for group in [shard.entries] if dtype is None else _groups(shard.entries):
                read = _read(file, group, target)
                tensors |= {n: x.to(dtype) if n in converted else x for n, x in read.items()}
                del read  # before the next group takes its memory
    return tensors


def _unquantized_floats(entries: Sequence[StoredTensor]) -> set[str]:
    """A quantized weight needs its exact scales, which are in its layer or under its name."""
    packed = {entry.name for entry in entries if entry.dtype.startswith(_PACKED)}
    owners = packed | {name.rpartition(".")[0] for name in packed}

    def is_scale(name: str) -> bool:
        owner, _, last = name.rpartition(".")
        return owner in owners and _DECODER.search(last) is not None

    return {each.name for each in entries if each.dtype in _WIDE_FLOATS and not is_scale(each.name)}


def _groups(entries: Sequence[StoredTensor]) -> Iterator[list[StoredTensor]]:
    for _, group in itertools.groupby(entries, lambda entry: entry.offset // _GROUP_BYTES):
        yield list(group)


def _read(
    file: BinaryIO, entries: Sequence[StoredTensor], device: torch.device
) -> dict[str, Tensor]:
    tensors = {
        entry.name: torch.empty(entry.shape, dtype=getattr(torch, entry.dtype), device=device)
        for entry in entries
    }
    if entries:
        ranges = [(tensors[each.name].data_ptr(), each.size, each.offset) for each in entries]
        index = tensors[entries[0].name].get_device()
        native.read_ranges(ranges, file.fileno(), ascii(file.name), index, _stream_of(index))
    return tensors


def _stream_of(index: int) -> int:
    """The host has the index -1, and no stream."""
    return current_stream(index) if index >= 0 else 0


def save(
    tensors: Mapping[str, Tensor],
    path: str | os.PathLike[str],
    metadata: Mapping[str, str] | None = None,
    *,
    durable: bool = True,
) -> None:
    """Write what `safetensors.torch.save_file` writes. If it fails, the old file is as it was.

    The file is on the disk before it takes its name. Without `durable` it is only in the page
    cache, and a crash of the machine may lose both it and the old one. Raises ValueError for what
    the format cannot hold, RuntimeError for tensors that share memory, and OSError.
    """
    if not isinstance(tensors, Mapping):
        raise ValueError(f"save takes a mapping of names to tensors, not {type(tensors).__name__}")
    stored = {name: _storable(name, tensor) for name, tensor in tensors.items()}
    _refuse_sharing(stored)
    forms = {n: (str(x.dtype).removeprefix("torch."), tuple(x.shape)) for n, x in stored.items()}
    header, entries = lay_out(forms, metadata)
    by_device: dict[int, list[tuple[int, int, int]]] = {}
    for entry in entries:
        tensor = stored[entry.name]
        ranges = by_device.setdefault(tensor.get_device(), [])
        ranges.append((tensor.data_ptr(), entry.size, entry.offset))
    with replacing(Path(path), durable=durable) as file:
        file.write(header)
        file.flush()
        name = ascii(os.fspath(path))
        for index, ranges in by_device.items():
            native.write_ranges(ranges, file.fileno(), name, index, _stream_of(index), durable)


def _storable(name: str, tensor: object) -> Tensor:
    if not isinstance(tensor, Tensor):
        raise ValueError(f"{name!r} is a {type(tensor).__name__}, not a tensor")
    if tensor.layout is not torch.strided or tensor.is_nested:
        raise ValueError(f"{name!r} is sparse or nested, which the format cannot hold")
    if not tensor.is_contiguous():
        raise ValueError(f"{name!r} is not contiguous: save its `.contiguous()`")
    inspect(tensor)  # before anything reads a storage that has shrunk
    values = tensor.resolve_conj().resolve_neg()
    if not (values.is_cuda or values.is_cpu) or (values.numel() and not values.data_ptr()):
        raise ValueError(f"{name!r} has no memory of its own on the host or a GPU")
    return values


def _refuse_sharing(tensors: Mapping[str, Tensor]) -> None:
    """As safetensors does, since they would be apart when they are loaded."""
    spans = sorted((x.data_ptr(), x.nbytes, name) for name, x in tensors.items() if x.nbytes)
    for (start, size, name), (after, _, other) in itertools.pairwise(spans):
        if start + size > after:
            raise RuntimeError(f"{name!r} and {other!r} share memory: leave one out, or clone it")
