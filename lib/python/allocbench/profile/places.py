"""Finds the line of a user's own code in a call site's stacks."""

import os
import re
import subprocess
from collections.abc import Iterable
from pathlib import PurePath
from typing import NamedTuple

from allocbench._support.text import notice, shorten
from allocbench.profile.log import Site

_LIBRARY_MODULE = re.compile(
    r"lib(allocbench_profiler|cu(pti|da|dart|blas|blasLt|dnn|fft|rand|solver|sparse)|nccl|nv\w+"
    r"|torch|c10|c|pthread|stdc\+\+)[-_.]"
)
_LIBRARY_HEADER = re.compile(r"/include/(c\+\+|cccl|thrust|cub|allocbench|rmm)/|/cuda_runtime\.h$")
# Without lines, only its name tells a function of the static runtime or of a header library.
_LIBRARY_FUNCTION = re.compile(
    r"\?\?|_start$|(__|lib)?cuda(rt|[A-Z])|([^(<]* )?(thrust|cub|allocbench|rmm|std)::|cudaError "
)
_INSTALLED_PYTHON = re.compile(r"/(site|dist)-packages/|/lib(64)?/python3\.\d+/|^<frozen ")
_ADDRESS = re.compile(r"^0x([0-9a-f]+)\n", re.MULTILINE)
_SOURCE_LINE = re.compile(r"(.+):(\d+)( \(discriminator \d+\))?")
_ADDR2LINE_SECONDS = 60


class Place(NamedTuple):
    function: str = ""
    file: str = ""
    line: int = 0  # 0 if unknown; `file` is then the executable or library

    def __str__(self) -> str:
        file = PurePath(self.file).name + (f":{self.line}" if self.line else "")
        name = self.function.replace("(anonymous namespace)::", "")
        function = shorten(name.partition("(")[0] or name, 60)
        return f"{file} in {function}" if function else file or "an unknown place"


# By "module+offset": the function there, and those it is inlined in.
Symbols = dict[str, list[Place]]


def _own_frames(site: Site) -> list[tuple[str, int]]:
    return [frame for frame in site.native if not _LIBRARY_MODULE.match(PurePath(frame[0]).name)]


def find_symbols(sites: Iterable[Site]) -> Symbols:
    offsets: dict[str, set[int]] = {}
    for site in sites:
        for module, offset in [] if site.python else _own_frames(site):
            offsets.setdefault(module, set()).add(offset)
    symbols: Symbols = {}
    for module, wanted in offsets.items():
        try:
            symbols |= _addr2line(module, wanted)
        except (OSError, subprocess.TimeoutExpired) as error:
            notice(f"call sites have no names, as addr2line (from binutils) failed: {error}")
            break
    return symbols


def _addr2line(module: str, offsets: set[int]) -> Symbols:
    answer = subprocess.run(
        ["addr2line", "--addresses", "--functions", "--inlines", "--demangle", f"--exe={module}"],
        input="".join(f"{offset:#x}\n" for offset in offsets).encode(),
        capture_output=True,
        timeout=_ADDR2LINE_SECONDS,
        check=False,  # a module that has gone just has no names
    )
    _, *parts = _ADDRESS.split(os.fsdecode(answer.stdout))
    symbols: Symbols = {}
    for offset, text in zip(parts[::2], parts[1::2], strict=True):
        lines = text.split("\n")
        places = symbols[f"{module}+{int(offset, 16):#x}"] = []
        for function, source in zip(lines[::2], lines[1::2], strict=False):
            known = _SOURCE_LINE.fullmatch(source)
            line = int(known[2]) if known else 0
            places.append(Place(function, known[1] if known and line else module, line))
    return symbols


def own_python_frame(site: Site) -> int | None:
    """The index of the innermost one that is not an installed package's."""
    files = (file for file, _, _ in site.python)
    return next((n for n, file in enumerate(files) if not _INSTALLED_PYTHON.search(file)), None)


def place_of(site: Site, symbols: Symbols) -> Place:
    """The innermost frame that is not a library's, or else the best that is known."""
    if site.python:
        file, line, function = site.python[own_python_frame(site) or 0]
        return Place(function, file, line)
    frames = _own_frames(site)
    for module, offset in frames:
        for place in symbols.get(f"{module}+{offset:#x}", ()):
            if not (
                _LIBRARY_HEADER.search(place.file)
                if place.line
                else _LIBRARY_FUNCTION.match(place.function)
            ):
                return place
    if not frames:
        return Place()
    # In a stripped program the first few are the static runtime's, and nothing says how many.
    module = frames[0][0]
    return Place(" < ".join([f"{at:#x}" for name, at in frames if name == module][:6]), module)
