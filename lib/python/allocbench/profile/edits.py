"""Turns changes to parts of a file into whole lines that can be pasted over the old ones."""

import ast
import bisect
import re
from collections.abc import Sequence
from typing import NamedTuple

from allocbench.profile.source import Located, Source, Span, parsed


class Change(NamedTuple):
    source: Source
    span: Span
    parts: tuple[str | Span, ...]  # a span is the old text there, with its own changes
    needs: str = ""  # an import that the file lacks


class Edit(NamedTuple):
    file: str
    first_line: int
    last_line: int
    code: str  # without the first line's indentation
    needs: str


def replacing(source: Source, node: Located, *parts: str | Located, needs: str = "") -> Change:
    spans = (part if isinstance(part, str) else source.span(part) for part in parts)
    return Change(source, source.span(node), tuple(spans), needs)


def setting_true(source: Source, call: ast.Call, keyword: str) -> Change | None:
    """None if the call may set it already."""
    for given in call.keywords:
        if given.arg == keyword and isinstance(given.value, ast.Constant) and not given.value.value:
            return replacing(source, given.value, "True")
        if given.arg in (keyword, None):
            return None
    closing = source.span(call).end - 1
    ends = [source.span(one).end for one in call.args] + [source.span(k).end for k in call.keywords]
    if not ends:
        return Change(source, Span(closing, closing), (f"{keyword}=True",))
    tail = source.data[max(ends) : closing]
    after = closing - len(tail.lstrip(b")"))  # the last argument's own parentheses
    return Change(source, Span(after, after), (f", {keyword}=True",))


def edits_of(changes: Sequence[Change], others: Sequence[Change] = ()) -> list[Edit]:
    """The lines that `changes` touch, or none if one of them could not be pasted.

    Those lines have the `others` made too, so that two findings on one line agree about it.
    """
    edits: list[Edit] = []
    for source in dict.fromkeys(change.source for change in changes):
        by_span = {one.span: one for one in reversed([*changes, *others]) if one.source is source}
        made = sorted(by_span.values(), key=lambda one: (one.span.start, -one.span.end))
        if not parsed(_changed(Span(0, len(source.data)), source, made)):
            return []
        own = {change.span for change in changes if change.source is source}
        for first, last, inside in _by_lines(source, made):
            if own.isdisjoint(change.span for change in inside):
                continue
            lines = Span(source.line_starts[first - 1], source.line_starts[last] - 1)
            code = _unindented(_changed(lines, source, inside))
            if code is None:
                return []
            needs = max(change.needs for change in inside)
            edits.append(Edit(source.file, first, last, code, needs))
    return edits


def _by_lines(source: Source, changes: list[Change]) -> list[tuple[int, int, list[Change]]]:
    groups: list[tuple[int, int, list[Change]]] = []
    for change in changes:
        first, last = (bisect.bisect_right(source.line_starts, at) for at in change.span)
        inside: list[Change] = []
        if groups and first <= groups[-1][1]:
            first, earlier_last, inside = groups.pop()
            last = max(last, earlier_last)
        groups.append((first, last, [*inside, change]))
    return groups


def _changed(span: Span, source: Source, changes: list[Change]) -> str:
    text, done = "", span.start
    for index, change in enumerate(changes):
        if done <= change.span.start and change.span.end <= span.end:
            text += source.data[done : change.span.start].decode()
            for part in change.parts:
                text += (
                    part if isinstance(part, str) else _changed(part, source, changes[index + 1 :])
                )
            done = change.span.end
    return text + source.data[done : span.end].decode()


def _unindented(lines: str) -> str | None:
    """None if its lines could not be shown as they are, or be moved without changing a string."""
    first, *rest = lines.split("\n")
    if rest and re.search(r"'''|\"\"\"|\\\n", lines):
        return None
    margin = first[: len(first) - len(first.lstrip())]
    moved = [
        re.sub(r"^\t+", lambda tabs: "    " * len(tabs[0]), one.removeprefix(margin))
        for one in rest
    ]
    shown = [first.strip(), *(one.rstrip() for one in moved)]
    return "\n".join(shown) if all(map(str.isprintable, shown)) else None
