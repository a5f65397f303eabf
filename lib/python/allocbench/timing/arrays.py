"""PyTorch's, CuPy's and NumPy's arrays, as far as a check of results needs them."""

import gc
import math
import sys
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from numbers import Number
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

import numpy

_MOST_OBJECTS = 50_000  # a compiled function leads into all of its compiler
_MOST_SAMPLED = 10_000
_MOST_SCRUBBED_BYTES = 1 << 28


def library_of(value: object) -> Any:
    """The module whose array this is, or None."""
    for name, kind in (("torch", "Tensor"), ("cupy", "ndarray"), ("numpy", "ndarray")):
        if (library := sys.modules.get(name)) and isinstance(value, getattr(library, kind)):
            return library
    return None


def _is_tensor(value: object) -> bool:
    return hasattr(library_of(value), "Tensor")


def arrays_used_by(root: object) -> list[Any]:
    """The writable arrays that a callable holds or names, or that its objects do, nearest first."""
    arrays, pending = [], deque([root])
    seen: dict[int, object] = {}  # kept alive, so that no id is used again
    while pending and len(seen) < _MOST_OBJECTS:
        if id(one := pending.popleft()) in seen:
            continue
        seen[id(one)] = one
        if library_of(one):
            arrays.append(one)
        elif isinstance(one, FunctionType):
            pending += (one.__closure__, one.__defaults__, one.__kwdefaults__)
            if "-packages" not in one.__code__.co_filename:  # a library's globals are its own
                pending += map(one.__globals__.get, _names(one.__code__))
        elif not isinstance(one, type | ModuleType | FrameType) and not _is_globals(one):
            pending += (part for part in gc.get_referents(one) if not isinstance(part, str | int))
    return list(filter(_is_writable, arrays))


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names(inner)


def _is_globals(value: object) -> bool:
    return type(value) is dict and "__builtins__" in value


def _is_writable(array: Any) -> bool:
    if _is_tensor(array):
        is_plain = array.layout == library_of(array).strided and not array.is_nested
        return is_plain and not (array.is_meta or array.is_quantized or 0 in array.stride())
    return array.dtype.kind in "biufc" and getattr(array.flags, "writeable", True)


def values_in(result: Any) -> list[Any]:
    """The arrays, numbers and texts that an operation returned, in order."""
    if isinstance(result, Mapping):
        result = [result[key] for key in sorted(result, key=str)]
    if isinstance(result, list | tuple):
        return [value for part in result for value in values_in(part)]
    if library_of(result):
        return [result.to_dense() if _is_tensor(result) else result]
    is_value = isinstance(result, Number | str | bytes) or hasattr(result, "__array__")
    return [numpy.asarray(result)] if is_value else []


def block_of(array: Any) -> int:
    """The same for all views of one allocation."""
    if _is_tensor(array):
        return id(array if array._base is None else array._base)
    return id(array if array.base is None else array.base)


def copy_of(array: Any) -> Any:
    return array.detach().clone() if _is_tensor(array) else array.copy()


def assign(array: Any, values: Any) -> None:
    """Unseen by autograd, which would refuse a graph that was built beforehand."""
    (array.data if _is_tensor(array) else array)[...] = values


def scrub_free_memory(arrays: Iterable[Any], size: int) -> None:
    """Zeroes the next few blocks of `size` bytes that these arrays' allocators will hand out."""
    blocks = []
    for library, device in {(library_of(one), str(_device(one))) for one in arrays}:
        where = {"device": device} if hasattr(library, "Tensor") else {}
        for _ in range(min(_MOST_SCRUBBED_BYTES // (size + 1), 15) + 1):
            blocks.append(library.empty(size, dtype=library.uint8, **where))
            blocks[-1][...] = 0


def equal_elements(first: Any, second: Any) -> Any:
    return (first == second) | ((first != first) & (second != second))


def difference(found: Any, expected: Any, tolerance: float | None) -> str:
    """How `found` is wrong, or nothing.

    An element may be out by `tolerance` times the sum of its size and the median size. By default
    that is about half the digits of the coarser type, and nothing for integers.
    """
    if tuple(found.shape) != tuple(expected.shape):
        return f"its shape is {tuple(found.shape)}, and the reference's {tuple(expected.shape)}"
    step, least = max(map(_precision, (found, expected)))
    tolerance = math.sqrt(step) / 2 if tolerance is None else tolerance
    found, expected = (_flat(one, bool(tolerance or step)) for one in (found, expected))
    if library_of(found) is not library_of(expected) or _device(found) != _device(expected):
        found, expected = _on_host(found), _on_host(expected)
    wrong = ~equal_elements(found, expected)
    if tolerance and wrong.any():
        sizes = abs(_on_host(expected[:: len(expected) // _MOST_SAMPLED + 1]))
        sizes = sizes[(sizes > 0) & (sizes < math.inf)]
        typical = least + (float(numpy.median(sizes)) if len(sizes) else 0)
        with numpy.errstate(all="ignore"):
            wrong &= ~(abs(found - expected) < tolerance * (abs(expected) + typical))
    if not wrong.any():
        return ""
    first = int(wrong.byte().argmax() if _is_tensor(wrong) else wrong.argmax())
    return (
        f"{int(wrong.sum()):,} of {len(wrong):,} elements differ from the reference's"
        + (f" by more than tolerance={tolerance:.2g}" if tolerance else "")
        + f": element {first:,} is {found[first].item()!r}, not {expected[first].item()!r}"
    )


def _precision(array: Any) -> tuple[float, float]:
    """Its type's epsilon and least normal number, which are zero for an exact type."""
    try:
        limits = library_of(array).finfo(array.dtype)
    except (TypeError, ValueError):
        return 0, 0
    return float(limits.eps), float(limits.tiny)


def _flat(array: Any, as_floats: bool) -> Any:
    """With `as_floats`, in a type of at least 32 bits that all three libraries compute in."""
    library, step = library_of(array), _precision(array)[0]
    if _is_tensor(array):
        array = array.detach()
    if as_floats and not 0 < step < 1e-6:
        array = library.asarray(array, dtype=library.float32 if step else library.float64)
    return array.reshape(-1)


def _device(array: Any) -> object:
    return getattr(array, "device", None)


def _on_host(array: Any) -> Any:
    if _is_tensor(array):
        return array.numpy(force=True)
    return array if library_of(array) is numpy else array.get()
