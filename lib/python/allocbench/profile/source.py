"""One of the program's Python files: its calls, and the little that is certain of its names."""

import ast
import tokenize
import warnings
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

_MAX_SOURCE_BYTES = 4 << 20
_OURS = "allocbench.torch"


def read_sources(files: Iterable[str], started: float) -> dict[str, str]:
    """Those that can be read, and are as they were when the program `started`."""
    texts = {}
    for file in files:
        with suppress(OSError, SyntaxError, ValueError):
            status = Path(file).stat()
            unchanged = status.st_mtime <= started and status.st_size <= _MAX_SOURCE_BYTES
            if unchanged and Path(file).is_file():
                with tokenize.open(file) as stream:
                    texts[file] = stream.read()
    return texts


class Source:
    """A text that is not Python, or is a newer Python than this one, has no calls."""

    def __init__(self, text: str) -> None:
        self.lines = text.encode().split(b"\n")  # Python counts columns in bytes of UTF-8
        self._tree = _parsed(text)
        self._nodes = list(ast.walk(self._tree))
        self._bindings = Counter(map(_name_bound_by, self._nodes))
        # An f-string may print a call's own text, and before Python 3.12 its positions are wrong.
        strings = (node for node in self._nodes if isinstance(node, ast.JoinedStr))
        self._quoted = {node for string in strings for node in ast.walk(string)}

    def call_at(self, line: int, end: tuple[int, int] | None) -> ast.Call | None:
        """The call that ends there. With no `end`, as under Python 3.10, the line's only call."""
        calls = [node for node in self._nodes if isinstance(node, ast.Call)]
        if end:
            calls = [call for call in calls if (call.end_lineno, call.end_col_offset) == end]
        else:
            calls = [call for call in calls if line in (call.lineno, call.func.end_lineno)]
        return calls[0] if len(calls) == 1 and calls[0] not in self._quoted else None

    def is_device(self, value: ast.expr) -> bool:
        """Whether it is always a GPU or the CPU: spelt out so, or a name for nothing else."""
        if not isinstance(value, ast.Name):
            return _spells_device(value)
        assignments = sum(
            _name_bound_by(target) == value.id
            for node in self._nodes
            if isinstance(node, ast.Assign) and _spells_device(node.value)
            for target in node.targets
        )
        return 0 < assignments == self._bindings[value.id] and not self._bindings["*"]

    def our_module(self, line: int) -> tuple[str, str]:
        """A name for allocbench.torch at a line, and the import that it needs, if any."""
        for node in self._tree.body:
            for alias in node.names if isinstance(node, ast.Import) and node.lineno < line else ():
                if alias.name == _OURS and alias.asname and self._bindings[alias.asname] == 1:
                    return alias.asname, ""
        name = "allocbench_torch" if self._bindings["ab"] else "ab"
        return name, f"import {_OURS} as {name}"


def _parsed(text: str) -> ast.Module:
    with suppress(SyntaxError, ValueError, RecursionError, MemoryError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return ast.parse(text)
    return ast.Module([], [])


def _name_bound_by(node: ast.AST) -> str | None:
    if isinstance(node, ast.Name):
        return None if isinstance(node.ctx, ast.Load) else node.id
    if isinstance(node, ast.arg):
        return node.arg
    return getattr(node, "asname", None) or getattr(node, "name", None)  # as by import or def


def _spells_device(value: ast.expr) -> bool:
    if isinstance(value, ast.Call) and ast.unparse(value.func) == "torch.device" and value.args:
        value = value.args[0]
    if isinstance(value, ast.IfExp):
        return _spells_device(value.body) and _spells_device(value.orelse)
    if isinstance(value, ast.JoinedStr) and value.values:
        value = value.values[0]
    if not isinstance(value, ast.Constant):
        return False
    return type(value.value) is int or str(value.value).startswith(("cuda", "cpu"))
