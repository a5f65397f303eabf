"""`out=`: a `copy_` for each of many pairs of tensors, as one transfer."""

import itertools

import torch
from torch._C import _increment_version

from allocbench.torch.batches import Pair
from allocbench.torch.movers import downloader, uploader
from allocbench.torch.plain import inspect, is_frozen, nothing_watches


def fill(pairs: list[Pair], device: torch.device, non_blocking: bool) -> None:
    """Each pair's destination is on the device."""
    distinct = _distinct_copies(pairs) if nothing_watches() else None
    if distinct is None:
        for to, source in pairs:
            to.copy_(source, non_blocking)
        return
    mover = downloader(non_blocking) if device.type == "cpu" else uploader(None, non_blocking)
    filled = []
    try:
        for twins in distinct:
            if not is_frozen(twins[0][0]) and mover.fill(*twins[0]):
                filled += [to for to, _ in twins]
            else:
                for to, source in twins:
                    to.copy_(source, non_blocking)
    finally:
        _increment_version(filled)
        mover.finish()  # after an error too, as some of the copies may have started


def _distinct_copies(pairs: list[Pair]) -> list[list[Pair]] | None:
    """Each with the pairs that ask for that very copy. None if their order might matter."""
    copies: dict[object, list[Pair]] = {}
    spans = []
    for pair in pairs:
        to, source = map(inspect, pair)
        if to is None or source is None:
            return None
        views = to.address, to.strides, to.dtype, source.address, source.strides, source.dtype
        twins = copies.setdefault((views, to.shape, to.requires_grad, source.requires_grad), [])
        if not twins:
            spans.append((to.address, to.span))
        if (source.gpu < 0) == (to.gpu < 0):
            spans.append((source.address, source.span))
        twins.append(pair)
    spans.sort()
    overlap = any(start + size > after for (start, size), (after, _) in itertools.pairwise(spans))
    return None if overlap else list(copies.values())
