"""Loads an untrusted pickle of plain data.

With imports refused a pickle can call nothing, but a few bytes can still ask for gigabytes (a huge
memo index), for years of hashing (nested tuples as a key) or for a stack overflow. So it is loaded
and digested in a child process whose memory and time are limited in proportion to its size.
"""

import faulthandler
import io
import multiprocessing
import pickle
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NoReturn, TypeVar, cast

from allocbench._support.errors import InputError
from allocbench._support.text import shorten

Digest = TypeVar("Digest")

BASE_MEMORY = 256 << 20
MEMORY_PER_BYTE = 32  # real snapshots need about 12
MAX_MEMORY = 16 << 30
BASE_SECONDS = 3
BYTES_PER_SECOND = 2 << 20  # real snapshots load at ten times this
_TOO_COSTLY = "the pickle needs far more memory or time than a snapshot of its size; refused"


class _PlainDataUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise InputError(
            f"the pickle asks to import {shorten(f'{module}.{name}', 80)}, which a memory snapshot "
            "never needs; refused, and nothing was executed"
        )


def digest_pickle(data: bytes, digest: Callable[[object], Digest]) -> Digest:
    """Return `digest(value)` for the value pickled in `data`."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=_work, args=(data, digest, sender), daemon=True)
    child.start()
    sender.close()
    try:
        outcome = receiver.recv()
    except EOFError:
        outcome = InputError(_TOO_COSTLY)
    finally:
        receiver.close()
        child.kill()
        child.join()
    if isinstance(outcome, Exception):
        raise outcome
    return cast(Digest, outcome)


def _work(data: bytes, digest: Callable[[object], object], sender: Connection) -> None:
    _limit_resources(len(data))
    try:
        outcome = digest(_load(data))
    except MemoryError:
        outcome = InputError(_TOO_COSTLY)
    except (Exception, KeyboardInterrupt) as error:
        outcome = error
    sender.send(outcome)


def _load(data: bytes) -> object:
    try:
        return _PlainDataUnpickler(io.BytesIO(data)).load()
    except (InputError, MemoryError):
        raise
    except Exception as error:  # the unpickler raises nearly any type on bad bytes
        cause = shorten(str(error), 100)
        raise InputError(f"not a pickle, or a truncated or damaged one ({cause})") from error


def _limit_resources(size: int) -> None:
    import resource  # Unix only, and the other commands must work without it

    limits = {resource.RLIMIT_CORE: 0, resource.RLIMIT_CPU: BASE_SECONDS + size // BYTES_PER_SECOND}
    usage = Path("/proc/self/statm")
    if usage.exists():
        in_use = int(usage.read_text().split()[0]) * resource.getpagesize()
        limits[resource.RLIMIT_AS] = in_use + min(BASE_MEMORY + MEMORY_PER_BYTE * size, MAX_MEMORY)
    for kind, wanted in limits.items():
        current, _ = resource.getrlimit(kind)
        limit = wanted if current == resource.RLIM_INFINITY else min(wanted, current)
        resource.setrlimit(kind, (limit, limit))
    faulthandler.disable()
