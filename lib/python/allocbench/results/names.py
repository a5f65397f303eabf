"""Splits a benchmark's name into family, case, strategy and size."""

import re
from dataclasses import dataclass

_SUFFIX = re.compile(
    r"(manual|real|process)_time|(min_time|min_warmup_time|iterations|repeats):[\d.]+s?"
)
_QUANTITY = re.compile(r"(?:\w+:)?(\d{1,20}(?:\.\d{1,9})?)([KMGT]iB|[kKMGT]?B|[num]?s)?")
_SHAPE = re.compile(r"\d{1,12}(?:x\d{1,12}){1,8}")
# lib/bench/size.cpp writes the sizes: tests/bench/figures.txt holds the cases for both.
_SCALES: dict[str, int] = {
    "": 1,
    "B": 1,
    "kB": 1000,
    **{f"{prefix}B": 1000 ** (power + 1) for power, prefix in enumerate("KMGT")},
    **{f"{prefix}iB": 1024 ** (power + 1) for power, prefix in enumerate("KMGT")},
    **{f"{prefix}s": 1000**power for power, prefix in enumerate(("n", "u", "m", ""))},
}


@dataclass(frozen=True, slots=True)
class Name:
    family: str  # with any prefix
    case: str  # empty unless the name has all four parts
    strategy: str
    size: str

    @property
    def kind(self) -> str:
        """The family without its prefix, or nothing for a name of another form."""
        return self.family.rpartition("/")[2] if self.case else ""

    @property
    def group(self) -> str:
        return f"{self.family}/{self.case}" if self.case else self.family

    @property
    def series(self) -> tuple[str, str]:
        return self.group, self.strategy


def size_value(size: str) -> float | None:
    """In bytes, elements, nanoseconds or as a count; None if `size` is not a quantity."""
    if match := _QUANTITY.fullmatch(size):
        return float(match[1]) * _SCALES[match[2] or ""]
    if _SHAPE.fullmatch(size):
        elements = 1.0
        for extent in size.split("x"):
            elements *= int(extent)
        return elements
    return None


def parse_name(name: str) -> Name:
    """Other projects' names, such as `BM_sort/1024/threads:4`, are split as well as they allow."""
    first, *rest = name.split("/")
    rest = [part for part in rest if not _SUFFIX.fullmatch(part)]
    threads = [rest.pop()] if rest and rest[-1].startswith("threads:") else []
    sized = bool(rest) and (rest[-1] == "all" or size_value(rest[-1]) is not None)
    size = rest.pop() if sized else ""
    if sized and not threads and len(rest) >= 2 and size_value(rest[-1]) is None:
        return Name("/".join([first, *rest[:-2]]), rest[-2], rest[-1], size)
    return Name(first, "", "/".join(rest + threads), size)
