"""Findings that name the fastest strategy."""

from collections.abc import Sequence

from allocbench.report.dataset import Dataset, Group, Point
from allocbench.report.finding import Finding, Table, beats, leaders
from allocbench.units import duration, factor

_HEADER = ("Case", "Size", "Fastest", "Time", "Slowest", "Slower by")
_TIES = "≈ joins strategies that are too close to call from one run."
_COVERED_ELSEWHERE = ("", "create", "replay", "timer")
_PINNING = ("registered", "register_each")  # these price pinning, which has a finding of its own


def creation(dataset: Dataset) -> Finding | None:
    answers: list[str] = []
    table: Table = [_HEADER]
    highlight = None
    for group in dataset.of_kind("create"):
        contests = _contests(group)
        if highlight is None and (example := _example(contests)):
            best, worst = example[0], example[-1]
            highlight = (
                factor(worst.row.time / best.row.time),
                f"as fast to create a {best.name.size} tensor ({group.case}) with "
                f"{best.name.strategy} as with {worst.name.strategy}",
            )
        table += [_line(group, ranked) for ranked in contests]
        if contests:
            answers.append(f"{_short_title(group)}: {_describe(contests)}")
    if not answers:
        return None
    return Finding("What is the fastest way to create a tensor?", answers, table, _TIES, highlight)


def other_choices(dataset: Dataset) -> Finding | None:
    table: Table = [_HEADER]
    widest: dict[str, tuple[float, str]] = {}
    for group in dataset.groups:
        if group.kind in _COVERED_ELSEWHERE:
            continue
        for ranked in _contests(group):
            table.append(_line(group, ranked))
            best, worst = ranked[0], ranked[-1]
            gap = worst.row.time / best.row.time
            if beats(best, worst) and gap > widest.get(group.kind, (0, ""))[0]:
                widest[group.kind] = (gap, f"{group.title}: {_at_size(ranked)}")
    if len(table) == 1:
        return None
    answers = [answer for _, answer in sorted(widest.values(), reverse=True)[:10]]
    return Finding(
        "Where else does the choice matter most?",
        answers or ["Nowhere in this run: the strategies are too close to call."],
        table,
        f"The widest gap in each family. {_TIES}",
    )


def _contests(group: Group) -> list[list[Point]]:
    contests = [
        [point for strategy, point in contest.items() if strategy not in _PINNING]
        for contest in group.contests().values()
    ]
    return [ranked for ranked in contests if len(ranked) > 1]


def _short_title(group: Group) -> str:
    return group.title.removeprefix("create/")


def _example(contests: list[list[Point]]) -> list[Point] | None:
    """The middle one of the sizes at which the choice matters."""
    decided = [ranked for ranked in contests if beats(ranked[0], ranked[-1])]
    return decided[len(decided) // 2] if decided else None


def _describe(contests: list[list[Point]]) -> str:
    """Stretches of sizes with one winner, then the figures at a middling size."""
    stretches: list[tuple[list[str], list[Point]]] = []
    for ranked in contests:
        tied = [point.name.strategy for point in ranked if not beats(ranked[0], point)]
        if stretches and (shared := [name for name in stretches[-1][0] if name in tied]):
            stretches[-1] = (shared, [*stretches[-1][1], ranked[0]])
        else:
            stretches.append((tied, [ranked[0]]))
    example = _example(contests)
    if example is None:
        return "the strategies are too close to call at every size."
    if len(contests) == 1:
        return _at_size(example)
    parts = [_stretch(names, firsts) for names, firsts in stretches]
    figures = _at_size(example)
    return f"{'; '.join(parts)}. {figures[0].upper()}{figures[1:]}"


def _stretch(names: list[str], firsts: list[Point]) -> str:
    """`names` were never clearly beaten; `firsts` had the least time at each size."""
    low, high = firsts[0].name.size, firsts[-1].name.size
    text = f"{' ≈ '.join(names)} " + (f"at {low}" if len(firsts) == 1 else f"from {low} to {high}")
    outright = all(point.name.strategy in names for point in firsts)
    return text if outright else f"{text}, at times tied with others"


def _at_size(ranked: Sequence[Point]) -> str:
    best, worst = ranked[0], ranked[-1]
    return (
        f"at {best.name.size}, {best.name.strategy} takes {duration(best.row.time)} and "
        f"{worst.name.strategy} {factor(worst.row.time / best.row.time)} as long."
    )


def _line(group: Group, ranked: Sequence[Point]) -> tuple[str, ...]:
    best, worst = ranked[0], ranked[-1]
    gap = (worst.name.strategy, factor(worst.row.time / best.row.time))
    return (
        _short_title(group),
        best.name.size,
        leaders(ranked),
        duration(best.row.time),
        *(gap if beats(best, worst) else ("", "")),
    )
