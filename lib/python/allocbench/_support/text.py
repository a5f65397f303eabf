"""Keeps users' text inert in a terminal or in Markdown, and lays out tables."""

import os
import re
import sys
import textwrap
from collections.abc import Collection, Sequence

Table = list[Sequence[str]]  # the first row is the header

# Control characters, line separators, direction overrides, and what XML or UTF-8 cannot hold.
_UNPRINTABLE = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
_WIDEST_PADDING = 100


def printable(text: str) -> str:
    """Spell out the characters that a terminal or a parser would act on."""
    if text.isprintable():
        return text
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def shorten(text: str, width: int) -> str:
    """Cut the middle out of a long text, as names tend to differ at their ends."""
    if len(text) <= width:
        return text
    tail = (width - 1) // 2
    return f"{text[: width - 1 - tail]}…{text[-tail:]}"


def markdown_code(text: str) -> str:
    """A code span for a table cell: no markup, link, mention or emoji takes effect in it."""
    text = re.sub(r"(\\*)\|", r"\1\1\\|", printable(text))
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    padding = " " if "`" in text else ""
    return f"{fence}{padding}{text}{padding}{fence}" if text else ""


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def table(rows: Sequence[Sequence[str]], right: Collection[int] = ()) -> str:
    """Align rows in columns; those numbered in `right` are flush right."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [min(max(map(len, column)), _WIDEST_PADDING) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join(
            cell.rjust(width) if index in right else cell.ljust(width)
            for index, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in cells
    )


def wrapped(text: str, width: int, lead: str = "", *, breaks_words: bool = True) -> str:
    """`text` after `lead`, and wrapped under itself."""
    return textwrap.fill(
        printable(text),
        width,
        initial_indent=lead,
        subsequent_indent=" " * len(lead),
        break_on_hyphens=False,
        break_long_words=breaks_words,
    )


def notice(message: str) -> None:
    """Progress and notices go to standard error."""
    print("allocbench:", "\n".join(map(printable, message.split("\n"))), file=sys.stderr)


def emit(result: str) -> None:
    """Print a result. A reader that leaves early, as `head` does, must not change the verdict."""
    try:
        print(result, flush=True)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
