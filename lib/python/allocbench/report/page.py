"""The report as one HTML page that needs no network."""

import base64
import hashlib
import html
import re
from collections.abc import Iterator, Mapping, Sequence
from importlib import resources

from allocbench import __version__
from allocbench.report.charts import Chart, Panel
from allocbench.report.dataset import Dataset
from allocbench.report.finding import Finding, Table
from allocbench.report.findings import findings, overview
from allocbench.text import count, printable
from allocbench.units import bandwidth, byte_size, duration

MAX_TABLE_ROWS = 2000
Figures = Mapping[str, Sequence[tuple[Chart, bytes]]]  # SVG images, by the title of their panel

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_CLOCKS = (
    "Times are per operation. The <b>host</b> clock is how long a call holds the calling thread, "
    "<b>device</b> is the GPU's work alone, and <b>total</b> is what a loop of calls costs until "
    "the results are usable."
)
_FIGURE_CELL = re.compile(r"[\d,.]+( \S+|×|%)?|")
_BEFORE_UNIT = re.compile(r"(?<=\d) (?=(?:[nµm]?s|[kMG]?B/s)\b)")
_CONTEXT_UNITS = {"_bytes_per_second": bandwidth, "_bytes": byte_size}


def render(title: str, datasets: Sequence[Dataset], panels: Sequence[Panel], svgs: Figures) -> str:
    families: dict[str, list[Panel]] = {}
    for panel in panels:
        section = panel.family if next(iter(panel.groups.values())).case else "Other benchmarks"
        families.setdefault(section, []).append(panel)
    links = [("findings", "Findings")]
    links += [(f"family-{index}", family) for index, family in enumerate(families)][:30]
    links.append(("machine", "Machine"))
    style, script = (
        resources.files("allocbench.report").joinpath(name).read_text(encoding="utf-8")
        for name in ("page.css", "page.js")
    )
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"{_POLICY}; script-src 'sha256-{digest}'"
    parts = [
        '<!doctype html><html lang="en"><head><meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{_text(title)}</title><style>{style}</style></head><body>",
        f"<header><h1>{_text(title)}</h1>",
        *(f"<p><b>{_text(run.title)}</b> {_text(_byline(run))}</p>" for run in datasets),
        "</header><nav>",
        *(f'<a href="#{anchor}">{_text(name)}</a>' for anchor, name in links),
        '</nav><main><section id="findings"><h2>Findings</h2>',
        *_all_findings(datasets),
        "</section>",
    ]
    for index, (family, members) in enumerate(families.items()):
        parts.append(f'<section id="family-{index}"><h2>{_text(family)}</h2>')
        parts += [_panel(panel, datasets, svgs.get(panel.title, ())) for panel in members]
        parts.append("</section>")
    parts += [
        f'<section id="machine"><h2>Machine</h2><div class="card">{_context(datasets)}</div>',
        f"</section></main><footer>{_CLOCKS}",
        f"Made by allocbench {__version__}.</footer><script>{script}</script></body></html>\n",
    ]
    return "\n".join(parts)


def _text(text: str) -> str:
    return html.escape(printable(text))


def _byline(dataset: Dataset) -> str:
    date = dataset.run.context.get("date", "")[:10]
    return f"{overview(dataset)}, on {date}" if date else overview(dataset)


def _all_findings(datasets: Sequence[Dataset]) -> Iterator[str]:
    for index, dataset in enumerate(datasets):
        found = findings(dataset)
        tiles = "".join(
            f'<p class="card"><b>{_text(figure)}</b> {_text(caption)}</p>'
            for figure, caption in filter(None, (finding.highlight for finding in found))
        )
        cards = "".join(map(_finding, found)) or "<p>No row was measured.</p>"
        cards = f'<div><div class="tiles">{tiles}</div><div class="findings">{cards}</div></div>'
        if len(datasets) > 1:
            summary = f"<summary>{_text(dataset.title)}</summary>"
            cards = f'<details class="run"{"" if index else " open"}>{summary}{cards}</details>'
        yield cards


def _finding(finding: Finding) -> str:
    answers = []
    for answer in finding.answers:
        subject, colon, rest = answer.partition(": ")
        rest = _BEFORE_UNIT.sub("\N{NO-BREAK SPACE}", rest)
        answers.append(
            f"<li><b>{_text(subject)}:</b> {_text(rest)}</li>"
            if colon
            else f"<li>{_text(answer)}</li>"
        )
    note = f'<p class="note">{_text(finding.note)}</p>' if finding.note else ""
    details = _details("The figures", finding.table) if finding.table else ""
    return (
        f'<article class="card"><h3>{_text(finding.question)}</h3>'
        f"<ul>{''.join(answers)}</ul>{note}{details}</article>"
    )


def _panel(panel: Panel, datasets: Sequence[Dataset], svgs: Sequence[tuple[Chart, bytes]]) -> str:
    figures = "".join(
        f'<figure><img alt="{_text(chart.caption)}" '
        f'src="data:image/svg+xml;base64,{base64.b64encode(svg).decode()}">'
        '<figcaption><button data-format="png">Save PNG</button>'
        '<button data-format="svg">Save SVG</button></figcaption></figure>'
        for chart, svg in svgs
    )
    table: Table = [("Row", "Run", "Time", "Bandwidth", "Peak reserved", "Noise", "Label")]
    for run, group in panel.groups.items():
        for point in group.points:
            row, counters = point.row, point.row.counters
            reserved = counters.get("peak_reserved_bytes")
            table.append(
                (
                    row.name.removesuffix("/manual_time"),
                    datasets[run].title if len(datasets) > 1 else "",
                    duration(row.time),
                    bandwidth(point.bandwidth) if point.bandwidth else "",
                    byte_size(reserved) if reserved else "",
                    f"{counters['noise']:.1%}" if "noise" in counters else "",
                    row.label,
                )
            )
    details = _details(f"{panel.title}: {count(len(table) - 1, 'row')}", table)
    width = " wide" if len(svgs) > 1 else ""
    return (
        f'<article class="card panel{width}"><div class="charts">{figures}</div>{details}</article>'
    )


def _context(datasets: Sequence[Dataset]) -> str:
    keys = dict.fromkeys(key for dataset in datasets for key in dataset.run.context)
    table: Table = [("Setting", *(dataset.title for dataset in datasets))]
    for key in sorted(keys, key=lambda key: not key.startswith(("gpu_", "cuda_", "pcie_"))):
        table.append((key, *(_setting(dataset, key) for dataset in datasets)))
    return _table(table, align=False) if keys else "<p>The results hold no context.</p>"


def _setting(dataset: Dataset, key: str) -> str:
    for suffix, show in _CONTEXT_UNITS.items():
        if key.endswith(suffix) and (value := dataset.figure(key)):
            return show(value)
    return dataset.run.context.get(key, "")


def _details(summary: str, table: Table) -> str:
    return f"<details><summary>{_text(summary)}</summary>{_table(table)}</details>"


def _table(table: Table, align: bool = True) -> str:
    """Empty columns are dropped, and columns of figures are set flush right."""
    header, rows = table[0], table[1 : MAX_TABLE_ROWS + 1]
    columns = {
        index: ' class="figure"'
        if align and all(_FIGURE_CELL.fullmatch(row[index]) for row in rows)
        else ""
        for index in range(len(header))
        if any(row[index] for row in rows)
    }

    def line(tag: str, row: Sequence[str]) -> str:
        cells = (f"<{tag}{kind}>{_text(row[index])}</{tag}>" for index, kind in columns.items())
        return f"<tr>{''.join(cells)}</tr>"

    body = "".join(line("td", row) for row in rows)
    hidden = len(table) - 1 - len(rows)
    more = f'<p class="note">{count(hidden, "more row")} not listed.</p>' if hidden else ""
    return f'<div class="scroll"><table>{line("th", header)}{body}</table></div>{more}'
