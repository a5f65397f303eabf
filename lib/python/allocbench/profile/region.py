"""The times at which the program was inside the NVTX range that `--region` names."""

import bisect
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from allocbench._support.errors import InputError
from allocbench.profile.log import read_lines

_EDGE = re.compile(rb"([+-])(\d{1,19})\s*")


class Region:
    """It holds every thread's and process's calls while any of them is inside the range."""

    def __init__(self, name: str, visits: Iterable[tuple[int, int]]) -> None:
        self.name = name
        self.visits = 0
        self._edges: list[int] = []  # starts and ends by turns
        for start, end in sorted(visits):
            self.visits += 1
            if self._edges and start <= self._edges[-1]:
                self._edges[-1] = max(self._edges[-1], end)
            else:
                self._edges += [start, end]
        self.duration = sum(self._edges[1::2]) - sum(self._edges[::2])

    def __contains__(self, time: int) -> bool:
        return bisect.bisect_right(self._edges, time) % 2 == 1


def read_region(folder: Path, name: str, last_call: int) -> Region:
    """A range that never ended is taken to last until `last_call`."""
    paths = sorted(folder.glob("*.ranges"))
    return Region(name, (visit for path in paths for visit in _visits(path, last_call)))


def _visits(path: Path, last_call: int) -> Iterator[tuple[int, int]]:
    edges = []
    for number, line in enumerate(read_lines(path), start=1):
        if edge := _EDGE.fullmatch(line):
            edges.append((int(edge[2]), edge[1]))
        elif line.strip():
            raise InputError(f"{path}: line {number} is damaged")
    starts = []
    for time, sign in sorted(edges):
        if sign == b"+":
            starts.append(time)
        elif starts:  # a forked child may end a range that its parent began
            yield starts.pop(), time
    yield from ((start, max(start, last_call)) for start in starts)
