"""What a user gives for one point, as the settings of each strategy."""

from collections.abc import Mapping
from typing import Any

from allocbench.timing.parameters import stated_values
from allocbench.timing.sampling import Job

Settings = Mapping[str, Any]


class Workload:
    """An operation, or a dict of strategies, with settings of `measure` that hold for it alone.

    They replace those of a Workload around it, and the sweep's. Counters are added to theirs.
    """

    def __init__(self, operation: object, /, **settings: Any) -> None:
        self.operation, self.settings = operation, settings


def settings_of(given: object, settings: Settings, name: str = "") -> dict[str, Settings]:
    """The arguments of each strategy's Job. A lone callable is called `name`.

    The "operation" is None for a strategy that is left out.
    """
    if isinstance(given, Workload):
        counters = {**(settings.get("counters") or {}), **(given.settings.get("counters") or {})}
        merged = {**settings, **given.settings, "counters": counters}
        return settings_of(given.operation, merged, name)
    if callable(given) or not isinstance(given, Mapping):
        return {name: {**settings, "operation": given}}
    found: dict[str, Settings] = {}
    for key, strategy in zip(stated_values("strategy", given), given.values(), strict=True):
        found |= settings_of(strategy, settings, str(key))
    return found


def job_of(settings: Settings) -> Job | None:
    """Raises TypeError or ValueError for what `measure` would refuse."""
    return None if settings["operation"] is None else Job(**settings)
