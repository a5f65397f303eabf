"""Results that stand for work which is not done yet, and so would not be timed."""

import concurrent.futures
import io
import multiprocessing.pool
import subprocess
import sys
import threading
from collections.abc import AsyncIterator, Awaitable, Coroutine, Iterator
from multiprocessing.process import BaseProcess

_DEFERRED = (
    Iterator,  # a generator, `map`, `zip`, and all of itertools
    AsyncIterator,
    Awaitable,
    concurrent.futures.Future,
    multiprocessing.pool.AsyncResult,
    threading.Thread,
    BaseProcess,
    subprocess.Popen,
)


def refuse_deferred_work(result: object) -> None:
    """Raises TypeError if `result`, or anything in its lists, tuples, sets and dicts, is such."""
    futures = sys.modules.get("torch.futures")
    kinds = (*_DEFERRED, futures.Future.__base__) if futures else _DEFERRED
    found = [one for one in _leaves(result) if isinstance(one, kinds)]
    found = [one for one in found if not isinstance(one, io.IOBase)]  # a file is an iterator too
    for one in found:
        if isinstance(one, Coroutine):
            one.close()  # or Python warns that it was never awaited
    if found:
        raise TypeError(
            f"the operation returned a {type(found[0]).__name__}, whose work would not be timed: "
            "run it to its end inside the operation, and return its result"
        )


def _leaves(result: object) -> Iterator[object]:
    pending, seen = [result], set()
    while pending:
        if not isinstance(one := pending.pop(), list | tuple | set | dict):
            yield one
        elif id(one) not in seen:
            seen.add(id(one))
            pending += one.values() if isinstance(one, dict) else one
