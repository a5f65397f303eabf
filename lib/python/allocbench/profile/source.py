"""One of the program's Python files: its calls, its imports, and what its names stand for."""

import ast
import itertools
import tokenize
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_MAX_SOURCE_BYTES = 4 << 20
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
LOOPS = (ast.For, ast.AsyncFor, ast.While)

Located = ast.expr | ast.stmt | ast.keyword | ast.arg


class Span(NamedTuple):
    """In bytes of UTF-8, as Python counts columns."""

    start: int
    end: int


class Bound(NamedTuple):
    """What a name was given: `value`, or an item of it."""

    value: ast.expr
    iterated: bool = False
    position: tuple[int, ...] = ()  # where it was unpacked from, the outermost first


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


def parsed(text: str) -> ast.Module | None:
    """None if it is not Python, or is a newer Python than this one."""
    with suppress(SyntaxError, ValueError, RecursionError, MemoryError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return ast.parse(text)
    return None


class Source:
    def __init__(self, file: str, text: str, tree: ast.Module) -> None:
        self.file = file
        self.data = text.encode()
        self.line_starts = [0, *itertools.accumulate(len(x) + 1 for x in self.data.split(b"\n"))]
        self.nodes = list(ast.walk(tree))
        self.parents = {child: node for node in self.nodes for child in ast.iter_child_nodes(node)}
        self.imports = dict(_imports(self.nodes))

    def span(self, node: Located) -> Span:
        start = self.line_starts[node.lineno - 1] + node.col_offset
        return Span(
            start, self.line_starts[(node.end_lineno or 1) - 1] + (node.end_col_offset or 0)
        )

    def calls_at(self, line: int, end: tuple[int, int] | None) -> list[ast.Call]:
        """The call that ends there. Without an end, each that the line may mean."""
        return [
            node
            for node in self.nodes
            if isinstance(node, ast.Call)
            and (
                (node.end_lineno, node.end_col_offset) == end
                if end
                else line in (node.lineno, node.func.end_lineno)
            )
            # Before Python 3.12, the positions within an f-string are wrong.
            and not any(isinstance(outer, ast.JoinedStr) for outer in self.around(node))
        ]

    def around(self, node: ast.AST) -> Iterator[ast.AST]:
        while parent := self.parents.get(node):
            yield (node := parent)

    def scope_of(self, node: ast.AST) -> ast.AST:
        scopes = (*_FUNCTIONS, ast.ClassDef, ast.Module)
        return next(outer for outer in self.around(node) if isinstance(outer, scopes))

    def full_name(self, node: ast.expr) -> str:
        """Such as "torch.stack", however it was imported. Empty if it is not from an import."""
        if isinstance(node, ast.Attribute) and (owner := self.full_name(node.value)):
            return f"{owner}.{node.attr}"
        return self.imports.get(node.id, "") if isinstance(node, ast.Name) else ""

    def name_of(self, module: str) -> str | None:
        """What the whole file calls a module."""
        top = dict(_imports(ast.iter_child_nodes(self.nodes[0])))
        return next((name for name, meaning in top.items() if meaning == module), None)

    def is_taken(self, word: str) -> bool:
        """Whether the file gives a name a meaning of its own."""
        defined = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
        return (
            word in self.imports
            or bool(self.stores(word))
            or any(isinstance(node, defined) and node.name == word for node in self.nodes)
        )

    def stores(self, word: str) -> list[ast.Name | ast.arg]:
        return [
            node
            for node in self.nodes
            if (isinstance(node, ast.arg) and node.arg == word)
            or (isinstance(node, ast.Name) and node.id == word and type(node.ctx) is not ast.Load)
        ]

    def binding(self, name: ast.Name) -> Bound | None:
        """What a name stands for where it is used, if only one thing can have reached there."""
        around = list(self.around(name))
        stores = self.stores(name.id)
        for outer in around:
            for loop in outer.generators if isinstance(outer, _COMPREHENSIONS) else ():
                for store in stores:
                    if loop.target in (store, *self.around(store)) and loop.iter not in around:
                        return self._bound(store) if loop.iter is not name else None
        stores = [store for store in stores if not self._is_in_comprehension(store)]
        if any(
            isinstance(one, ast.Global | ast.Nonlocal) and name.id in one.names
            for one in self.nodes
        ):
            return None
        for depth, scope in enumerate(
            one for one in around if isinstance(one, (*_FUNCTIONS, ast.Module))
        ):
            if own := [store for store in stores if self.scope_of(store) is scope]:
                only = None if own[1:] else own[0]  # an outer scope's may change at any time
                reaching = only if depth else self._reaching(own, name)
                return self._bound(reaching) if reaching else None
        return None

    def result_of(self, call: ast.Call) -> ast.expr | None:
        """What a function of this file returns, if it has one `return`."""
        functions = self._functions_called(call.func.id) if isinstance(call.func, ast.Name) else []
        returns = [one for f in functions for one in ast.walk(f) if isinstance(one, ast.Return)]
        return returns[0].value if len(functions) == len(returns) == 1 else None

    def _functions_called(self, word: str) -> list[ast.FunctionDef]:
        return [one for one in self.nodes if isinstance(one, ast.FunctionDef) and one.name == word]

    def _is_in_comprehension(self, store: ast.AST) -> bool:
        return any(isinstance(outer, ast.comprehension) for outer in self.around(store))

    def _reaching(self, stores: list[ast.Name | ast.arg], use: ast.Name) -> ast.AST | None:
        """The last store before a use, if every way to the use passes through it and no other."""
        around = set(self.around(use))

        def statement(store: ast.AST) -> ast.AST:
            return next(
                outer for outer in self.around(store) if isinstance(outer, ast.stmt | ast.Lambda)
            )

        def is_done(store: ast.Name | ast.arg) -> bool:
            is_assigned = isinstance(statement(store), ast.Assign | ast.AugAssign | ast.AnnAssign)
            return self.span(store) < self.span(use) and not (
                is_assigned and statement(store) in around
            )

        last = max(filter(is_done, stores), key=self.span, default=None)
        if last is None:
            return None
        block = self.parents[statement(last)]
        while isinstance(block, ast.With):
            block = self.parents[block]
        always = statement(last) in around or (block in around and not isinstance(block, ast.If))
        same_branch = isinstance(block, ast.If) and any(
            statement(last) in branch and around.intersection(branch)
            for branch in (block.body, block.orelse)
        )
        loops = {outer for outer in around if isinstance(outer, LOOPS)} - set(self.around(last))
        comes_round = any(loops.intersection(self.around(store)) for store in stores)
        return last if (always or same_branch) and not comes_round else None

    def _bound(self, store: ast.AST) -> Bound | None:
        if isinstance(store, ast.arg):
            return self._argument(store)
        position: tuple[int, ...] = ()
        while isinstance(parent := self.parents[store], ast.Tuple | ast.List):
            position, store = (list[ast.AST](parent.elts).index(store), *position), parent
        if isinstance(parent, ast.For | ast.comprehension):
            return Bound(parent.iter, True, position)
        if not (isinstance(parent, ast.Assign | ast.AnnAssign) and (value := parent.value)):
            return None
        while position and isinstance(value, ast.Tuple) and position[0] < len(value.elts):
            value, position = value.elts[position[0]], position[1:]
        return Bound(value, False, position)

    def _argument(self, parameter: ast.arg) -> Bound | None:
        """What is passed for it, if this file uses its function once."""
        function = self.scope_of(parameter)
        if not isinstance(function, ast.FunctionDef) or self._functions_called(function.name)[1:]:
            return None
        uses = [one for one in self.nodes if isinstance(one, ast.Name) and one.id == function.name]
        call = self.parents[uses[0]] if len(uses) == 1 else None
        if not (isinstance(call, ast.Call) and call.func is uses[0]):
            return None
        names = [one.arg for one in (*function.args.posonlyargs, *function.args.args)]
        value = (arguments_of(call, names) or {}).get(parameter.arg)
        return Bound(value) if value else None


def arguments_of(call: ast.Call, positional: list[str]) -> dict[str, ast.expr] | None:
    """By name, or None if some are unpacked or there are too many."""
    unpacked = any(isinstance(one, ast.Starred) for one in call.args)
    if unpacked or len(call.args) > len(positional) or not all(one.arg for one in call.keywords):
        return None
    named = {str(one.arg): one.value for one in call.keywords}
    return dict(zip(positional, call.args, strict=False)) | named


def method_call(node: ast.AST | None, *names: str) -> tuple[ast.expr, str] | None:
    """The receiver and the name, if it is a call of a method of one of those names."""
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        return (node.func.value, node.func.attr) if node.func.attr in names else None
    return None


def _imports(nodes: Iterable[ast.AST]) -> Iterator[tuple[str, str]]:
    for node in nodes:
        if isinstance(node, ast.Import):
            for alias in node.names:
                top = alias.name.partition(".")[0]
                yield (alias.asname, alias.name) if alias.asname else (top, top)
        elif isinstance(node, ast.ImportFrom):
            origin = "." * node.level + (node.module or "")
            yield from ((one.asname or one.name, f"{origin}.{one.name}") for one in node.names)
