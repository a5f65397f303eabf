"""What can be told of a value in a PyTorch program from the text of its file alone."""

import ast
import re
from collections.abc import Iterator

from allocbench.profile.source import Source, method_call

_MOST_STEPS = 20  # from name to name, as a recursive function would go on for ever
_LOADER = re.compile(r"(torch\.utils\.data|torch_geometric\.loader)\.(\w+\.)?\w*Loader")
_PASSES_ITEMS_ON = re.compile(r"tqdm(\.\w+)*|itertools\.islice")
_MAKES_TENSOR = re.compile(
    r"torch\.(randn?|zeros|ones|empty|full|tensor|as_tensor|from_numpy|stack|cat|randint|arange)"
)
_MAKES_ROW_NUMBERS = re.compile(r"torch\.(randperm|randint|arange)")
_KEEPS_TENSOR = ("half", "bfloat16", "float", "contiguous", "share_memory_", "normal_", "uniform_")
_DEVICE_WORD = re.compile(r"(device|(^|_)(dev|gpu|cuda|rank))(_?(id|index|\d+))?$", re.IGNORECASE)


def meanings(source: Source, value: ast.expr) -> Iterator[ast.expr]:
    """A value, then what it is a name for, and so on."""
    following: ast.expr | None = value
    for _ in range(_MOST_STEPS):
        if following is None:
            return
        yield (value := following)
        following = source.result_of(value) if isinstance(value, ast.Call) else None
        if isinstance(value, ast.Name) and (bound := source.binding(value)):
            following = None if bound.iterated or bound.position else bound.value


def _meaning(source: Source, value: ast.expr) -> ast.expr:
    return list(meanings(source, value))[-1]


def _is_call_of(source: Source, value: ast.expr, functions: re.Pattern[str]) -> bool:
    return isinstance(value, ast.Call) and bool(functions.fullmatch(source.full_name(value.func)))


def is_device(source: Source, value: ast.expr) -> bool:
    """Rather than a tensor, whose type `to` would take as well."""
    if is_tensor(source, value):
        return False
    for one in meanings(source, value):
        if isinstance(one, ast.IfExp):
            one = one.body
        named = one.func if isinstance(one, ast.Call) else one
        word = getattr(named, "id", None) or getattr(named, "attr", "")
        if isinstance(one, ast.Constant | ast.JoinedStr) or _DEVICE_WORD.search(word):
            return True
    return False


def is_tensor(source: Source, value: ast.expr) -> bool:
    value = _meaning(source, value)
    while method := method_call(value, *_KEEPS_TENSOR):
        value = method[0]
    return _is_call_of(source, value, _MAKES_TENSOR)


def is_list(source: Source, value: ast.expr) -> bool:
    return isinstance(_meaning(source, value), ast.List | ast.ListComp)


def is_row_numbers(source: Source, value: ast.expr) -> bool:
    """A tensor of whole numbers on the host, and so no mask, slice or key."""
    for _ in range(_MOST_STEPS):
        value = _meaning(source, value)
        bound = source.binding(value) if isinstance(value, ast.Name) else None
        pieces = method_call(_meaning(source, bound.value), "split", "chunk") if bound else None
        if bound and pieces and not bound.position:
            value = pieces[0]
        elif isinstance(value, ast.Subscript) and isinstance(value.slice, ast.Slice):
            value = value.value
        else:
            break
    named = {one.arg for one in value.keywords} if isinstance(value, ast.Call) else set()
    return _is_call_of(source, value, _MAKES_ROW_NUMBERS) and not named & {"dtype", "device", None}


def as_loader(source: Source, value: ast.expr) -> ast.Call | None:
    """The call that made a DataLoader, if the value is one or passes its batches on."""
    for _ in range(_MOST_STEPS):
        if not isinstance(value := _meaning(source, value), ast.Call):
            break
        if _is_call_of(source, value, _LOADER):
            return value
        wraps = _builtin(value) == "iter" or _is_call_of(source, value, _PASSES_ITEMS_ON)
        if not (wraps and value.args):
            break
        value = value.args[0]
    return None


def loader_of(source: Source, value: ast.expr) -> ast.Call | None:
    """The call that made the DataLoader, if the value is its batch or a part of one, untouched."""
    for _ in range(_MOST_STEPS):
        bound = source.binding(value) if isinstance(value, ast.Name) else None
        if isinstance(value, ast.Subscript) and isinstance(value.slice, ast.Constant):
            value = value.value
        elif isinstance(value, ast.Call) and _builtin(value) == "next" and value.args:
            return as_loader(source, value.args[0])
        elif not bound:
            break
        elif not bound.iterated:
            value = bound.value
        elif items := method_call(bound.value, "items", "values"):
            value = items[0]
        else:
            return _loader_in_loop(source, bound.value, bound.position) or (
                loader_of(source, bound.value) if isinstance(bound.value, ast.Name) else None
            )
    return None


def _loader_in_loop(source: Source, items: ast.expr, position: tuple[int, ...]) -> ast.Call | None:
    if isinstance(items, ast.Call) and _is_call_of(source, items, _PASSES_ITEMS_ON) and items.args:
        items = items.args[0]
    if isinstance(items, ast.Call) and _builtin(items) == "enumerate" and items.args:
        return as_loader(source, items.args[0]) if position[:1] == (1,) else None
    return as_loader(source, items)


def _builtin(call: ast.Call) -> str:
    return call.func.id if isinstance(call.func, ast.Name) else ""
