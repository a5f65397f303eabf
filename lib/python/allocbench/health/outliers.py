"""Finds the GPUs that are slower than their like by more than the group's own spread."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist, median, median_low

from allocbench.health.reading import (
    BOTH_WAYS,
    DEVICE_COPY,
    DOWNLOAD,
    FILL,
    KERNEL_COPIES,
    LATENCY,
    UPLOAD,
    Figure,
    Measure,
    Reading,
)

_FALSE_ALARMS = 0.01  # for each criterion, in a group of any size whose spread is normal
_DEVIATIONS_PER_MAD = 1.4826


@dataclass(frozen=True, eq=False)
class Criterion:
    title: str
    measures: tuple[Measure, ...]
    least_loss: float  # of speed; a small group's spread says little, and noise has long tails


# One disturbed row can lose more than both directions do together.
CRITERIA = (
    Criterion("link", (UPLOAD, DOWNLOAD), 0.12),
    Criterion(UPLOAD.title, (UPLOAD,), 0.15),
    Criterion(DOWNLOAD.title, (DOWNLOAD,), 0.15),
    Criterion(BOTH_WAYS.title, (BOTH_WAYS,), 0.35),
    Criterion(KERNEL_COPIES.title, (KERNEL_COPIES,), 0.15),
    Criterion(LATENCY.title, (LATENCY,), 0.35),
    Criterion(FILL.title, (FILL,), 0.05),
    Criterion(DEVICE_COPY.title, (DEVICE_COPY,), 0.05),
)


@dataclass(frozen=True)
class Outliers:
    usual: dict[str, Figure]  # the median of each row that two or more readings have
    least_losses: dict[str, float]  # by criterion: what it takes to be named in this group
    slow_rows: dict[Reading, list[str]]


def find_outliers(group: Sequence[Reading]) -> Outliers:
    by_row: dict[str, list[Figure]] = {}
    for reading in group:
        for row, figure in reading.figures.items():
            by_row.setdefault(row, []).append(figure)
    # Of two in the middle the quicker is taken, as a fault can only slow a GPU.
    usual = {
        row: sorted(figures, key=lambda figure: figure.time)[(len(figures) - 1) // 2]
        for row, figures in by_row.items()
        if len(figures) > 1
    }
    least_losses: dict[str, float] = {}
    slow_rows: dict[Reading, list[str]] = {}
    for criterion in CRITERIA:
        gaps = {one: own for one in group if (own := _gaps(one, criterion, usual))}
        if not gaps:
            continue
        scores = {one: median(own.values()) for one, own in gaps.items()}
        centre = median_low(scores.values())
        margin = max(-math.log(1 - criterion.least_loss), _chance_gap([*scores.values()], centre))
        least_losses[criterion.title] = 1 - math.exp(-margin)
        for one, score in scores.items():
            if score - centre > margin:
                rows = [row for row, gap in gaps[one].items() if gap - centre > margin / 2]
                slow_rows[one] = list(dict.fromkeys([*slow_rows.get(one, []), *rows]))
    return Outliers(usual, least_losses, slow_rows)


def _gaps(reading: Reading, criterion: Criterion, usual: dict[str, Figure]) -> dict[str, float]:
    """By row, the logarithm of its time over the usual time."""
    return {
        row: math.log(figure.time / usual[row].time)
        for row, figure in reading.figures.items()
        if figure.measure in criterion.measures and row in usual
    }


def _chance_gap(scores: Sequence[float], centre: float) -> float:
    """How far the slowest of so many sound GPUs might lie. A slow minority does not widen it."""
    deviation = _DEVIATIONS_PER_MAD * median_low(abs(score - centre) for score in scores)
    return deviation * -NormalDist().inv_cdf(_FALSE_ALARMS / len(scores))
