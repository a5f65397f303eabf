"""Safetensors files, read to a GPU and written from one as staged transfers."""

import contextlib
import ctypes
import itertools
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import BinaryIO

import torch
from torch import Tensor

from allocbench._support.files import replacing
from allocbench._support.native import native
from allocbench.torch.plain import DeviceName, cuda_device, current_stream, inspect
from allocbench.torch.safetensors import Entry, lay_out
from allocbench.torch.shards import open_shards

# Tensors that change their type are read this much at a time, as they then need memory for both.
_GROUP_BYTES = 256 << 20


def load(
    path: str | os.PathLike[str], device: DeviceName = "cuda", *, dtype: torch.dtype | None = None
) -> dict[str, Tensor]:
    """What `safetensors.torch.load_file(path, device)` gives. Each tensor has its own memory.

    `path` may also be an index of shards, or a folder. `dtype` converts the floating-point tensors.
    Raises ValueError for a damaged file, and OSError for one that cannot be read.
    """
    target = cuda_device(device)
    if dtype is not None and not (isinstance(dtype, torch.dtype) and dtype.is_floating_point):
        raise TypeError(f"dtype must be a floating-point type, not {dtype!r}")
    tensors: dict[str, Tensor] = {}
    with contextlib.ExitStack() as files:
        shards = open_shards(Path(path), files)
        for file, entries in shards:
            if lacking := {each.dtype for each in entries if not hasattr(torch, each.dtype)}:
                raise ValueError(f"{file.name}: PyTorch {torch.__version__} has no {min(lacking)}")
        for file, entries in shards:
            for group in [entries] if dtype is None else _groups(entries):
                tensors |= _read(file, group, target, dtype)
    return tensors


def _groups(entries: Sequence[Entry]) -> Iterator[list[Entry]]:
    for _, group in itertools.groupby(entries, lambda entry: entry.offset // _GROUP_BYTES):
        yield list(group)


def _read(
    file: BinaryIO, entries: Sequence[Entry], device: torch.device, dtype: torch.dtype | None
) -> dict[str, Tensor]:
    tensors = {
        entry.name: torch.empty(entry.shape, dtype=getattr(torch, entry.dtype), device=device)
        for entry in entries
    }
    if entries:
        ranges = [(tensors[each.name].data_ptr(), each.size, each.offset) for each in entries]
        index = tensors[entries[0].name].get_device()
        native.upload_file(ranges, file.fileno(), ascii(file.name), index, current_stream(index))
    if dtype is None:
        return tensors
    return {name: x.to(dtype) if x.is_floating_point() else x for name, x in tensors.items()}


def save(
    tensors: Mapping[str, Tensor],
    path: str | os.PathLike[str],
    metadata: Mapping[str, str] | None = None,
) -> None:
    """Write what `safetensors.torch.save_file` writes. If it fails, the old file is as it was."""
    if not isinstance(tensors, Mapping):
        raise ValueError(f"save takes a mapping of names to tensors, not {type(tensors).__name__}")
    stored = {name: _storable(name, tensor) for name, tensor in tensors.items()}
    _refuse_sharing(stored)
    forms = {n: (str(x.dtype).removeprefix("torch."), tuple(x.shape)) for n, x in stored.items()}
    header, entries = lay_out(forms, metadata)
    on_gpus: dict[int, list[tuple[int, int, int]]] = {}
    with replacing(Path(path)) as file:
        file.write(header)
        for offset, size, name, *_ in entries:
            tensor = stored[name]
            if tensor.is_cuda:
                on_gpus.setdefault(tensor.get_device(), []).append(
                    (tensor.data_ptr(), size, offset)
                )
            elif size:
                file.seek(offset)
                file.write((ctypes.c_char * size).from_address(tensor.data_ptr()))
        file.flush()
        for index, ranges in on_gpus.items():
            name = ascii(os.fspath(path))
            native.download_file(ranges, file.fileno(), name, index, current_stream(index))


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
