"""What each kind of finding is called, and its cure in words, for where no line is rewritten."""

from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import NamedTuple

from allocbench.profile.edits import Change, Edit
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


@dataclass(frozen=True)
class Cure:
    name: str
    words: str = ""  # what to do, or what to know about the changes
    example: str = ""  # not the program's own code
    measured: bool = True  # or else a row of something like it stands in
    staged: bool = False  # its first use pins a ring
    doubt: str = ""  # why it may save nothing
    unseen: Unseen = Unseen.NONE
    changes: tuple[Change, ...] = ()
    edits: tuple[Edit, ...] = ()  # the changes, once every finding's are known

    def made_by(self, *changes: Change, words: str = "") -> "Cure":
        return replace(self, changes=changes, words=words)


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
GATHER = Cure("allocbench.torch.gather", staged=True, measured=False, unseen=Unseen.BEFORE)
STACK = replace(GATHER, name="allocbench.torch.stack")
LOAD = Cure(
    "allocbench.torch.load",
    "read the weights with load(path, device), which takes a safetensors file or a folder of them",
    staged=True,
)
# For a loader that read the file into pinned memory, and so outside the calls that were timed.
READ_AND_LOAD = replace(LOAD, unseen=Unseen.FILE)
SAVE = Cure("allocbench.torch.save", staged=True, measured=False, unseen=Unseen.FILE)
PIN_MEMORY = Cure(
    "PyTorch's pin_memory=True",
    "give pin_memory=True to the DataLoader that makes these batches",
    measured=False,
    doubt="the loader then pins each batch: it may set the pace, and a short run may lose time",
)
ONE_UPLOAD = Cure(
    "one upload",
    "join the tensors on the host with torch.stack or torch.cat, and upload that; if they must "
    "stay apart, give the whole list or dict to allocbench.torch.to_device",
    measured=False,
)
ONE_DOWNLOAD = Cure(
    "one download",
    "join the tensors on the GPU with torch.stack or torch.cat, and download that",
    measured=False,
)
KEEP_CACHE = Cure(
    "PyTorch's cache",
    "drop any torch.cuda.empty_cache(); if memory is short, start with allocbench.torch.use_pool()",
    measured=False,
)
_ANOTHER_WAIT = "the GPU may have had work meanwhile, or the next wait may take this one's place"
NON_BLOCKING = Cure(
    "PyTorch's non_blocking=True",
    "add non_blocking=True, but only if nothing writes to the host's tensor until the copy is done",
    doubt=_ANOTHER_WAIT,
)
NO_ITEM = Cure(
    "fewer reads",
    "drop the .item(), float() or test of a tensor from the loop: keep the value on the GPU, and "
    "read it once at the end or every so many steps",
    doubt=_ANOTHER_WAIT,
)

_COPY = Cure("allocbench::copy", example="ab::copy(on_gpu, host, stream);", staged=True)
_BATCH = Cure(
    "allocbench::CopyBatch",
    example="batch.add(to, from); /* for each */ batch.run(stream, pool);",
    staged=True,
)
_UPLOAD = Cure("allocbench.dlpack.upload", "upload the array with upload(array)", staged=True)
_KEEP_BUFFER = Cure("one pinned buffer", "pin one buffer, and use it again", measured=False)
_JOIN = Cure("one copy", "join the arrays, and copy that", measured=False)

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
        replace(
            TO_DEVICE,
            words="if these are a DataLoader's batches, give it pin_memory=True instead; "
            f"otherwise {TO_DEVICE.words}",
        ),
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
            example="p = pool.allocate(stream, bytes); pool.deallocate(stream, p);",
        ),
        Cure("a pool", "keep freed memory in the library's pool; for CuPy, see allocbench.cupy"),
        KEEP_CACHE,
    ),
    "pinning": Advice(
        "pinned allocation",
        "in a loop",
        Cure(
            "allocbench::PinnedPool",
            example="auto host = ab::empty<float>(shape, stream, pinned_pool);",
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
    "small_uploads": Advice("small upload", "in runs", _BATCH, _JOIN, ONE_UPLOAD),
    "small_downloads": Advice(
        "small download", "in runs", replace(_BATCH, measured=False), _JOIN, ONE_DOWNLOAD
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
        NON_BLOCKING,
        NON_BLOCKING,
        NON_BLOCKING,
        together=True,
    ),
    "value_reads": Advice(
        "read", "of one value after the GPU's work", NO_ITEM, NO_ITEM, NO_ITEM, together=True
    ),
}

_MODULE_UP = replace(TO_DEVICE, words="put to_device(model, device) in place of model.to(device)")
_UPLOADS_BY_MOVER = {
    Mover.MODULE: _MODULE_UP,
    Mover.TRAINERS_MODULE: replace(TO_DEVICE, words="move the model first, with to_device(model)"),
    Mover.TRAINERS_BATCH: PIN_MEMORY,
    Mover.LOAD_FILE: LOAD,
    Mover.LOADING: LOAD,
}


def in_words(advice: str, dialect: Dialect, mover: Mover) -> Cure:
    """`advice` is a key of ADVICE."""
    own = ADVICE[advice]
    if dialect is not Dialect.PYTORCH:
        return own.cpp if dialect is Dialect.CPP else own.python
    cure = _UPLOADS_BY_MOVER.get(mover, own.pytorch)
    if advice == "blocking_uploads" and cure is LOAD:
        return READ_AND_LOAD
    return cure if advice in ("upload", "file_upload", "small_uploads") else own.pytorch
