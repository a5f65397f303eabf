"""Chooses a finding's cures: its own lines rewritten where that is certain, and else words."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from allocbench.profile.advice import Cure
from allocbench.profile.edits import edits_of
from allocbench.profile.origins import Origin
from allocbench.profile.rewrites import rewritten
from allocbench.profile.source import Source, parsed

_MOST_REWRITTEN = 12  # calls of one finding


class Cures:
    def __init__(self, texts: Mapping[str, str]) -> None:
        self._texts = texts
        self._sources: dict[str, Source | None] = {}

    def choose(self, kind: str, origins: Iterable[Origin], fallback: Cure) -> list[Cure]:
        """For calls that share a finding, the costliest first. The best cure comes first."""
        calls = list(dict.fromkeys(origins))
        each = [self._for_call(kind, origin) for origin in calls[:_MOST_REWRITTEN]]
        if not (each and each[0]):
            return [fallback]
        best = [cures[0] for cures in each if cures]
        first = replace(best[0], changes=tuple(one for cure in best for one in cure.changes))
        if left := len(calls) - len(best):
            words = f"at {left} more of its calls, {fallback.words}"
            first = replace(first, words="; ".join(filter(None, [first.words, words])))
        return [first, *each[0][1:]]

    def _for_call(self, kind: str, origin: Origin) -> list[Cure]:
        if origin.file not in self._sources:
            text = self._texts.get(origin.file, "")
            tree = parsed(text)
            self._sources[origin.file] = Source(origin.file, text, tree) if tree else None
        if not (source := self._sources[origin.file]):
            return []
        calls = source.calls_at(origin.line, origin.end)
        found = [cures for call in calls if (cures := rewritten(kind, origin.mover, source, call))]
        if len(found) != 1:  # before Python 3.11, nothing tells two calls on one line apart
            return []
        return [cure for cure in found[0] if edits_of(cure.changes)]


def with_edits(findings: Sequence[Sequence[Cure]]) -> list[list[Cure]]:
    """Each line is shown with the best cures of the other findings made too."""
    shown = []
    for own in findings:
        others = [change for cures in findings if cures is not own for change in cures[0].changes]
        edits = (edits_of(cure.changes, others) or edits_of(cure.changes) for cure in own)
        shown.append([replace(c, edits=tuple(e)) for c, e in zip(own, edits, strict=True)])
    return shown
