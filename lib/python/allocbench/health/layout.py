"""The lines that `check` and `fleet` print."""

from allocbench._support.text import wrapped

_WIDTH = 120


def labelled(label: str, text: str, label_width: int) -> str:
    """Wrapped beside its label. Names and paths are never broken, so they can be searched for."""
    return wrapped(text, _WIDTH, f"  {label:{label_width}}", breaks_words=False)
