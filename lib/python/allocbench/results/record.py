"""What a row is: its group, strategy, role and parameters."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

CANDIDATE, LIMIT, UNRANKED = ROLES = "candidate", "limit", "unranked"
Value = bool | int | float | str

_AMOUNT = re.compile(
    r"(-?\d{1,20}(?:\.\d{1,30})?(?:e[+-]\d\d)?)([KMGT]iB|[kKMGT]?B|[kKMGT]|[num]?s)?"
)
_SHAPE = re.compile(r"\d{1,12}(?:x\d{1,12}){1,8}")
# lib/bench/size.cpp writes the sizes: tests/bench/figures.txt holds the cases for both.
_SCALES: dict[str, int] = {
    "": 1,
    "B": 1,
    "kB": 1000,
    "k": 1024,
    **{prefix: 1024 ** (power + 1) for power, prefix in enumerate("KMGT")},
    **{f"{prefix}B": 1000 ** (power + 1) for power, prefix in enumerate("KMGT")},
    **{f"{prefix}iB": 1024 ** (power + 1) for power, prefix in enumerate("KMGT")},
    **{f"{prefix}s": 1000**power for power, prefix in enumerate(("n", "u", "m", ""))},
}


@dataclass(frozen=True, slots=True)
class RowRecord:
    """Rows compete when their group and parameters are equal."""

    group: str
    strategy: str = ""  # a row without one is not ranked
    role: str = CANDIDATE
    parameters: Mapping[str, Value] = field(default_factory=dict, hash=False)

    @classmethod
    def from_json(cls, stated: object) -> "RowRecord | None":
        """From an entry's member `allocbench`. None if that holds no record."""
        match stated:
            case {
                "group": str(group),
                "strategy": str(strategy),
                "role": str(role),
                "parameters": dict(parameters),
            }:
                values = {name: _scalar(value) for name, value in parameters.items()}
                return cls(group, strategy, role if role in ROLES else UNRANKED, values)
        return None

    @property
    def point(self) -> str:
        """The parameters for people: "4KiB", or "m:128 n:256"."""
        return point_text(self.parameters)

    @property
    def family(self) -> str:
        """The group less its last part."""
        return self.group.rpartition("/")[0] or self.group

    @property
    def kind(self) -> str:
        """The family without its prefix. Nothing unless the row has a strategy and a family."""
        return self.family.rpartition("/")[2] if self.strategy and "/" in self.group else ""

    @property
    def case(self) -> str:
        """The group's last part, or nothing for a row with no strategy."""
        return self.group.rpartition("/")[2] if self.strategy else ""


def _scalar(value: object) -> Value:
    return value if isinstance(value, Value) else str(value)


def value_text(value: Value) -> str:
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def point_text(parameters: Mapping[str, Value]) -> str:
    texts = ((name, value_text(value)) for name, value in parameters.items())
    return " ".join(text if name == "size" else f"{name}:{text}" for name, text in texts)


def size_value(size: Value) -> float | None:
    """In bytes, elements, nanoseconds or as a count; None if `size` is not a quantity."""
    if not isinstance(size, str):
        return float(size) if abs(size) < 1e30 else None
    if match := _AMOUNT.fullmatch(size):
        return float(match[1]) * _SCALES[match[2] or ""]
    if _SHAPE.fullmatch(size):
        return math.prod(map(float, size.split("x")))
    return None
