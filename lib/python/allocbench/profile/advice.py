"""What each kind of finding is called, and its cure in C++ and in PyTorch."""

from typing import NamedTuple


class Cure(NamedTuple):
    name: str
    code: str
    measured: bool = True  # or else a row of something like it stands in


class Advice(NamedTuple):
    noun: str  # takes an s
    rest: str
    cpp: Cure
    pytorch: Cure
    staged: bool = False  # the cure's first use pins a ring


_TO_DEVICE = Cure("allocbench.torch.to_device", "x = ab.to_device(x)")
_BATCH = Cure(
    "allocbench::CopyBatch", "batch.add(to, from); /* for each */ batch.run(stream, pool);"
)

ADVICE = {
    "upload": Advice(
        "upload",
        "from pageable memory",
        Cure("allocbench::copy", "ab::copy(on_gpu, host, stream);"),
        _TO_DEVICE,
        staged=True,
    ),
    "file_upload": Advice(
        "upload",
        "from a mapped file or untouched memory",
        Cure("allocbench::upload_file", "ab::upload_file(bytes, ab::File{path}, offset, stream);"),
        Cure("allocbench.torch.load", 'weights = ab.load("model.safetensors", device="cuda")'),
        staged=True,
    ),
    "download": Advice(
        "download",
        "to pageable memory",
        Cure("allocbench::download or copy", "auto host = ab::download(on_gpu, stream);"),
        Cure("allocbench.torch.to_host", "y = ab.to_host(y)"),
        staged=True,
    ),
    "allocation": Advice(
        "cudaMalloc call",
        "in a loop with cudaFree",
        Cure("allocbench::Pool", "p = pool.allocate(stream, bytes); pool.deallocate(stream, p);"),
        Cure(
            "PyTorch's cache",
            "# drop torch.cuda.empty_cache(); if memory is short, start with ab.use_pool()",
            measured=False,
        ),
    ),
    "pinning": Advice(
        "pinned allocation",
        "in a loop",
        Cure("allocbench::PinnedPool", "auto host = ab::empty<float>(shape, stream, pinned_pool);"),
        _TO_DEVICE._replace(code="x = ab.to_device(x)  # with no pin_memory()"),
    ),
    "registration": Advice(
        "cudaHostRegister call",
        "in a loop",
        Cure("allocbench::copy", "ab::copy(on_gpu, host, stream);  // and do not register it"),
        _TO_DEVICE._replace(code="x = ab.to_device(x)  # and do not register it"),
        staged=True,
    ),
    "small_uploads": Advice(
        "small upload",
        "in runs",
        _BATCH,
        Cure("one upload", "rows = torch.stack(tensors).cuda()", measured=False),
        staged=True,
    ),
    "small_downloads": Advice(
        "small download",
        "in runs",
        _BATCH._replace(measured=False),
        Cure("one download", "rows = torch.stack(tensors).cpu()", measured=False),
        staged=True,
    ),
    "element_reads": Advice(
        "read",
        "of one element each",
        Cure("one download", "auto host = ab::download(on_gpu, stream);  // then index host"),
        Cure("one download", "values = x.tolist()  # then index values"),
    ),
}
