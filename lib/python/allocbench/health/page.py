"""A survey as one HTML page, with a histogram for each row."""

from dataclasses import dataclass

from allocbench._support.template import fill_template
from allocbench.health.item import Status
from allocbench.health.output import gaps_in, group_notes
from allocbench.health.reading import Figure
from allocbench.health.survey import PeerGroup, Survey, extent

_BINS = 48
_LEAST_SPAN = 0.1  # of the largest value, so that a tight row looks tight


@dataclass
class _Bin:
    sound: int = 0
    slow: int = 0


@dataclass(frozen=True)
class _Histogram:
    row: str
    bins: list[_Bin]
    tallest: int
    ticks: list[str]  # at the left end, the middle and the right end
    usual: Figure | None


def render(found: Survey) -> str:
    return fill_template(
        "allocbench.health",
        "page.html.jinja",
        {"extent": extent, "notes": group_notes, "histograms": _histograms},
        found=found,
        troubled=found.having(Status.FINDING),
        gaps=gaps_in(found),
        Status=Status,
    )


def _histograms(group: PeerGroup) -> list[_Histogram]:
    rows: dict[str, list[tuple[Figure, bool]]] = {}
    for member in group.members:
        for row, figure in member.reading.figures.items():
            rows.setdefault(row, []).append((figure, row in member.slow_rows))
    return [_histogram(row, rows[row], group.outliers.usual.get(row)) for row in sorted(rows)]


def _histogram(row: str, figures: list[tuple[Figure, bool]], usual: Figure | None) -> _Histogram:
    values = [figure.value for figure, _ in figures]
    span = max(max(values) - min(values), _LEAST_SPAN * max(values))
    low = (min(values) + max(values) - span) / 2
    bins = [_Bin() for _ in range(_BINS)]
    for figure, slow in figures:
        own = bins[min(int(_BINS * (figure.value - low) / span), _BINS - 1)]
        own.slow += slow
        own.sound += not slow
    ticks = [figures[0][0].show(low + span * share) for share in (0, 0.5, 1)]
    return _Histogram(row, bins, max(own.sound + own.slow for own in bins), ticks, usual)
