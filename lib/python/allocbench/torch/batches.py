"""Tensors that are nested in lists, tuples, mappings and dataclasses."""

import copy
import dataclasses
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import Any

from torch import Tensor


class Rebuilder:
    """Makes a batch like another, with each leaf moved.

    A leaf is a tensor, or whatever else has `method`, as some containers keep a part on the host.
    `finish` gives the moved tensors their values, before any of the caller's own code sees them.
    """

    def __init__(
        self,
        method: str,
        move: Callable[[Tensor], Tensor],
        move_other: Callable[[Any], Any],
        finish: Callable[[], None],
    ) -> None:
        self._method = method
        self._move = move
        self._move_other = move_other
        self._finish = finish

    def rebuild(self, value: Any) -> Any:
        kind, move, rebuild = type(value), self._move, self.rebuild
        if kind is list or kind is tuple:
            return kind([move(item) if type(item) is Tensor else rebuild(item) for item in value])
        if kind is not dict and callable(getattr(kind, self._method, None)):
            if isinstance(value, Tensor):
                return move(value)
            self._finish()  # it may change its tensors in place, and the batch may hold them too
            return self._move_other(value)
        if kind is dict or isinstance(value, Mapping):
            moved = {k: move(v) if type(v) is Tensor else rebuild(v) for k, v in value.items()}
            return moved if kind is dict else self._like_mapping(value, moved)
        if isinstance(value, list | tuple):
            items = [rebuild(item) for item in value]
            if hasattr(value, "_make"):
                return value._make(items)
            self._finish()
            return kind(items)
        if _is_record(value):
            result = copy.copy(value)
            for field in dataclasses.fields(value):
                object.__setattr__(result, field.name, rebuild(getattr(value, field.name)))
            return result
        return value

    def _like_mapping(self, value: Mapping[Any, Any], moved: dict[Any, Any]) -> Any:
        if not isinstance(value, MutableMapping):
            return moved
        if type(value) in (OrderedDict, defaultdict):
            result = copy.copy(value)  # with a state dict's `_metadata`
        else:
            self._finish()
            result = _separate_copy(value, moved)
        for key, item in moved.items():
            result[key] = item
        return result


def map_flat(move: Callable[[Tensor], Tensor], batch: Any) -> Any:
    """For a plain list, tuple or dict that holds only tensors."""
    if type(batch) is dict:
        return {key: move(tensor) for key, tensor in batch.items()}
    return type(batch)(map(move, batch))


def _separate_copy(value: Any, moved: dict[Any, Any]) -> Any:
    """A shallow copy would share the place where the mapping keeps its items."""
    if hasattr(value, "copy") and type(result := value.copy()) is type(value):
        return result
    return copy.deepcopy(value, {id(item): moved[key] for key, item in value.items()})


def _is_record(value: object) -> bool:
    return dataclasses.is_dataclass(value) and not isinstance(value, type)


def paired(batch: Any, out: Any, place: str = "out") -> Iterator[tuple[Tensor, Tensor]]:
    """Each tensor of a batch, after its like in `out`. Raises ValueError if that has none."""
    if isinstance(batch, Tensor):
        if not (isinstance(out, Tensor) and out.is_cpu and out.shape == batch.shape):
            raise ValueError(f"{place} must be a host tensor of shape {list(batch.shape)}")
        yield out, batch
    elif isinstance(batch, Mapping):
        if not (isinstance(out, Mapping) and out.keys() == batch.keys()):
            raise ValueError(f"{place} must be a mapping with the batch's keys")
        for key, item in batch.items():
            yield from paired(item, out[key], f"{place}[{key!r}]")
    elif isinstance(batch, list | tuple):
        if not (isinstance(out, list | tuple) and len(out) == len(batch)):
            raise ValueError(f"{place} must be a sequence of {len(batch)} items")
        for index, item in enumerate(batch):
            yield from paired(item, out[index], f"{place}[{index}]")
    elif _is_record(batch):
        for name in (field.name for field in dataclasses.fields(batch)):
            yield from paired(getattr(batch, name), getattr(out, name, None), f"{place}.{name}")
    elif hasattr(batch, "cpu"):
        raise TypeError(f"{place} cannot take a {type(batch).__name__}: give its tensors")
