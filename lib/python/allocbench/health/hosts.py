"""The hosts that a user expects, written as for Slurm or in a hostfile."""

import itertools
import math
import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from allocbench._support.errors import InputError
from allocbench._support.files import read_input
from allocbench._support.text import shorten

MAX_HOSTS = 100_000
_MAX_FILE_BYTES = 8 << 20
_MAX_WORD = 1 << 16  # a name with its ranges
_WORD = re.compile(r"(?:\[[^\[\]]*\]|[^\s,;])+")
_SETTING = re.compile(r"\s[\w-]+\s*=\s*\S+")  # as in Open MPI's "node1 slots=8"
_NAME = re.compile(r"[\w.-]{1,253}")
_SPAN = re.compile(r"\s*([0-9]{1,9})(?:-([0-9]{1,9}))?\s*")
_ADDRESS = re.compile(r"[\d.]+")


def expected_hosts(lists: Sequence[str], hostfile: Path | None) -> list[str]:
    sources = [("--expect", text) for text in lists]
    if hostfile:
        try:
            lines = read_input(hostfile, _MAX_FILE_BYTES).decode("utf-8-sig").splitlines()
        except UnicodeDecodeError as error:
            raise InputError(f"{hostfile}: not valid UTF-8; save it in that encoding") from error
        sources += [(f"{hostfile}, line {n}", line) for n, line in enumerate(lines, start=1)]
    hosts: dict[str, None] = {}
    named = 0
    for source, text in sources:
        for word in _WORD.findall(_SETTING.sub("", text.partition("#")[0])):
            try:
                # MPICH writes "node1:8".
                names = _expand(re.sub(r":\d+$", "", word).strip("\"'"), MAX_HOSTS - named)
            except InputError as error:
                raise InputError(f"{source}: '{shorten(word, 60)}' {error}") from error
            named += len(names)
            hosts.update(dict.fromkeys(names))
    if sources and not hosts:
        raise InputError(f"{hostfile or '--expect'}: names no host")
    return list(hosts)


def _expand(word: str, most: int) -> list[str]:
    if len(word) > _MAX_WORD:
        raise InputError(f"is longer than the limit of {_MAX_WORD:,} characters")
    pieces = re.split(r"\[([^\[\]]*)\]", word)
    spans = [[_SPAN.fullmatch(span) for span in piece.split(",")] for piece in pieces[1::2]]
    ranges = [
        [(range(int(span[1]), int(span[2] or span[1]) + 1), len(span[1])) for span in own if span]
        for own in spans
    ]
    sound = all(map(all, spans)) and all(numbers for own in ranges for numbers, _ in own)
    if not sound or not _NAME.fullmatch("0".join(pieces[::2])):
        raise InputError("is not a host's name, or a range such as node[01-20,25]")
    if math.prod(sum(len(numbers) for numbers, _ in own) for own in ranges) > most:
        raise InputError(f"brings the list past the limit of {MAX_HOSTS:,} hosts")
    choices = [[piece] for piece in pieces]
    choices[1::2] = [[f"{n:0{width}}" for numbers, width in own for n in numbers] for own in ranges]
    return ["".join(parts) for parts in itertools.product(*choices)]


def absent(expected: Iterable[str], seen: Collection[str]) -> list[str]:
    """`node1` is `node1.example.org`, but two names with different domains are two hosts."""
    whole = {host.lower() for host in seen}
    known = whole | set(map(_without_domain, whole))
    return [
        host
        for host in expected
        if host.lower() not in known and _without_domain(host.lower()) not in whole
    ]


def _without_domain(host: str) -> str:
    return host if _ADDRESS.fullmatch(host) else host.partition(".")[0]
