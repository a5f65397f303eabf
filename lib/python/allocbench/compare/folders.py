"""Two folders of programs: one comparison for each name, and one verdict on them all."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

from allocbench._support.errors import InputError
from allocbench._support.text import notice
from allocbench.compare.options import Options
from allocbench.compare.sides import Side
from allocbench.compare.verdict import Comparison, Status, Verdict, worst_first
from allocbench.programs.filters import matcher
from allocbench.programs.folders import full_name, is_filtered_out
from allocbench.programs.process import Signalled

Listener = Callable[[Comparison], None]


def compare_folders(
    baseline: Side,
    contender: Side,
    options: Options,
    compare: Callable[[Side, Side, Options, Listener], Comparison],
    if_stopped: Listener,
) -> Comparison:
    """Either side may be a folder's recording. A program that fails does not stop the others."""
    before, after = baseline.by_program(), contender.by_program()
    if not (before and after):
        raise InputError(
            f"{(contender if before else baseline).name}: the other side has several programs, so "
            "this must be a folder of programs too, or what allocbench baseline recorded from one"
        )
    names = [
        name
        for name in sorted(before | after)
        if any(_has_rows(side[name], options.filter) for side in (before, after) if name in side)
    ]
    if not names:
        raise InputError(f"no program has a row that matches the filter '{options.filter}'")
    shared = replace(options, alpha=options.alpha / len(names))
    parts: dict[str, Comparison] = {}
    programs: list[Verdict] = []  # on those that could not be compared
    for name in names:
        if name not in before or name not in after:
            programs.append(_unpaired(name, name in before, options.allow_missing))
            continue
        keep = partial(parts.__setitem__, name)  # what it has so far, should it be stopped
        try:
            parts[name] = compare(before[name], after[name], shared, keep)
        except InputError as error:
            notice(f"error: {error}")
            programs.append(Verdict(name, Status.INCONCLUSIVE, str(error).partition("\n")[0]))
        except (Signalled, KeyboardInterrupt):
            if_stopped(replace(_whole(baseline, contender, options, parts, programs), stopped=True))
            raise
    return _whole(baseline, contender, options, parts, programs)


def _has_rows(side: Side, pattern: str) -> bool:
    if side.program:
        return not is_filtered_out(side.program, pattern)
    return any(map(matcher(pattern), side.names.values()))


def _unpaired(name: str, is_lost: bool, allowed: bool) -> Verdict:
    reason = f"the {'contender' if is_lost else 'baseline'} has no such benchmark program"
    if allowed:
        return Verdict(name, Status.LEFT_OUT if is_lost else Status.NEW, reason)
    status = Status.MISSING if is_lost else Status.INCONCLUSIVE
    return Verdict(name, status, f"{reason}; if that is meant, use --allow-missing")


def _whole(
    baseline: Side,
    contender: Side,
    options: Options,
    parts: Mapping[str, Comparison],
    programs: list[Verdict],
) -> Comparison:
    rows = [
        replace(verdict, name=full_name(name, verdict.name))
        for name, part in parts.items()
        for verdict in part.verdicts
    ]
    return Comparison(
        baseline.name,
        contender.name,
        options,
        worst_first(programs + rows),
        [full_name(name, warning) for name, part in parts.items() for warning in part.warnings],
        [one for part in parts.values() for one in part.rounds],
        programs_not_compared=sum(one.status is Status.INCONCLUSIVE for one in programs),
    )
