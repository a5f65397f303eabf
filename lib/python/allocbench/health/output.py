"""A survey as text and as JSON."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

from allocbench._support.text import count, printable, shorten, table
from allocbench.health.item import Status
from allocbench.health.layout import labelled
from allocbench.health.reading import Figure
from allocbench.health.survey import PeerGroup, Survey, extent

_MOST_NAMED = 10  # where a list is beside the point; JSON has all


def _some(names: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(names))
    rest = len(distinct) - _MOST_NAMED
    listed = ", ".join(shorten(name, 200) for name in distinct[:_MOST_NAMED])
    return f"{listed} and {rest:,} more" if rest > 0 else listed


def figures_of(group: PeerGroup) -> dict[str, list[Figure]]:
    """By row, the slowest first."""
    rows: dict[str, list[Figure]] = {}
    for member in group.members:
        for row, figure in member.reading.figures.items():
            rows.setdefault(row, []).append(figure)
    return {row: sorted(own, key=lambda one: -one.time) for row, own in sorted(rows.items())}


def group_notes(group: PeerGroup) -> list[tuple[str, str]]:
    """What holds for the group as a whole, each under a label."""
    notes = []
    for name, values in group.settings.items():
        texts = [
            f"{value} in {count(len(own), 'file')}"
            + (f" ({_some(one.host for one in own)})" if place else "")
            for place, (value, own) in enumerate(values.items())
        ]
        notes.append(("differs" if len(values) > 1 else "same", f"{name}: {'; '.join(texts)}"))
    days = sorted({one.reading.context.get("date", "")[:10] for one in group.members} - {""})
    if len(days) > 1:  # an old file may stand in for a host that has since gone silent
        notes.append(("differs", f"date: from {days[0]} to {days[-1]}"))
    losses = [f"{title} {loss:.0%}" for title, loss in group.outliers.least_losses.items()]
    rule = f"an outlier is slower than the median by over: {', '.join(losses)}"
    alone = "there is no like to compare with, so only the rated limits apply"
    notes.append(("rule", rule if losses else alone))
    if unrecorded := group.unrecorded:
        texts = [f"{name} ({count(files, 'file')})" for name, files in unrecorded.items()]
        notes.append(("not seen", f"{', '.join(texts)}; allocbench check reads these"))
    return notes


def gaps_in(found: Survey) -> list[tuple[str, str]]:
    """What is missing or could not be told, each under a label."""
    unknown: dict[tuple[str, str], list[str]] = {}
    for member in found.members:
        for item in member.remarks:
            if item.status is Status.UNKNOWN:
                unknown.setdefault((item.name, item.cause), []).append(member.reading.name)
    short = found.short_hosts.items()
    return [
        *([("missing", ", ".join(found.missing_hosts))] if found.missing_hosts else []),
        *(
            ("short", f"{shorten(host, 100)} has no file for {count(gpus, 'GPU')}")
            for host, gpus in short
        ),
        *(("unreadable", f"{path}: {why}") for path, why in found.unreadable.items()),
        *(("unknown", f"{name}: {why}: {_some(own)}") for (name, why), own in unknown.items()),
    ]


def _lines(notes: Sequence[tuple[str, str]]) -> list[str]:
    return [labelled(label, text, 12) for label, text in notes]


def as_text(found: Survey) -> str:
    blocks = []
    for group in found.groups:
        rows: list[Sequence[str]] = [("  row", "files", "slowest", "median", "fastest")]
        for row, own in figures_of(group).items():
            spread = (own[0], own[len(own) // 2], own[-1])
            rows.append((f"  {row}", f"{len(own):,}", *map(str, spread)))
        title = printable(f"{group.title}: {extent(group.members)}")
        figures = [table(rows, right=range(1, 5))] if rows[1:] else []
        blocks.append("\n".join([title, *figures, *_lines(group_notes(group))]))
    for member in found.having(Status.FINDING):
        findings = [item for item in member.remarks if item.status is Status.FINDING]
        notes = [("outlier" if i.name in member.slow_rows else "finding", str(i)) for i in findings]
        lines = _lines([*notes, ("file", member.reading.source)])
        blocks.append("\n".join([printable(member.reading.name), *lines]))
    if gaps := gaps_in(found):
        blocks.append("\n".join(["Not accounted for", *_lines(gaps)]))
    return "\n\n".join([*blocks, found.headline])


def as_json(found: Survey) -> str:
    document = {
        "verdict": _word(found.status),
        "summary": found.headline,
        "groups": [_group_json(group) for group in found.groups],
        "missing_hosts": found.missing_hosts,
        "short_hosts": found.short_hosts,
        "unreadable": found.unreadable,
    }
    return json.dumps(document)


def _word(status: Status) -> str:
    """Not "healthy": a full run lacks much of what that takes."""
    return "no finding" if status is Status.HEALTHY else str(status)


def _group_json(group: PeerGroup) -> dict[str, Any]:
    return {
        "hardware": group.title,
        "medians": {row: figure.as_json() for row, figure in group.outliers.usual.items()},
        "least_losses": group.outliers.least_losses,
        "settings": {
            name: {value: sorted({one.host for one in own}) for value, own in values.items()}
            for name, values in group.settings.items()
        },
        "gpus": [
            member.reading.as_json()
            | {
                "file": member.reading.source,
                "verdict": _word(member.status),
                "slow_rows": member.slow_rows,
                "items": [item.as_json() for item in member.remarks],
                "not_seen": member.unrecorded,
            }
            for member in group.members
        ],
    }


FORMATS = {"table": as_text, "json": as_json}
