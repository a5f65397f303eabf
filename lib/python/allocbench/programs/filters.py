"""Google Benchmark's --benchmark_filter: reading one, and writing ones that select given rows."""

import re
import warnings
from collections.abc import Callable, Iterable, Iterator

from allocbench._support.errors import InputError

# One argument may not pass 128 KiB, and std::regex gives up on long patterns well before that.
MAX_FILTER_LENGTH = 16_000
_POSIX_CLASSES = {
    "alnum": "A-Za-z0-9",
    "alpha": "A-Za-z",
    "blank": r" \t",
    "cntrl": r"\x00-\x1f\x7f",
    "digit": "0-9",
    "graph": "!-~",
    "lower": "a-z",
    "print": " -~",
    "punct": r"!-/:-@\[-`{-~",
    "space": r"\s",
    "upper": "A-Z",
    "xdigit": "0-9A-Fa-f",
}


def matcher(pattern: str) -> Callable[[str], bool]:
    """Whether a filter selects a name. A leading minus negates it."""
    if pattern in ("", "all"):
        return lambda name: True
    negated = pattern.startswith("-")
    translated = re.sub(
        r"\[:(\w+):\]", lambda match: _POSIX_CLASSES.get(match[1], match[0]), pattern[negated:]
    )
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)  # about `[[` and `--` in a set
            regex = re.compile(translated)
    except (re.error, RecursionError, OverflowError) as error:
        raise InputError(f"the filter '{pattern}' is not a regular expression: {error}") from error
    return lambda name: bool(regex.search(name)) != negated


def exact_filters(names: Iterable[str]) -> Iterator[str]:
    """POSIX extended expressions that together select exactly `names`."""
    batch: list[str] = []
    length = 0
    for name in dict.fromkeys(names):
        escaped = re.sub(r"[.\[\\()*+?{|^$]", r"\\\g<0>", name)
        if batch and length + len(escaped) > MAX_FILTER_LENGTH:
            yield f"^({'|'.join(batch)})$"
            batch, length = [], 0
        batch.append(escaped)
        length += len(escaped) + 1
    if batch:
        yield f"^({'|'.join(batch)})$"
