"""What a PyTorch program's own line called to make a copy, as the Python stack shows it."""

import re
from collections.abc import Iterable
from enum import Enum, auto
from typing import NamedTuple

from allocbench.profile.log import Site
from allocbench.profile.places import own_python_frame


class Mover(Enum):
    TENSOR = auto()  # one of PyTorch's compiled functions, with no Python in between
    MODULE = auto()
    GRAPH = auto()  # of PyTorch Geometric
    SAVE_FILE = auto()
    TRAINERS_BATCH = auto()
    TRAINERS_MODULE = auto()
    LOADING = auto()
    OTHER = auto()


# By "file:function": what the line called, and failing that, what was called on the way from there.
_CALLED = {
    Mover.MODULE: r"/(torch/nn/modules/module|transformers/modeling_utils)\.py:(to|cuda|cpu)$",
    Mover.GRAPH: r"/torch_geometric/data/data\.py:(to|cuda)$",
    Mover.SAVE_FILE: r"/safetensors/torch\.py:save_file$",
}
_REACHED = {
    Mover.LOADING: r"/safetensors/torch\.py:load|:from_pretrained$|/core_model_loading\.py:",
    Mover.TRAINERS_MODULE: r"/torch/nn/modules/module\.py:_apply$",
    Mover.TRAINERS_BATCH: r":(move_data_to_device|_prepare_input|send_to_device)$",
}
_SEEN_THROUGH = "/torch/utils/_device.py"  # under `with torch.device(...)`, in every call


class Origin(NamedTuple):
    """One call in the program's own code."""

    file: str
    line: int
    end: tuple[int, int] | None  # its last line and column, from Python 3.11
    mover: Mover


def origins_of(sites: Iterable[Site]) -> dict[Site, Origin]:
    """A call that moved things of two kinds has no one rewrite: it is OTHER's."""
    origins = {site: _origin(site) for site in sites if site.in_pytorch}
    uses: dict[object, set[Mover]] = {}
    for site, origin in origins.items():
        if site.action.startswith(("upload", "download")) and origin.mover not in _REACHED:
            uses.setdefault(origin[:3], set()).add(origin.mover)
    return {
        site: origin._replace(mover=Mover.OTHER)
        if origin.mover in (Mover.TENSOR, Mover.MODULE) and len(uses.get(origin[:3], ())) > 1
        else origin
        for site, origin in origins.items()
    }


def _origin(site: Site) -> Origin:
    own = own_python_frame(site)
    depth = len(site.python) if own is None else own
    inner = [f"{file}:{name}" for file, _, name in site.python[:depth] if _SEEN_THROUGH not in file]
    called = inner[-1:] if own is not None else []
    movers = [mover for mover, pattern in _CALLED.items() if _is_among(pattern, called)]
    movers += [mover for mover, pattern in _REACHED.items() if _is_among(pattern, inner)]
    file, line, _ = site.python[own or 0]
    end = site.ends[own] if own is not None and own < len(site.ends) else None
    return Origin(file, line, end, next(iter(movers), Mover.OTHER if inner else Mover.TENSOR))


def _is_among(pattern: str, frames: list[str]) -> bool:
    return any(re.search(pattern, frame) for frame in frames)
