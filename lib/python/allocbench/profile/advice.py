"""What each kind of finding is called, and its cure in words, for where no line is rewritten."""

from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import NamedTuple

from allocbench.profile.log import Site
from allocbench.profile.origins import Mover


class Dialect(Enum):
    CPP = auto()
    PYTHON = auto()
    PYTORCH = auto()

    @classmethod
    def of(cls, site: Site) -> "Dialect":
        return cls.PYTORCH if site.in_pytorch else cls.PYTHON if site.python else cls.CPP


class Unseen(Enum):
    """The host's work that a cure takes over too. The profiler sees only CUDA's calls."""

    NONE = ""
    BEFORE = "the cure also takes over the host's work before each copy, which was not timed"
    FILE = "the cure also takes over the work on the file, which was not timed"


class Edit(NamedTuple):
    """Code to paste over lines of the program."""

    file: str
    first_line: int
    last_line: int
    code: str  # without its indentation
    needs: str  # an import that the file lacks


@dataclass(frozen=True)
class Cure:
    name: str
    words: str = ""  # what to do, and what would make that unsafe
    example: str = ""  # not the program's own code
    measured: bool = True  # or else a row of something like it stands in
    staged: bool = False  # its first use pins a ring
    doubt: str = ""  # why it may save nothing
    unseen: Unseen = Unseen.NONE
    edits: tuple[Edit, ...] = ()


class Advice(NamedTuple):
    noun: str  # takes an s
    rest: str
    cpp: Cure
    python: Cure
    pytorch: Cure
    together: bool = False  # nothing is gained until every place is cured


TO_DEVICE = Cure(
    "allocbench.torch.to_device",
    "upload with to_device(x, device), and give it dtype= if the old call converted x",
    staged=True,
)
TO_HOST = Cure(
    "allocbench.torch.to_host",
    "download with to_host(x), and give it dtype= if the old call converted x",
    staged=True,
)
OFFLOAD = Cure(
    "PyTorch's non_blocking=True",
    "for tensors that go to the host and come back, use to('cpu', non_blocking=True) and "
    "to('cuda', non_blocking=True): PyTorch then keeps them in pinned memory. That drops the "
    "waits, so call torch.cuda.synchronize() before the host or another stream touches them",
    doubt="the first trip pins the memory, and a short run may lose time",
    unseen=Unseen.BEFORE,
)
_LOAD = Cure(
    "allocbench.torch.load",
    "read the weights with load(path, device), which takes a safetensors file or a folder of them",
    staged=True,
)
_SAVE = Cure(
    "allocbench.torch.save",
    "write the weights with save(tensors, path, metadata)",
    measured=False,
    staged=True,
    doubt="save also waits for the disk, which the old call did not",
    unseen=Unseen.FILE,
)
_PIN_MEMORY = Cure(
    "PyTorch's pin_memory=True",
    "if a DataLoader makes these batches, give it pin_memory=True. An upload with "
    "non_blocking=True then no longer waits, so nothing may write to its batch until it is done",
    measured=False,
    doubt="the loader then pins each batch: it may set the pace, and a short run may lose time",
)
_ONE_UPLOAD = Cure(
    "one upload",
    "join the tensors on the host with torch.stack or torch.cat, and upload that; if they must "
    "stay apart, give the whole list or dict to allocbench.torch.to_device. They are then read "
    "later, so first clone any whose memory is used again meanwhile, as a generator's may be",
    measured=False,
)
_ONE_DOWNLOAD = Cure(
    "one download",
    "join the tensors on the GPU with torch.stack or torch.cat, and download that. They are then "
    "read later, so first clone any whose memory is used again meanwhile",
    measured=False,
)
_RELIED_ON = "check that nothing relies on it, such as refilling a pinned buffer, or another stream"
_FREE_WAITS = f"a free waits for the whole GPU, and this drops that wait: {_RELIED_ON}"
_KEEP_CACHE = Cure(
    "PyTorch's cache",
    "drop any torch.cuda.empty_cache(); if memory is short, start with "
    f"allocbench.torch.use_pool(). But {_FREE_WAITS}",
    measured=False,
)
_ANOTHER_WAIT = "the GPU may have had work meanwhile, or the next wait may take this one's place"
_NON_BLOCKING = Cure(
    "PyTorch's non_blocking=True",
    "add non_blocking=True. That drops a wait, so until the copy is done nothing may write to the "
    "host's tensor, and any other stream that uses the result needs wait_stream and record_stream",
    doubt=_ANOTHER_WAIT,
)
_NO_ITEM = Cure(
    "fewer reads",
    "drop the .item(), float() or test of a tensor from the loop: keep the value on the GPU, and "
    f"read it once at the end or every so many steps. That drops a wait: {_RELIED_ON}",
    doubt=_ANOTHER_WAIT,
)

_COPY = Cure("allocbench::copy", example="ab::copy(on_gpu, host, stream);", staged=True)
_BATCH = Cure(
    "allocbench::CopyBatch",
    "the copies then happen at run(), so no source may change, nor any result be read, before it",
    "batch.add(to, from); /* for each */ batch.run(stream, pool);",
    staged=True,
)
_UPLOAD = Cure("allocbench.dlpack.upload", "upload the array with upload(array)", staged=True)
_KEEP_BUFFER = Cure(
    "one pinned buffer",
    "pin one buffer and use it again, but wait for its last copy before you refill it",
    measured=False,
)
_JOIN = Cure(
    "one copy", "join the arrays before any of them changes, and copy that", measured=False
)

ADVICE = {
    "upload": Advice("upload", "from pageable memory", _COPY, _UPLOAD, TO_DEVICE),
    "file_upload": Advice(
        "upload",
        "from a mapped file, or shared or untouched memory",
        Cure(
            "allocbench::upload_file",
            "that is for a file; for other memory, use allocbench::copy",
            "ab::upload_file(bytes, ab::File{path}, offset, stream);",
            staged=True,
        ),
        _UPLOAD,
        TO_DEVICE,
    ),
    "download": Advice(
        "download",
        "to pageable memory",
        Cure(
            "allocbench::download or copy",
            example="auto host = ab::download(on_gpu, stream);",
            staged=True,
        ),
        Cure("allocbench.dlpack.download", "download the array with download(x)", staged=True),
        TO_HOST,
    ),
    "allocation": Advice(
        "cudaMalloc call",
        "in a loop with cudaFree",
        Cure(
            "allocbench::Pool",
            _FREE_WAITS,
            "p = pool.allocate(stream, bytes); pool.deallocate(stream, p);",
        ),
        Cure("a pool", f"keep freed memory in a pool, such as allocbench.cupy. But {_FREE_WAITS}"),
        _KEEP_CACHE,
    ),
    "pinning": Advice(
        "pinned allocation",
        "in a loop",
        Cure(
            "allocbench::PinnedPool",
            _FREE_WAITS,
            "auto host = ab::empty<float>(shape, stream, pinned_pool);",
        ),
        _KEEP_BUFFER,
        replace(TO_DEVICE, words=f"do not pin the tensor, and {TO_DEVICE.words}", staged=False),
    ),
    "registration": Advice(
        "cudaHostRegister call",
        "in a loop",
        replace(_COPY, words="and do not register the memory"),
        _KEEP_BUFFER,
        replace(TO_DEVICE, words=f"do not register the tensor, and {TO_DEVICE.words}"),
    ),
    "small_uploads": Advice("small upload", "in runs", _BATCH, _JOIN, _ONE_UPLOAD),
    "small_downloads": Advice(
        "small download", "in runs", replace(_BATCH, measured=False), _JOIN, _ONE_DOWNLOAD
    ),
    "element_reads": Advice(
        "read",
        "of one element each",
        Cure("one download", "then index host", "auto host = ab::download(on_gpu, stream);"),
        Cure("one download", "download the array once, and index the host's copy"),
        Cure("one download", "call tolist() on the whole tensor once, and index that list"),
    ),
    # Only PyTorch's are told apart from the waits that a program means to make.
    "blocking_uploads": Advice(
        "pinned upload",
        "that the host waited for",
        _NON_BLOCKING,
        _NON_BLOCKING,
        _NON_BLOCKING,
        together=True,
    ),
    "value_reads": Advice(
        "read", "of one value after the GPU's work", _NO_ITEM, _NO_ITEM, _NO_ITEM, together=True
    ),
}

_UPLOADS_BY_MOVER = {
    Mover.MODULE: replace(
        TO_DEVICE, words="put to_device(model, device) in place of model.to(device)"
    ),
    Mover.GRAPH: replace(TO_DEVICE, words="move the graph to a GPU with graph.apply(to_device)"),
    Mover.TRAINERS_MODULE: replace(TO_DEVICE, words="move the model first, with to_device(model)"),
    Mover.TRAINERS_BATCH: _PIN_MEMORY,
    Mover.LOADING: _LOAD,
}


def in_words(advice: str, dialect: Dialect, mover: Mover) -> list[Cure]:
    """The best comes first. `advice` is a key of ADVICE."""
    own = ADVICE[advice]
    if dialect is not Dialect.PYTORCH:
        return [own.cpp if dialect is Dialect.CPP else own.python]
    if advice == "blocking_uploads" and mover is Mover.LOADING:
        # The loader read the file into pinned memory, and so outside the calls that were timed.
        return [replace(_LOAD, unseen=Unseen.FILE)]
    if advice == "download" and mover is Mover.SAVE_FILE:
        return [_SAVE]
    if advice in ("upload", "file_upload", "small_uploads") and mover in _UPLOADS_BY_MOVER:
        return [_UPLOADS_BY_MOVER[mover]]
    return [own.pytorch, _PIN_MEMORY] if advice == "file_upload" else [own.pytorch]
