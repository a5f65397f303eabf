"""Finds Google Benchmark's JSON in a file as people have it: in any UTF, among log lines."""

import json
import re
from collections.abc import Callable, Iterable
from typing import Any

from allocbench._support.errors import InputError
from allocbench.results.nvbench import from_nvbench, is_nvbench

_RESULTS_START = re.compile(
    r'\{\s*"(?:(?:context|benchmarks)"\s*:\s*[{\[]|meta"\s*:\s*\{\s*"argv")'
)
_ANY_START = re.compile(r'^[ \t]*(?:\{|\[\s*[{\["])', re.MULTILINE)
_C_NON_FINITE = re.compile(r'": (?:-?nan|-NaN|-?inf)(?=,?\r?$)', re.MULTILINE)
_ENTRY_START = re.compile(rb'\{\s*"name":\s*"')
_NOT_TO_BE_CUT = (b"\\", b'"error_occurred"', b'"benchmarks"')
_HOW_TO_WRITE = "write one with --benchmark_out=FILE --benchmark_out_format=json"


def parse_document(data: bytes) -> dict[str, Any]:
    """The top-level object, which has a `benchmarks` list. NVBench's is converted."""
    text = _C_NON_FINITE.sub('": NaN', _decode(data)).rstrip()
    start = _find_start(text)
    try:
        document, end = json.JSONDecoder(strict=False).raw_decode(text, start)
    except json.JSONDecodeError as error:
        if "}" not in text[error.pos :]:
            raise InputError(
                f"truncated: the JSON stops at line {error.lineno}. "
                "Did the benchmark crash, or is it still running?"
            ) from error
        raise InputError(
            f"invalid JSON at line {error.lineno}, column {error.colno}: {error.msg}"
        ) from error
    except (RecursionError, ValueError) as error:
        raise InputError("invalid JSON: nested too deeply, or a number is too long") from error
    if not isinstance(document, dict) or not isinstance(document.get("benchmarks"), list):
        raise InputError(f"JSON, but with no 'benchmarks' list; {_HOW_TO_WRITE}")
    if _RESULTS_START.search(text, end):
        raise InputError("holds more than one run; keep each run in a file of its own")
    if "machine_info" in document and "context" not in document:
        raise InputError(
            "pytest-benchmark's JSON, whose times do not wait for the GPU; "
            "time those tests with the gpu_benchmark fixture, and compare the suites with --pytest"
        )
    return from_nvbench(document) if is_nvbench(document) else document


def without_other_rows(
    data: bytes, prefixes: Iterable[str], wanted: Callable[[str], bool]
) -> bytes:
    """Cuts a file down to the wanted rows and its last, as parsing the rest is most of the cost.

    Those rows' names have one of the prefixes. A file that has a failed row, a second run, an
    escape or an unusual layout is returned whole.
    """
    first = _ENTRY_START.search(data)
    last = first and _ENTRY_START.match(data, data.rfind(b"{", 0, data.rfind(b'"name"')))
    if not (first and last) or any(data.find(mark, first.end()) > 0 for mark in _NOT_TO_BE_CUT):
        return data
    choices = b"|".join(re.escape(prefix.encode()) for prefix in prefixes)
    named = re.compile(_ENTRY_START.pattern + b'((?:%s)[^"]*)' % choices)
    pieces = [data[: first.start()]]
    for entry in named.finditer(data, first.start(), last.start()):
        following = _ENTRY_START.search(data, entry.end())
        if following and wanted(entry[1].decode(errors="replace")):
            pieces.append(data[entry.start() : following.start()])
    return b"".join([*pieces, data[last.start() :]])


def _decode(data: bytes) -> str:
    """As json.loads would, which cannot itself pass over the log lines."""
    if data.startswith(b"\x7fELF"):
        raise InputError("a program, not a result file; to compare it, it must be executable")
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise InputError(
            f"not valid {error.encoding.upper()} at byte {error.start:,}; "
            "if it is Google Benchmark's JSON, save it as UTF-8"
        ) from error


def _find_start(text: str) -> int:
    if match := _RESULTS_START.search(text) or _ANY_START.search(text):
        return match.start()
    if text.startswith("version https://git-lfs"):
        raise InputError("a Git LFS pointer, not the file itself; run git lfs pull")
    if re.search(r"^name,iterations,|^Benchmark +Time +CPU", text, re.MULTILINE):
        raise InputError(f"Google Benchmark's console or CSV output, not JSON; {_HOW_TO_WRITE}")
    raise InputError(f"not a Google Benchmark JSON file; {_HOW_TO_WRITE}")
