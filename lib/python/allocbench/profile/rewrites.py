"""Puts `to_device` or `to_host` in place of a call in a PyTorch program, where that is certain.

The stack must show that the call moved a tensor or a module, and its text that the target is always
a GPU or the CPU, and that it waits for the copy, as ours do. Every other cure is given in words,
because a program may rely on a wait, or on when a tensor is read, in ways that neither shows.
"""

import ast
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

from allocbench.profile.advice import TO_DEVICE, TO_HOST, Cure, Edit, Unseen
from allocbench.profile.origins import Mover, Origin
from allocbench.profile.source import Source

_GATHER = "if the index is a tensor of row numbers, gather(table, index, device) saves more"
_STACK = "stack(tensors, device) saves more than this does after torch.stack(tensors)"


class _Rewrite(NamedTuple):
    """`x.cuda(` becomes `ab.to_device(x`, and `x.to('cpu')` becomes `ab.to_host(x)`."""

    cure: Cure
    line: int
    start: int  # the column at which the call starts
    method: slice  # the columns from its dot
    ending: str  # what takes their place


class Rewrites:
    """Each line is shown with all of its rewrites, so that two findings on it agree."""

    def __init__(self, texts: Mapping[str, str], calls: Iterable[tuple[str, Origin]]) -> None:
        """`calls` has each kind of finding, with each call that counts towards it."""
        sources = {file: Source(text) for file, text in texts.items()}
        by_line: defaultdict[tuple[str, int], dict[tuple[str, Origin], _Rewrite]]
        by_line = defaultdict(dict)
        for kind, origin in set(calls):
            if origin.file in sources and (rewrite := _rewrite(kind, origin, sources[origin.file])):
                by_line[origin.file, rewrite.line][kind, origin] = rewrite
        self._cures: dict[tuple[str, Origin], Cure] = {}
        for (file, line), rewrites in by_line.items():
            edit = _edit(file, line, sources[file], rewrites.values())
            if edit.code.isprintable():  # or else what is shown could not be pasted
                for call, rewrite in rewrites.items():
                    self._cures[call] = replace(rewrite.cure, edits=(edit,))

    def cure(self, kind: str, origins: Iterable[Origin], in_words: Cure) -> Cure:
        """For the calls that share a finding, the costliest first."""
        each = [self._cures.get((kind, origin)) for origin in dict.fromkeys(origins)]
        if not (each and each[0]):
            return in_words
        cures = [cure for cure in each if cure]
        words = [each[0].words]
        if left := len(each) - len(cures):
            words.append(f"at {left} more of its calls, {in_words.words}")
        edits = dict.fromkeys(edit for cure in cures for edit in cure.edits)
        return replace(each[0], words="; ".join(filter(None, words)), edits=tuple(edits))


def _rewrite(kind: str, origin: Origin, source: Source) -> _Rewrite | None:
    call = source.call_at(origin.line, origin.end)
    if not (call and isinstance(call.func, ast.Attribute) and call.lineno == call.end_lineno):
        return None
    method, moved = call.func.attr, ast.unparse(call.func.value)
    opened = (call.func.end_col_offset or 0) + 1
    dot = opened - len(f".{method}(")
    is_plain = source.lines[call.lineno - 1][dot:opened] == f".{method}(".encode()
    if not is_plain or origin.mover not in (Mover.TENSOR, Mover.MODULE) or "super(" in moved:
        return None
    if kind == "download" and _goes_down(method, call):
        cure, end, ending = replace(TO_HOST, words=""), call.end_col_offset, ")"
    elif _goes_up(kind, origin.mover, method, call, source):
        cure = _upload_cure(origin.mover, call.func.value, call)
        end, ending = opened, ", " if call.args or call.keywords else ""
    else:
        return None
    return _Rewrite(cure, call.lineno, call.col_offset, slice(dot, end), ending)


def _goes_down(method: str, call: ast.Call) -> bool:
    given = [ast.unparse(argument) for argument in (*call.args, *call.keywords)]
    return (method, given) in (("cpu", []), ("to", ["'cpu'"]), ("to", ["device='cpu'"]))


def _goes_up(kind: str, mover: Mover, method: str, call: ast.Call, source: Source) -> bool:
    """Nothing with `non_blocking` does: from pageable memory, PyTorch's call may still wait."""
    if kind != "upload" and (kind, mover) != ("small_uploads", Mover.MODULE):
        return False
    named = {keyword.arg: keyword.value for keyword in call.keywords}
    allowed = {"device", "dtype", "memory_format"} if mover is Mover.TENSOR else {"device", "dtype"}
    if method not in ("to", "cuda") or not named.keys() <= allowed:
        return False
    if not call.args:
        return method == "cuda" or ("device" in named and source.is_device(named["device"]))
    # This also leaves out `x.to(other_tensor)` and `torch.Tensor.cuda(x)`.
    device, *types = call.args
    return source.is_device(device) and all(map(_spells_type, types))


def _spells_type(value: ast.expr) -> bool:
    return isinstance(value, ast.Attribute) and ast.unparse(value.value) == "torch"


def _upload_cure(mover: Mover, moved: ast.expr, call: ast.Call) -> Cure:
    if mover is Mover.MODULE:
        return replace(TO_DEVICE, words="")
    if call.args[1:] or any(keyword.arg != "device" for keyword in call.keywords):  # it converts
        return replace(TO_DEVICE, words="", unseen=Unseen.BEFORE)
    if isinstance(moved, ast.Subscript) and isinstance(moved.slice, ast.Name | ast.Attribute):
        return replace(TO_DEVICE, words=_GATHER)
    is_stack = isinstance(moved, ast.Call) and ast.unparse(moved.func) == "torch.stack"
    return replace(TO_DEVICE, words=_STACK if is_stack else "")


def _edit(file: str, line: int, source: Source, rewrites: Iterable[_Rewrite]) -> Edit:
    """From the right, so that columns hold. Of two calls that start together, the outer is last."""
    module, needs = source.our_module(line)
    code, splices = bytearray(source.lines[line - 1]), set()
    for cure, _, start, method, ending in rewrites:
        function = cure.name.rpartition(".")[2]
        gap = " " * code[:start][-1:].isalpha()  # as in `return(a + b).cuda()`
        splices.add((method.start, 0, method.stop, ending))
        splices.add((start, -method.start, start, f"{gap}{module}.{function}("))
    for start, _, end, text in sorted(splices, reverse=True):
        code[start:end] = text.encode()
    return Edit(file, line, line, code.decode().lstrip(), needs)
