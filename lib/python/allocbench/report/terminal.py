"""Alerts, changes and findings as plain text."""

import textwrap
from collections.abc import Iterator, Sequence

from allocbench._support.text import Table, printable, table, wrapped
from allocbench.report.alerts import MOST_LISTED, alerts
from allocbench.report.changes import changes
from allocbench.report.finding import Finding, glossary_of
from allocbench.report.findings import LEADING, findings
from allocbench.results.dataset import Dataset
from allocbench.results.table import LEGEND, group_text

_WIDTH = 100


def as_text(datasets: Sequence[Dataset], tables: bool) -> str:
    blocks = list(_alerts(datasets))
    for change in changes(datasets):
        lines = [_wrap(change.title), _wrap(change.headline, "  ")]
        lines += [_wrap(remark, "  - ") for remark in change.remarks]
        blocks += ["\n".join(lines), _table(change.table if tables else change.largest)]
    shown: list[Finding] = []
    has_ratios = False
    for dataset in reversed(datasets):
        blocks.append(printable(f"{dataset.title} ({dataset.overview()})"))
        found = findings(dataset)
        in_full = len(found) if tables else LEADING if dataset is datasets[-1] else 0
        for finding in found[:in_full]:
            shown.append(finding)
            blocks.append(_in_full(finding))
            for group in [finding.own] if finding.own else finding.standings if tables else []:
                blocks.append(textwrap.indent(group_text(group, _WIDTH - 4, tables), "    "))
                has_ratios |= group.has_rivals
            if tables:
                blocks += [_table(finding.table), _wrap(finding.note, "    ")]
        blocks.append("\n".join(map(_in_brief, found[in_full:])))
    if has_ratios:
        blocks.append(_wrap(LEGEND))
    if entries := glossary_of(shown, with_tables=tables):
        meanings = (_wrap(f"{name}: {meaning}", "  ") for name, meaning in entries)
        blocks.append("\n".join(["Glossary", *meanings]))
    return "\n\n".join(filter(None, blocks))


def _alerts(datasets: Sequence[Dataset]) -> Iterator[str]:
    for dataset in datasets:
        for alert in alerts(dataset):
            rows = alert.rows[:MOST_LISTED]
            if len(alert.rows) > len(rows):
                rows.append(f"And {len(alert.rows) - len(rows):,} more.")
            headline = _wrap(f"Warning: in {dataset.title}, {alert.headline}")
            yield "\n".join([headline, *(_wrap(row, "  - ") for row in rows)])


def _in_full(finding: Finding) -> str:
    lines = [_wrap(finding.question), _wrap(finding.recommendation, "  ")]
    lines += [_wrap(sentence, "  - ") for sentence in finding.evidence]
    if finding.code:
        lines.append("\n".join(f"  | {line}".rstrip() for line in finding.code.splitlines()))
    return "\n".join(lines)


def _in_brief(finding: Finding) -> str:
    meanings = [what for name, what in finding.key.items() if f"`{name}`" in finding.recommendation]
    aside = f" ({'; '.join(meanings)})" if meanings else ""
    answer = f"{finding.recommendation.removesuffix('.')}{aside}."
    return f"{_wrap(finding.question)}\n{_wrap(answer, '  ')}"


def _table(rows: Table) -> str:
    return textwrap.indent(table(rows), "    ")


def _wrap(text: str, indent: str = "") -> str:
    return wrapped(text, _WIDTH, indent)
