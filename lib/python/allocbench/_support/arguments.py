"""Types of command-line values."""

import argparse
import math
from collections.abc import Callable


def percentage(text: str) -> float:
    number = float(text.removesuffix("%"))
    if not 0 <= number < math.inf:
        raise argparse.ArgumentTypeError(f"{text} is not a percentage of zero or more")
    if 0 < number < 1 and not text.endswith("%"):
        raise argparse.ArgumentTypeError(
            f"{text} is ambiguous: write {100 * number:g}% or {number:g}%"
        )
    return number / 100


def bounded(kind: type[float], low: float, high: float) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not low <= (value := kind(text)) <= high:
            raise argparse.ArgumentTypeError(f"{text} is not between {low:g} and {high:g}")
        return value

    return number


seconds = bounded(float, 0.001, 1e6)
