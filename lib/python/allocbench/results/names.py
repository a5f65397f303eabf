"""The record of a row whose file states none: an older file, or another project's."""

import re

from allocbench.results.record import CANDIDATE, LIMIT, UNRANKED, RowRecord, Value

# lib/bench/records.cpp reads the names that users register by the same rule:
# tests/bench/figures.txt holds the cases for both.
_SUFFIX = re.compile(
    r"(manual|real|process)_time|(min_time|min_warmup_time|iterations|repeats):[\d.]+s?|"
)
_NAMED_VALUE = re.compile(r"[^:]+:[^:]+")
_QUANTITY = re.compile(r"-?\d([\d.x]*\d)?([KMGT]iB|[kKMGT]?B|[num]?s)?", re.ASCII)
_NUMBER = re.compile(r"-?\d{1,19}(\.\d+)?", re.ASCII)
# Of the built-in rows, by group and strategy.
_ROLES = {
    LIMIT: re.compile(r"(.*/)?(layout/[^/]+/memcpy|transfer/[^/]+/link)"),
    UNRANKED: re.compile(
        r"(.*/)?((timer|latency)/[^/]+/[^/]+|overlap/add_spoiled/[^/]+|copy/[^/]+/register_each"
        r"|(create|alloc|replay)/[^/]+/(arena|pool\w*_offline))"
    ),
}


def record_from_name(name: str) -> RowRecord:
    """Reads group/strategy/parameters, where the group has at least two parts.

    Any other name, such as `BM_sort/1024/threads:4`, is a group with no strategy.
    """
    first, *rest = name.split("/")
    words = [first, *(part for part in rest if not _SUFFIX.fullmatch(part))]
    is_whole = len(words) > 3 and words[-1] == "all"  # as a replayed trace is
    if is_whole:
        words.pop()
    values: list[str] = []
    while len(words) > 1 and (_NAMED_VALUE.fullmatch(words[-1]) or _QUANTITY.fullmatch(words[-1])):
        values.append(words.pop())
    path, parameters = "/".join(words), _parameters(values[::-1])
    if len(words) < 3 or not (is_whole or values):
        return RowRecord(path, parameters=parameters)
    role = next((role for role, rows in _ROLES.items() if rows.fullmatch(path)), CANDIDATE)
    return RowRecord("/".join(words[:-1]), words[-1], role, parameters)


def record_from_sweep(name: str, role: str) -> RowRecord:
    """Reads group/strategy/axis:value/..., as a C++ sweep names its rows."""
    words = name.removesuffix("/manual_time").split("/")
    values: list[str] = []
    while len(words) > 2 and ":" in words[-1]:
        values.append(words.pop())
    return RowRecord("/".join(words[:-1]), words[-1], role, _parameters(values[::-1]))


def _parameters(parts: list[str]) -> dict[str, Value]:
    """A value with no name is the size if it is the only one, and otherwise goes by position."""
    unnamed = "size" if sum(":" not in part for part in parts) == 1 else ""
    parameters: dict[str, Value] = {}
    for part in parts:
        name, _, text = part.rpartition(":")
        if not (name := name or unnamed) or name in parameters:
            name = f"arg{len(parameters)}"
        number = _NUMBER.fullmatch(text)
        parameters[name] = text if not number else float(text) if number[1] else int(text)
    return parameters
