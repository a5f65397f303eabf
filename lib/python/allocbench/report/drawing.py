"""Draws charts with matplotlib. Importing this module is slow."""

import io
import math
import warnings
from collections.abc import Iterable, Sequence
from itertools import count
from typing import Any, Literal

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from allocbench._support.text import printable, shorten
from allocbench.report.charts import Chart
from allocbench.results.record import Value, size_value

FillStyle = Literal["full", "none", "left", "right", "top", "bottom"]

_COLOURS = (
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"),
    *("#6a3d9a", "#555555", "#8c564b", "#9aa30f", "#e7298a", "#0f8b8d"),
)
_MARKERS = "osD^vP<X>hp*"
_DASHES: tuple[tuple[float, Sequence[float]], ...] = tuple(
    (0, pattern) for pattern in ((), (4, 2), (1, 1.5), (6, 2, 1, 2), (5, 1, 1, 1, 1, 1), (8, 4))
)
_HATCHES = ("", "////", "....", "xxxx", "\\\\\\\\", "||||")
_FILLS: tuple[FillStyle, ...] = ("full", "none", "left", "right", "top", "bottom")
_INK, _FAINT, _GRID = "#1c2430", "#66707d", "#e4e7eb"
_WIDTH, _PLOT_HEIGHT, _TOP, _AXIS_ROOM, _LEGEND_ROW = 6.6, 2.75, 0.62, 0.55, 0.2  # inches
_MOST_TICKS = 8
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a `$` in a name is a dollar sign
    "svg.fonttype": "none",
    "svg.hashsalt": "allocbench",
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "text.color": _INK,
    "axes.edgecolor": "#b6bdc6",
    "axes.labelcolor": _FAINT,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": _GRID,
    "xtick.color": _FAINT,
    "ytick.color": _FAINT,
}


class Painter:
    """Gives a strategy the same colour throughout a report, as far as the colours last."""

    def __init__(self, run_titles: Sequence[str]) -> None:
        self._runs = run_titles
        self._usual: dict[str, int] = {}
        self._styles: dict[str, int] = {}

    def draw(self, chart: Chart, file_format: str) -> bytes:
        with matplotlib.rc_context(), warnings.catch_warnings():
            matplotlib.rcdefaults()  # a user's matplotlibrc could send names to TeX
            matplotlib.rcParams.update(_STYLE)
            warnings.filterwarnings("ignore", "Glyph .* missing")
            self._choose_styles(line.strategy for line in chart.series)
            image = io.BytesIO()
            metadata = {"Date": None} if file_format == "svg" else None
            self._figure(chart).savefig(image, format=file_format, dpi=200, metadata=metadata)
            return image.getvalue()

    def _choose_styles(self, strategies: Iterable[str]) -> None:
        self._styles = {}
        for name in sorted(dict.fromkeys(strategies), key=lambda name: name not in self._usual):
            taken = set(self._styles.values())
            style = self._usual.get(name)
            if style is None or style in taken:
                style = next(index for index in count() if index not in taken)
            self._usual.setdefault(name, style)
            self._styles[name] = style

    def _figure(self, chart: Chart) -> Figure:
        keys = self._legend_keys(chart)
        columns = max(1, min(4, 72 // (max((len(name) for name, _ in keys), default=0) + 7)))
        bottom = _AXIS_ROOM + _LEGEND_ROW * math.ceil(len(keys) / columns) + 0.05
        plot, left = _PLOT_HEIGHT, 0.95
        if chart.form == "bars":
            plot, bottom = 0.3 * len(chart.series) + 0.2, bottom - 0.35
            left = 0.3 + 0.08 * max(len(_label(name, 32)) for name in self._styles)
        height = _TOP + plot + bottom
        figure = Figure(figsize=(_WIDTH, height))
        axes = figure.add_axes(
            (left / _WIDTH, bottom / height, (_WIDTH - left - 0.4) / _WIDTH, plot / height)
        )
        title = (
            f"{_label(chart.title, 62 - min(30, len(chart.quantity)))}: {_label(chart.quantity)}"
        )
        figure.text(0.02, 1 - 0.26 / height, title, size=10.5, weight="bold")
        figure.text(0.02, 1 - 0.45 / height, chart.subtitle, color=_FAINT, size=8.5)
        {"lines": self._lines, "bars": self._bars, "scatter": self._scatter}[chart.form](
            axes, chart
        )
        if keys:
            # Labels are set afterwards, as matplotlib hides those that start with an underscore.
            handles = [handle for _, handle in keys]
            legend = figure.legend(
                handles, ["-"] * len(keys), loc="lower center", ncols=columns, frameon=False
            )
            for text, (name, _) in zip(legend.get_texts(), keys, strict=True):
                text.set_text(name)
        return figure

    def _legend_keys(self, chart: Chart) -> list[tuple[str, Line2D]]:
        keys = []
        if chart.form != "bars":
            for name in dict.fromkeys(line.strategy for line in chart.series):
                style = self._styles[name]
                key = Line2D([], [], color=_COLOURS[style], marker=_MARKERS[style], markersize=5)
                key.set_linestyle("-" if chart.form == "lines" else "none")
                keys.append((_label(name), key))
        if len(self._runs) > 1 and chart.form != "bars":
            for run in sorted({line.run for line in chart.series}):
                key = Line2D([], [], color=_INK, linestyle=_DASHES[run])
                if chart.form == "scatter":
                    key = Line2D([], [], color=_INK, marker="o", linestyle="none")
                    key.set_fillstyle(_FILLS[run])
                keys.append((_label(self._runs[run]), key))
        return keys

    def _lines(self, axes: Axes, chart: Chart) -> None:
        places = _places(chart.ticks)
        for line in chart.series:
            sizes = sorted(line.values, key=places.__getitem__)
            style = self._styles[line.strategy]
            axes.plot(
                [places[size] for size in sizes],
                [line.values[size] for size in sizes],
                color=_COLOURS[style],
                marker=_MARKERS[style] if len(sizes) <= 50 else "",
                markersize=4,
                fillstyle=_FILLS[line.run],
                linewidth=1.6,
                linestyle=_DASHES[line.run],
            )
        ticks = _spaced(places)
        axes.set_xticks([places[size] for size in ticks], [_label(str(size), 16) for size in ticks])
        axes.set_xlabel(_label(chart.axis))
        if chart.limit:
            name, rate = chart.limit
            axes.axhline(rate, color=_FAINT, linewidth=1, linestyle=(0, (4, 3)))
            caption = f"{name}, {chart.show(rate)}"
            axes.annotate(
                caption, (0, rate), (5, 4), axes.get_yaxis_transform(), "offset points", size=8
            )
        _value_axis(axes, chart)

    def _bars(self, axes: Axes, chart: Chart) -> None:
        size = chart.ticks[0]
        first = {line.strategy: line.values[size] for line in reversed(chart.series)}
        sign = -1 if chart.quantity.startswith("bandwidth") else 1
        bars = sorted(
            chart.series, key=lambda line: (sign * first[line.strategy], line.strategy, line.run)
        )
        for place, line in enumerate(bars):
            value, colour = line.values[size], _COLOURS[self._styles[line.strategy]]
            axes.barh(place, value, 0.68, color=colour, hatch=_HATCHES[line.run], edgecolor="white")
            run = f" ({_label(self._runs[line.run], 20)})" if len(self._runs) > 1 else ""
            caption = chart.show(value) + run
            axes.annotate(caption, (value, place), (4, 0), textcoords="offset points", va="center")
        axes.set_yticks(range(len(bars)), [_label(line.strategy, 32) for line in bars], color=_INK)
        axes.tick_params(length=0)
        axes.set_xticks([])
        axes.spines["bottom"].set_visible(False)
        room = 1.2 if len(self._runs) == 1 else 1.7
        axes.set(xlim=(0, room * max(line.values[size] for line in bars)))
        axes.set(ylim=(len(bars) - 0.4, -0.6))

    def _scatter(self, axes: Axes, chart: Chart) -> None:
        for line in chart.series:
            style = self._styles[line.strategy]
            axes.plot(
                [line.overhead or 0],
                [line.values[""]],
                color=_COLOURS[style],
                marker=_MARKERS[style],
                markersize=8,
                fillstyle=_FILLS[line.run],
                clip_on=False,
            )
        widest = max(1.1, *(line.overhead or 0 for line in chart.series))
        axes.set_xlim(1 - 0.03 * (widest - 1), 1 + 1.08 * (widest - 1))
        axes.set_xlabel("peak reserved over peak live bytes; the lower left is best")
        axes.xaxis.set_major_formatter(lambda value, _: f"{value:g}×")
        axes.set_ylabel("time per event")
        axes.grid(axis="x")
        _value_axis(axes, chart)


def _label(text: str, width: int = 40) -> str:
    return shorten(printable(text), width)


def _places(sizes: Sequence[Value]) -> dict[Value, float]:
    """Positions on a logarithmic axis, or evenly spaced where the sizes do not allow one."""
    values = [size_value(size) or 0 for size in sizes]
    if min(values) > 0 and len(set(values)) == len(values):
        return dict(zip(sizes, map(math.log2, values), strict=True))
    return {size: float(index) for index, size in enumerate(sizes)}


def _spaced(places: dict[Value, float]) -> list[Value]:
    """The sizes to label, far enough apart not to overlap."""
    widest = min(16, max(len(str(size)) for size in places))
    gap = (max(places.values()) - min(places.values())) * (widest + 1) / 70
    ticks: list[Value] = []
    for size, place in reversed(places.items()):
        if not ticks or places[ticks[-1]] - place >= gap:
            ticks.append(size)
    return ticks


def _value_axis(axes: Axes, chart: Chart) -> None:
    values = [value for line in chart.series for value in line.values.values()]
    low, high = min(values), max(values)
    if chart.logarithmic and high > 8 * low:
        axes.set_yscale("log")
        axes.minorticks_off()
        powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
        steps = (1, 2, 5) if len(powers) <= 4 else (1,)
        stride = math.ceil(len(powers) / _MOST_TICKS)
        axes.set_yticks([step * 10.0**power for power in powers[::stride] for step in steps])
        axes.set_ylim(low / 1.5, high * 1.5)
    else:
        axes.set_ylim(0, 1.1 * max(high, chart.limit[1] if chart.limit else 0))
    axes.yaxis.set_major_formatter(lambda value, _: chart.show(value) if value else "0")
    axes.grid(axis="y")
