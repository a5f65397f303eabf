"""Who wins where, as text for a terminal and as HTML."""

import html
import textwrap
from collections.abc import Iterator

from allocbench._support.text import Table, printable, table, wrapped
from allocbench.results.run import Run
from allocbench.results.standings import Sheet, Standings, standings_of

WIDTH = 120
_PART = 200  # lines
# lib/bench/table.cpp says the same, and has the rates in its rows.
LEGEND = (
    "A ratio is a strategy's time over the fastest's, and ≈ is too close to call. "
    "A time in brackets is not ranked, being on another clock or cache. Rates are the fastest's."
)


def as_text(run: Run, width: int | None = None, rivals_only: bool = False) -> str:
    """Each group's tables and what they show. With `rivals_only`, each that has two strategies."""
    groups = [one for one in standings_of(run).values() if one.has_rivals or not rivals_only]
    blocks = [group_text(group, width or WIDTH) for group in groups]
    if any(group.has_rivals for group in groups):
        blocks.append(wrapped(LEGEND, width or WIDTH))
    return "\n".join(f"{block}\n" for block in blocks)


def as_html(run: Run) -> str:
    """The same, as a fragment that needs no style sheet."""
    groups = standings_of(run).values()
    legend = _tag("p", LEGEND) if any(group.has_rivals for group in groups) else ""
    return "".join(map(group_html, groups)) + legend


def group_text(group: Standings, width: int, whole: bool = False) -> str:
    """Many points are cut down to a sample, unless `whole`."""
    blocks: list[str] = []
    for sheet in group.sheets(whole):
        pieces = (table(piece, range(len(piece[0]))) for piece in _pieces(sheet, width - 2))
        lines = [wrapped(sheet.title, width), textwrap.indent("\n\n".join(pieces), "  ")]
        if not blocks:
            lines += [wrapped(one, width, "  - ") for one in group.remarks + group.notes()]
        blocks.append("\n".join(lines))
    return "\n\n".join(blocks)


def group_html(group: Standings, whole: bool = False) -> str:
    times, *counters = ("".join(_html_tables(sheet)) for sheet in group.sheets(whole))
    remarks = "".join(_tag("li", remark) for remark in group.remarks + group.notes())
    return f"{times}<ul>{remarks}</ul>{''.join(counters)}"


def _html_tables(sheet: Sheet) -> Iterator[str]:
    """A long one comes in parts, so that a browser can leave those out of sight for later."""
    headings, *lines = sheet.table
    head = _tag("caption", sheet.title) + f"<tr>{''.join(_tag('th', one) for one in headings)}</tr>"
    for start in range(0, len(lines), _PART):
        body = "".join(f"<tr>{''.join(map(_cell, line))}</tr>\n" for line in lines[start:][:_PART])
        yield f"<div><table>{head}{body}</table></div>"


def _pieces(sheet: Sheet, width: int) -> Iterator[Table]:
    """A table that is too wide goes on below, with the columns that name the point again."""
    widths = [2 + max(map(len, column)) for column in zip(*sheet.table, strict=True)]
    room = width + 2 - sum(widths[: sheet.keys])
    start = sheet.keys
    for end in range(start + 1, len(widths) + 1):
        if end == len(widths) or sum(widths[start : end + 1]) > room:
            yield [(*line[: sheet.keys], *line[start:end]) for line in sheet.table]
            start = end


def _cell(text: str) -> str:
    return f"<td><b>{text}</b></td>" if text in ("1×", "failed") else _tag("td", text)


def _tag(name: str, text: str) -> str:
    return f"<{name}>{html.escape(printable(text))}</{name}>"
