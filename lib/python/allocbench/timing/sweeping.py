"""`allocbench.sweep`: tells axes from settings, and goes through the points."""

import inspect
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from allocbench._support.text import count, notice
from allocbench.results.record import RowRecord, Value, point_text
from allocbench.timing.failures import gpu_fault
from allocbench.timing.parameters import parameter_value, stated_values
from allocbench.timing.point import Point
from allocbench.timing.progress import Progress
from allocbench.timing.sampling import Job, sampler
from allocbench.timing.sweep_result import Sweep, row_name

_OWN_SETTINGS = {"name": None, "reference": None, "tolerance": None, "progress": True}
_SETTINGS = {*_OWN_SETTINGS, *inspect.signature(Job).parameters} - {"operation", "_takes_turns"}

Axis = dict[Value, Any]  # each value, by what the results call it


def sweep(make: Callable[..., object], /, **axes: Any) -> Sweep:
    """Time every strategy at every point of the axes. The strategies of a point take turns.

    `make(**point)` returns a dict of callables by strategy. None leaves a point or a strategy out,
    and a `Workload` gives it settings. If `strategy` is an axis, `make` returns that one callable.

    A keyword that `make` names is an axis. Otherwise it may be a setting of `measure`, or:

    cache      ["hot", "cold"] gives both
    reference  the strategy whose results the others must give
    tolerance  the relative error allowed them; by default about half the digits of their type
    name       the rows' group; by default the name of `make`
    profile    True makes one call of each row for a profiler, in an NVTX range of its name
    progress   False prints nothing meanwhile

    What fails at a point goes to the result's `failures`. Ctrl-C returns what has been measured.
    Raises TypeError or ValueError for keywords that cannot be right.
    """
    plan = _Plan(make, axes)
    result = Sweep(sampler.start_run())
    total = math.prod(map(len, plan.axes.values()))
    progress = Progress(total)
    done, cause = 0, ""
    try:
        for stated in plan.points():
            if plan.own["progress"]:
                progress.show(done, f"{plan.group} {point_text(stated)}")
            plan.measure(stated, result)
            if fault := gpu_fault():
                cause = f"a fault at {point_text(stated)} has left CUDA unusable ({fault})"
                break
            done += 1
    except KeyboardInterrupt:
        cause = "interrupted"
    finally:
        progress.clear()
    if cause:
        result.stopped = f"Stopped after {done:,} of {count(total, 'point')}: {cause}."
        notice(result.stopped)
    if failures := result.failures:
        notice(f"{count(len(failures), 'row')} failed, the first with {failures[0].error}")
    if not cause and (absent := plan.always_left_out(result)):
        notice(f"left out at every point, as it was None: {', '.join(absent)}")
    return result


class _Plan:
    """The keywords, sorted out. `axes` lacks `strategy` and `cache`, which vary within a point."""

    def __init__(self, make: Callable[..., object], keywords: Mapping[str, Any]) -> None:
        if not callable(make):
            raise TypeError(f"make must be a function of the axes, not a {type(make).__name__}")
        signature = inspect.signature(make)
        self._make = make
        self.axes: dict[str, Axis] = {}
        self.own: dict[str, Any] = dict(_OWN_SETTINGS)
        self._settings: dict[str, Any] = {}
        self._seen: dict[str, None] = {}  # the strategies so far
        self._caches: list[str | None] = [None]
        for key, given in keywords.items():
            is_list = _is_list(given) and key not in ("counters", "other_streams", "stream")
            if key == "cache" and is_list and key not in signature.parameters:
                self._caches = [Job(int, cache=one).cache for one in _axis(key, given).values()]
            elif key in signature.parameters or key not in _SETTINGS or is_list:
                self.axes[key] = _axis(key, given)
            else:
                (self.own if key in self.own else self._settings)[key] = given
        try:
            signature.bind(**self.axes)
        except TypeError as error:
            raise TypeError(
                f"the axes ({', '.join(self.axes)}) do not suit make{signature}: {error}. "
                f"A setting takes one value, and is one of {', '.join(sorted(_SETTINGS))}"
            ) from None
        if self._settings.get("profile") is True:  # each row's range gets the row's name
            self._settings["profile"] = "sweep"
        Job(int, **self._settings)
        tolerance = self.own["tolerance"]
        if tolerance is not None and not (isinstance(tolerance, int | float) and tolerance >= 0):
            raise ValueError(f"tolerance must be a number from 0, not {tolerance!r}")
        self._strategies = self.axes.pop("strategy", None)
        self.group = str(self.own["name"] or parameter_value(getattr(make, "func", make), "sweep"))
        reference = self.own["reference"]
        self._reference = None if reference is None else str(parameter_value(reference, ""))

    def points(self) -> Iterator[dict[str, Value]]:
        for values in itertools.product(*self.axes.values()):
            yield dict(zip(self.axes, values, strict=True))

    def measure(self, stated: dict[str, Value], result: Sweep) -> None:
        values = {key: self.axes[key][value] for key, value in stated.items()}
        make = partial(self._make, **values)
        strategies = (self._strategies or {}).items()
        makers = {str(name): partial(make, strategy=value) for name, value in strategies}
        # A `make` that names the cache gets it, and so does the timer.
        own_cache = {"cache": stated["cache"]} if stated.get("cache") in ("hot", "cold") else {}

        def record(strategy: str, cache: str | None) -> RowRecord:
            return RowRecord(self.group, strategy, parameters=_with_cache(stated, cache))

        point = Point(
            makers or {"": make},
            self._settings | own_cache,
            self._caches,
            self._reference,
            self.own["tolerance"],
            lambda *cell: row_name(record(*cell)),
        )
        is_first = not any(self._seen)
        try:
            point.measure()
        finally:
            for cache, strategy in itertools.product(self._caches, point.strategies):
                if outcome := point.outcomes.get((strategy, cache)):
                    result._add(record(strategy, cache), _with_cache(values, cache), outcome)
        self._seen |= dict.fromkeys(point.strategies)
        if is_first and any(point.strategies) and self._reference not in (None, *point.strategies):
            raise ValueError(
                f"the reference {self._reference!r} is not one of {', '.join(point.strategies)}. "
                "Where it is to be left out, give None for it"
            )

    def always_left_out(self, result: Sweep) -> list[str]:
        ran = {cell.strategy for cells in (result.rows, result.failures) for cell in cells}
        absent = [name for name in self._seen if name and name not in ran]
        return absent if ran or absent else ["what make returned"]


def _with_cache(parameters: dict[str, Any], cache: str | None) -> dict[str, Any]:
    return parameters | {"cache": cache} if cache else parameters


def _is_list(given: object) -> bool:
    return isinstance(given, Iterable) and not isinstance(given, str | bytes | type)


def _axis(name: str, given: Any) -> Axis:
    values = list(given) if _is_list(given) else [given]
    if not values:
        raise ValueError(f"the axis {name} has no values")
    with suppress(TypeError):  # a value that is given twice is measured once, if it can be told
        values = [value for _, value in dict.fromkeys((type(one), one) for one in values)]
    return dict(zip(stated_values(name, values), values, strict=True))
