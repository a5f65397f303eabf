"""The lines that `check` and `fleet` print."""

import textwrap

from allocbench._support.text import printable

_WIDTH = 120


def labelled(label: str, text: str, label_width: int) -> str:
    """Wrapped beside its label. Names and paths are never broken, so they can be searched for."""
    lead = f"  {label:{label_width}}"
    wrapper = textwrap.TextWrapper(
        _WIDTH, lead, " " * len(lead), break_on_hyphens=False, break_long_words=False
    )
    return wrapper.fill(printable(text))
