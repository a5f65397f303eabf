"""All the findings of a run, and their form for the terminal."""

import textwrap

from allocbench.report import footprint, transfers, winners
from allocbench.report.dataset import Dataset
from allocbench.report.finding import Finding, Table
from allocbench.text import count, printable, shorten, table
from allocbench.units import duration

_FINDERS = (
    winners.creation,
    transfers.staging,
    transfers.pinning,
    transfers.limits,
    footprint.traces,
    winners.other_choices,
)
_MOST_LISTED = 10


def findings(dataset: Dataset) -> list[Finding]:
    found = [finding for finder in _FINDERS if (finding := finder(dataset))]
    trouble = _failures(dataset)
    return [*filter(None, [trouble]), *(found or filter(None, [_plain_times(dataset)]))]


def overview(dataset: Dataset) -> str:
    parts = [f"{count(sum(len(group.points) for group in dataset.groups), 'row')} measured"]
    for points, fate in ((dataset.failed, "failed"), (dataset.skipped, "skipped")):
        if points:
            parts.append(f"{len(points):,} {fate}")
    gpu = dataset.run.context.get("gpu_name")
    machine = "no GPU" if gpu == "none" else gpu or dataset.run.context.get("host_name")
    return f"{machine}: {', '.join(parts)}" if machine else ", ".join(parts)


def as_text(dataset: Dataset, tables: bool) -> str:
    lines = [printable(f"{dataset.title} ({overview(dataset)})")]
    for finding in findings(dataset):
        lines += ["", finding.question]
        for answer in map(printable, finding.answers):
            lines += textwrap.wrap(
                answer, 100, initial_indent="  - ", subsequent_indent="    ", break_on_hyphens=False
            )
        if tables and finding.table:
            lines += ["", textwrap.indent(table(finding.table), "    ")]
            lines += textwrap.wrap(
                finding.note, 100, initial_indent="    ", subsequent_indent="    "
            )
    return "\n".join(lines)


def _listing(
    question: str, header: tuple[str, str], pairs: list[tuple[str, str]]
) -> Finding | None:
    answers = [f"{name}: {shorten(text, 300)}" for name, text in pairs[:_MOST_LISTED]]
    rows: Table = []
    if len(pairs) > _MOST_LISTED:
        answers.append(f"And {len(pairs) - _MOST_LISTED:,} more.")
        rows = [header, *pairs]
    return Finding(question, answers, rows) if pairs else None


def _failures(dataset: Dataset) -> Finding | None:
    pairs = [(point.row.name, point.row.error or "") for point in dataset.failed]
    return _listing("What failed, and is left out of the findings?", ("Row", "Error"), pairs)


def _plain_times(dataset: Dataset) -> Finding | None:
    """For a run in which no rows are alternatives to each other."""
    rows = [point.row for group in dataset.groups for point in group.points]
    pairs = [(row.name, duration(row.time)) for row in sorted(rows, key=lambda row: -row.time)]
    return _listing("What takes longest?", ("Row", "Time"), pairs)
