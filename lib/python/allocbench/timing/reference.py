"""Checks the strategies of a point against the one that is the reference.

Strategies share their buffers, and may work in place. So each is called on the arrays as they were
made, and those are put back afterwards. Memory that already holds the right answer would let a
strategy pass without writing it: `_Reference.check` rules that out.
"""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, NamedTuple

from allocbench._support.text import count
from allocbench.timing.arrays import (
    arrays_used_by,
    assign,
    block_of,
    copy_of,
    difference,
    equal_elements,
    scrub_free_memory,
    values_in,
)
from allocbench.timing.failures import error_text, gpu_fault
from allocbench.timing.sampling import Job, wait_for_gpus


class Verdict(NamedTuple):
    """Both are empty for a strategy that is right."""

    error: str = ""
    note: str = ""  # why it could not be checked


class WrongResult(Exception):
    """A strategy does not give what the reference gives."""


def same_random_numbers(wanted: bool = True) -> AbstractContextManager[object]:
    """What PyTorch draws in the block, it draws again after it."""
    if (torch := sys.modules.get("torch")) is None or not wanted:
        return nullcontext()
    gpus = [torch.cuda.current_device()] if torch.cuda.is_available() else []
    return torch.random.fork_rng(gpus)  # type: ignore[no-any-return]


def verdicts(
    jobs: Mapping[str, Job], reference: str, tolerance: float | None
) -> dict[str, Verdict]:
    """By strategy. They end at one that faults, as CUDA is then unusable."""
    if reference not in jobs:
        return dict.fromkeys(jobs, Verdict(note="unchecked: the reference did not run here"))
    try:
        right = _Reference(jobs[reference], tolerance)
    except Exception as error:
        if gpu_fault():
            return {reference: Verdict(error=error_text(error))}
        return dict.fromkeys(jobs, _unchecked("the reference", error)) | {reference: Verdict()}
    found = dict.fromkeys(jobs, Verdict())
    for name in (name for name in jobs if name != reference):
        try:
            right.check(jobs[name])
        except WrongResult as error:
            found[name] = Verdict(error=f"wrong result: {error}")
        except Exception as error:
            if gpu_fault():
                return {name: Verdict(error=error_text(error))}
            # The check's own copies take memory. A strategy that raises will again when timed.
            found[name] = _unchecked("the check", error)
    return found


def _unchecked(culprit: str, error: Exception) -> Verdict:
    cause = error_text(error, 80).replace("; ", ", ")  # a semicolon would end the note
    return Verdict(note=f"unchecked: {culprit} failed with {cause}")


class _Reference:
    """Calls `reference` to learn the right results. Raises what it does, or ValueError."""

    def __init__(self, reference: Job, tolerance: float | None) -> None:
        self._reference, self._tolerance = reference, tolerance
        self._arrays = arrays_used_by(_calls(reference))
        with _Call(reference).made() as call:
            changed = call.changed()
            self._returns = bool(call.returned) and not (changed and _is_status(call.returned))
            self._results = call.returned if self._returns else changed
            self._expected = list(map(copy_of, self._results))
        if not self._results:
            raise ValueError("it returns no array or number, and changes no array")
        try:
            with _Call(reference).made() as call:
                self._matching(call)
        except WrongResult:
            raise ValueError("it gives another result each time") from None

    def check(self, strategy: Job) -> None:
        """Raises WrongResult, or what the strategy does."""
        with _Call(strategy).made(expected=self._expected) as call:
            blocks = set(map(block_of, self._matching(call)))
            unproven = [one for one in call.partly_unchanged() if block_of(one) in blocks]
        if unproven and self._are_only_outputs(unproven):
            with _Call(strategy).made(blank=unproven) as call:
                self._matching(call)

    def _matching(self, call: "_Call") -> list[Any]:
        """The call's arrays that hold the expected results. Raises WrongResult if any is absent."""
        is_launch = _is_status(call.returned) and not _is_status(self._expected)
        if self._returns and call.returned and not is_launch:
            if len(call.returned) != len(self._expected):
                found, wanted = count(len(call.returned), "value"), len(self._expected)
                raise WrongResult(f"it returns {found}, and the reference {wanted:,}")
            choices = [[one] for one in call.returned]
        else:
            changed = call.changed()
            choices = [self._places(one, call, changed) for one in self._results]
        return list(map(self._match, choices, self._expected))

    def _places(self, result: Any, call: "_Call", changed: list[Any]) -> list[Any]:
        """Where a call may have put that result of the reference's."""
        if _among(result, changed) or (_among(result, call.arrays) and not changed):
            return [result, *call.returned]
        own = (one for one in call.arrays if not _among(one, self._arrays))
        return [*call.returned, *changed] or list(own)

    def _match(self, choices: Sequence[Any], expected: Any) -> Any:
        faults = []
        for one in sorted(choices, key=lambda one: tuple(one.shape) != tuple(expected.shape)):
            if not (fault := difference(one, expected, self._tolerance)):
                return one
            faults.append(fault)
        raise WrongResult(faults[0] if faults else "it returns no array, and changes none")

    def _are_only_outputs(self, arrays: Sequence[Any]) -> bool:
        """They are inputs too if the reference needs what they hold, in them or in its own copy."""
        twins = [
            own for own in self._arrays if any(not difference(own, one, None) for one in arrays)
        ]
        try:
            with _Call(self._reference).made(blank=[*arrays, *twins]) as call:
                self._matching(call)
        except Exception:
            return False
        return True


class _Call:
    """One call of a strategy, after its `setup`."""

    def __init__(self, strategy: Job) -> None:
        self._calls = _calls(strategy)
        self.arrays = arrays_used_by(self._calls)
        self.returned: list[Any] = []

    @contextmanager
    def made(self, blank: Sequence[Any] = (), expected: Sequence[Any] = ()) -> Iterator["_Call"]:
        """At its end, every array is as it was.

        It first zeroes the arrays in `blank`, and free blocks that may still hold `expected`.
        """
        wait_for_gpus()
        self._before = {id(one): (one, copy_of(one)) for one in [*self.arrays, *blank]}
        try:
            for array in blank:
                assign(array, 0)
            for size in {one.nbytes for one in expected}:
                scrub_free_memory([*expected, *self.arrays], size)
            with same_random_numbers():
                for call in self._calls:
                    wait_for_gpus()
                    result = call()
            wait_for_gpus()
            self.returned = values_in(result)
            yield self
        finally:
            for array in self.changed():
                assign(array, self._before[id(array)][1])
            self._before.clear()
            wait_for_gpus()

    def changed(self) -> list[Any]:
        return [now for now, then in self._before.values() if not _is_same(now, then)]

    def partly_unchanged(self) -> Iterator[Any]:
        """The arrays in which an element other than zero is what it was before the call."""
        for now, then in self._before.values():
            if now.shape == then.shape and ((now == then) & (then != 0)).any():
                yield now


def _calls(strategy: Job) -> list[Any]:
    return [call for call in (strategy.setup, strategy.operation) if call is not None]


def _is_status(values: Sequence[Any]) -> bool:
    """A lone integer, such as a C function returns beside the arrays that it writes."""
    return len(values) == 1 and values[0].shape == () and str(values[0].dtype) == "int64"


def _is_same(now: Any, then: Any) -> bool:
    return now.shape != then.shape or bool(equal_elements(now, then).all())


def _among(array: Any, arrays: Sequence[Any]) -> bool:
    return any(array is one for one in arrays)
