"""A safetensors file, read to the GPU as one staged transfer."""

import os
from pathlib import Path

import torch

from allocbench.native import native
from allocbench.safetensors import read_entries
from allocbench.torch.copies import DeviceName, cuda_device, stream_of


def load(path: str | os.PathLike[str], device: DeviceName = "cuda") -> dict[str, torch.Tensor]:
    """What `safetensors.torch.load_file(path, device)` gives. Each tensor has its own memory.

    Raises ValueError for a damaged file, and OSError for one that cannot be read.
    """
    target = cuda_device(device)
    with Path(path).open("rb") as file:
        entries = read_entries(file)
        tensors = {}
        for entry in entries:
            if (dtype := getattr(torch, entry.dtype, None)) is None:
                raise ValueError(f"{path}: PyTorch {torch.__version__} has no {entry.dtype}")
            tensors[entry.name] = torch.empty(entry.shape, dtype=dtype, device=target)
        if entries:
            ranges = [(tensors[each.name].data_ptr(), each.size, each.offset) for each in entries]
            stream = stream_of(tensors[entries[0].name])
            native.upload_file(ranges, file.fileno(), ascii(file.name), *stream)
    return dict(sorted(tensors.items()))
