"""Rewrites a call in a PyTorch program, where the new one is certain to give what the old one did.

The stack says what kind of thing was moved, and the file's text says how. Whatever they leave in
doubt gives no cure here, and is then advised in words.
"""

import ast
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from allocbench.profile import advice, values
from allocbench.profile.advice import Cure, Unseen
from allocbench.profile.edits import Change, replacing, setting_true
from allocbench.profile.origins import Mover
from allocbench.profile.source import LOOPS, Located, Source, arguments_of, method_call

Part = str | Located

_CASTS = {"half": "float16", "bfloat16": "bfloat16", "float": "float32"}
_POSITIONAL = {"to": ["device", "dtype", "non_blocking"], "cuda": ["device", "non_blocking"]}
_TIES = "a tensor that is listed twice then arrives as one"
_MAYBE_ROWS = "if the index is a tensor of row numbers, allocbench.torch.gather saves more"


class _Move(NamedTuple):
    """A call of `to`, `cuda` or `cpu`."""

    call: ast.Call
    moved: ast.expr
    device: ast.expr | None
    options: dict[str, Part]  # those of dtype, non_blocking and memory_format that were given

    def arguments(self) -> list[Part]:
        """For one of ours, after the first."""
        parts: list[Part] = [", ", self.device] if self.device else []
        return parts + [one for key, value in self.options.items() for one in (f", {key}=", value)]


def rewritten(kind: str, mover: Mover, source: Source, call: ast.Call) -> list[Cure]:
    """The cures for one call, the best first."""
    rewriter = _Rewriter(source, call, mover)
    ways = {
        "upload": rewriter.upload,
        "small_uploads": rewriter.small_uploads,
        "download": rewriter.download,
        "small_downloads": rewriter.small_downloads,
        "allocation": rewriter.allocation,
        "blocking_uploads": rewriter.blocking_upload,
        "value_reads": rewriter.value_read,
    }
    return list(ways[kind]()) if kind in ways else []


class _Rewriter:
    def __init__(self, source: Source, call: ast.Call, mover: Mover) -> None:
        self._source, self._call, self._mover = source, call, mover

    def upload(self) -> Iterator[Cure]:
        move = self._move_up()
        ours = [*self._whole_upload(move), *self._tensor_upload(move)]
        loader = self._loader(move)
        if not (loader and (pinned := setting_true(self._source, loader, "pin_memory"))):
            yield from ours
            return
        # Without workers the loader pins in the program's own thread, which is a second copy.
        workers = next((one.value for one in loader.keywords if one.arg == "num_workers"), None)
        in_background = workers is not None and getattr(workers, "value", None) != 0
        own = advice.PIN_MEMORY.made_by(pinned)
        yield from [own, *ours] if in_background else [*ours, own]

    def small_uploads(self) -> Iterator[Cure]:
        move = self._move_up()
        yield from self._whole_upload(move)
        if move and self._mover is Mover.TENSOR and move.options.keys() <= {"non_blocking"}:
            yield from self._stacked_first(move, advice.ONE_UPLOAD)
            if container := self._container(move):
                node, items = container
                change = self._ours(node, "to_device", *items, *move.arguments())
                yield replace(advice.TO_DEVICE, measured=False).made_by(change, words=_TIES)

    def download(self) -> Iterator[Cure]:
        given = arguments_of(self._call, ["tensors", "filename", "metadata"]) or {}
        if self._mover is Mover.SAVE_FILE and self._calls("safetensors.torch.save_file") and given:
            metadata: list[Part] = [", metadata=", given["metadata"]] if "metadata" in given else []
            parts = (given["tensors"], ", ", given["filename"], *metadata)
            yield advice.SAVE.made_by(self._ours(self._call, "save", *parts))
        elif self._mover is Mover.TENSOR and (move := self._move_down()):
            change = self._ours(self._call, "to_host", move.moved, *move.arguments())
            yield advice.TO_HOST.made_by(change)

    def small_downloads(self) -> Iterator[Cure]:
        if self._mover is Mover.TENSOR and (move := self._move_down()) and not move.options:
            yield from self._stacked_first(move, advice.ONE_DOWNLOAD)

    def allocation(self) -> Iterator[Cure]:
        statement = self._source.parents[self._call]
        if self._calls("torch.cuda.empty_cache") and isinstance(statement, ast.Expr):
            yield advice.KEEP_CACHE.made_by(replacing(self._source, statement, "pass"))

    def blocking_upload(self) -> Iterator[Cure]:
        """The source must be one that nothing else can write to while the copy runs."""
        yield from self._file_upload(advice.READ_AND_LOAD)
        move = self._move_up()
        if not move or self._mover not in (Mover.TENSOR, Mover.GRAPH) or "dtype" in move.options:
            return  # without blocking, PyTorch would convert on the GPU and not on the host
        private = values.loader_of(self._source, move.moved) and self._is_last_use(move)
        positional = len(self._call.args) > 1
        change = None if positional else setting_true(self._source, self._call, "non_blocking")
        if private and change:
            yield advice.NON_BLOCKING.made_by(change)

    def value_read(self) -> Iterator[Cure]:
        """`total += x.item()`, where `total` starts as a float and is read only after the loop."""
        source, sum_ = self._source, self._source.parents[self._call]
        read = method_call(self._call, "item")
        loop = next((one for one in source.around(sum_) if isinstance(one, LOOPS)), None)
        if not (read and loop and isinstance(sum_, ast.AugAssign) and type(sum_.op) is ast.Add):
            return
        total = sum_.target
        if self._mover is not Mover.TENSOR or not isinstance(total, ast.Name):
            return
        scope = source.scope_of(total)
        uses = [one for one in ast.walk(scope) if isinstance(one, ast.Name) and one.id == total.id]
        reads = [one for one in uses if isinstance(one.ctx, ast.Load)]
        starts = [source.parents[one] for one in uses if one not in reads and one is not total]
        if (
            starts
            and all(isinstance(one, ast.Assign) and _is_float(one.value) for one in starts)
            and all(source.scope_of(one) is scope for one in uses)
            and not any(loop in source.around(one) for one in reads)
            and not any(isinstance(one, ast.Global | ast.Nonlocal) for one in ast.walk(scope))
        ):
            # In double precision, as Python's own sum was.
            summed = replacing(source, self._call, *_as_receiver(read[0]), ".detach().double()")
            yield advice.NO_ITEM.made_by(summed, *(_as_float(source, one) for one in reads))

    def _file_upload(self, cure: Cure) -> Iterator[Cure]:
        if self._mover is Mover.LOAD_FILE and self._calls("safetensors.torch.load_file"):
            given = arguments_of(self._call, ["filename", "device"]) or {}
            if given.keys() == {"filename", "device"}:
                parts = (given["filename"], ", device=", given["device"])
                yield cure.made_by(self._ours(self._call, "load", *parts))

    def _whole_upload(self, move: _Move | None) -> Iterator[Cure]:
        """Of a file, a model or a graph."""
        yield from self._file_upload(advice.LOAD)
        if move and self._mover is Mover.MODULE and "memory_format" not in move.options:
            change = self._ours(self._call, "to_device", move.moved, *move.arguments())
            yield advice.TO_DEVICE.made_by(change)
        elif move and self._mover is Mover.GRAPH and len(self._call.args) < 2:
            each = "each" + "_" * self._source.is_taken("each")
            change = self._ours(self._call, "to_device", each, *move.arguments())
            graph = replacing(self._source, self._call, *_as_receiver(move.moved)).parts
            applied = (*graph, f".apply(lambda {each}: ", *change.parts, ")")
            yield advice.TO_DEVICE.made_by(change._replace(parts=applied))

    def _tensor_upload(self, move: _Move | None) -> Iterator[Cure]:
        if self._mover is not Mover.TENSOR:
            return
        if move is None:
            yield from self._as_tensor()
            return
        source, moved = self._source, move.moved
        plain = move._replace(options={}) if move.options.keys() <= {"non_blocking"} else None
        words = ""
        if plain and (items := self._stacked(moved)):
            yield advice.STACK.made_by(self._ours(move.call, "stack", items, *plain.arguments()))
            return
        if plain and isinstance(moved, ast.Subscript) and values.is_tensor(source, moved.value):
            if values.is_row_numbers(source, moved.slice):
                parts = (moved.value, ", ", moved.slice, *plain.arguments())
                yield advice.GATHER.made_by(self._ours(move.call, "gather", *parts))
                return
            words = _MAYBE_ROWS if isinstance(moved.slice, ast.Name | ast.Attribute) else ""
        move = self._with_cast_taken_in(move)
        converts = move.options.keys() & {"dtype", "memory_format"}
        cure = replace(advice.TO_DEVICE, unseen=Unseen.BEFORE if converts else Unseen.NONE)
        change = self._ours(move.call, "to_device", move.moved, *move.arguments())
        yield cure.made_by(change, words=words)

    def _as_tensor(self) -> Iterator[Cure]:
        given = arguments_of(self._call, ["data", "dtype", "device"]) or {}
        if self._calls("torch.as_tensor") and "device" in given:
            typed: list[Part] = [", dtype=", given["dtype"]] if "dtype" in given else []
            parts = (self._call.func, "(", given["data"], *typed, "), ", given["device"])
            yield advice.TO_DEVICE.made_by(self._ours(self._call, "to_device", *parts))

    def _with_cast_taken_in(self, move: _Move) -> _Move:
        """`x.half().cuda()` converts on the host either way, and ours does so as it copies."""
        cast, torch = method_call(move.moved, *_CASTS), self._source.name_of("torch")
        bare = isinstance(move.moved, ast.Call) and not (move.moved.args or move.moved.keywords)
        if not (cast and torch and bare) or "dtype" in move.options:
            return move
        dtype = f"{torch}.{_CASTS[cast[1]]}"
        return move._replace(moved=cast[0], options=move.options | {"dtype": dtype})

    def _move_up(self) -> _Move | None:
        method = method_call(self._call, "to", "cuda")
        given = arguments_of(self._call, _POSITIONAL[method[1]]) if method else None
        if not method or given is None or _is_super(method[0]):
            return None
        device = given.pop("device", None)
        by_position = method[1] == "to" and bool(self._call.args)
        if given.keys() - {"dtype", "non_blocking", "memory_format"}:
            return None
        if method[1] == "to" and not (device and (not by_position or self._is_device(device))):
            return None
        return _Move(self._call, method[0], device, dict(given))

    def _move_down(self) -> _Move | None:
        method = method_call(self._call, "to", "cpu")
        given = arguments_of(self._call, ["device", "dtype"]) if method else None
        if not method or given is None or _is_super(method[0]):
            return None
        device = given.pop("device", None)
        if isinstance(device, ast.Call) and self._source.full_name(device.func) == "torch.device":
            device = device.args[0] if len(device.args) == 1 else None
        to_cpu = method[1] == "cpu" or (isinstance(device, ast.Constant) and device.value == "cpu")
        is_plain = to_cpu and given.keys() <= {"dtype"}
        return _Move(self._call, method[0], None, dict(given)) if is_plain else None

    def _is_device(self, value: ast.expr) -> bool:
        return len(self._call.args) > 1 or values.is_device(self._source, value)

    def _loader(self, move: _Move | None) -> ast.Call | None:
        if self._mover is Mover.TRAINERS_BATCH:
            given = [*self._call.args, *(one.value for one in self._call.keywords)]
            loaders = [found for one in given if (found := values.as_loader(self._source, one))]
            return loaders[0] if len(loaders) == 1 else None
        # PyTorch converts into new, pageable memory, so pinning the batch would gain nothing.
        if move and self._mover in (Mover.TENSOR, Mover.GRAPH) and "dtype" not in move.options:
            return values.loader_of(self._source, move.moved)
        return None

    def _is_last_use(self, move: _Move) -> bool:
        """Whether the host's tensor goes out of reach, or is not named again in its loop."""
        source, root = self._source, move.moved
        while isinstance(root, ast.Subscript):
            root = root.value
        loop = next((one for one in source.around(root) if isinstance(one, LOOPS)), None)
        bound = source.binding(root) if isinstance(root, ast.Name) else None
        if not (isinstance(root, ast.Name) and loop and bound):
            return False
        return not any(
            isinstance(one, ast.Name)
            and one.id == root.id
            and _may_be_written(source, one)
            and source.binding(one) in (bound, None)
            for one in ast.walk(loop)
        )

    def _stacked(self, value: ast.AST) -> ast.expr | None:
        """The items, if it is `torch.stack(items)`."""
        if isinstance(value, ast.Call) and self._source.full_name(value.func) == "torch.stack":
            given = arguments_of(value, ["tensors", "dim"]) or {}
            on_first_axis = getattr(given.pop("dim", ast.Constant(0)), "value", None) == 0
            return given["tensors"] if on_first_axis and given.keys() == {"tensors"} else None
        return None

    def _container(self, move: _Move) -> tuple[ast.expr, list[Part]] | None:
        """The comprehension that does nothing but this move, and its items as a list or a dict."""
        node = self._source.parents[move.call]
        if not isinstance(node, ast.ListComp | ast.DictComp) or len(node.generators) > 1:
            return None
        [loop] = node.generators
        own = {one.id for one in ast.walk(loop.target) if isinstance(one, ast.Name)}
        given = [
            one for part in move.arguments() if isinstance(part, ast.AST) for one in ast.walk(part)
        ]
        if loop.ifs or loop.is_async or any(getattr(one, "id", None) in own for one in given):
            return None
        made = [node.key, move.moved] if isinstance(node, ast.DictComp) else [move.moved]
        taken = loop.target.elts if isinstance(loop.target, ast.Tuple) else [loop.target]
        kind = "dict" if isinstance(node, ast.DictComp) else "list"
        is_unpacked = isinstance(loop.target, ast.Tuple)
        if (
            is_unpacked != (kind == "dict")
            or [getattr(one, "id", 0) for one in made] != [getattr(one, "id", 1) for one in taken]
            or self._source.is_taken(kind)
        ):
            return None
        is_listed = kind == "list" and values.is_list(self._source, loop.iter)
        return node, [loop.iter] if is_listed else [f"{kind}(", loop.iter, ")"]

    def _stacked_first(self, move: _Move, cure: Cure) -> Iterator[Cure]:
        """`torch.stack([x.cuda() for x in items])`, which PyTorch itself can do in one copy."""
        container = self._container(move)
        stack = self._source.parents[container[0]] if container else None
        if container and isinstance(stack, ast.Call) and self._stacked(stack) is container[0]:
            assert isinstance(move.call.func, ast.Attribute)
            given: list[Part] = [*move.call.args, *move.call.keywords]
            listed = [part for one in given for part in (", ", one)][1:]
            method = f").{move.call.func.attr}("
            parts = (stack.func, "(", *container[1], method, *listed, ")")
            yield cure.made_by(replacing(self._source, stack, *parts))

    def _calls(self, function: str) -> bool:
        return self._source.full_name(self._call.func) == function

    def _ours(self, node: Located, function: str, *arguments: Part) -> Change:
        """A call of one of allocbench.torch's functions, in place of `node`."""
        source, needs = self._source, ""
        if not (module := source.name_of("allocbench.torch")):
            module = "allocbench_torch" if source.is_taken("ab") else "ab"
            needs = f"import allocbench.torch as {module}"
        return replacing(source, node, f"{module}.{function}(", *arguments, ")", needs=needs)


def _as_receiver(value: ast.expr) -> tuple[Part, ...]:
    is_atom = isinstance(value, ast.Name | ast.Attribute | ast.Call | ast.Subscript)
    return (value,) if is_atom and value.lineno == value.end_lineno else ("(", value, ")")


def _as_float(source: Source, name: ast.Name) -> Change:
    return replacing(source, name, "float(", name, ")")


def _is_float(value: ast.expr) -> bool:
    return isinstance(value, ast.Constant) and isinstance(value.value, float)


def _is_super(value: ast.expr) -> bool:
    return isinstance(value, ast.Call) and getattr(value.func, "id", "") == "super"


def _may_be_written(source: Source, name: ast.Name) -> bool:
    """Anything but moving a tensor, or asking its size, may write to it or keep it."""
    value: ast.AST = name
    while isinstance(user := source.parents[value], ast.Subscript) and user.value is value:
        value = user
    if isinstance(getattr(value, "ctx", None), ast.Store):
        return value is not name or isinstance(user, ast.AugAssign)
    harmless = ("to", "cuda", "size", "shape", "numel", "items")
    is_length = isinstance(user, ast.Call) and getattr(user.func, "id", "") == "len"
    return not (is_length or (isinstance(user, ast.Attribute) and user.attr in harmless))
