"""A profile in words, for the terminal and the page, and as JSON."""

import json
import shlex
import textwrap
from dataclasses import dataclass
from pathlib import PurePath

from allocbench._support.text import count, printable, shorten, table
from allocbench._support.units import bandwidth, byte_size, duration
from allocbench.profile.advice import ADVICE, Cure
from allocbench.profile.findings import WORTH_FIXING, Profile, ProfileFinding
from allocbench.profile.lines import GROUPS, Line
from allocbench.profile.log import Use
from allocbench.profile.recording import CUPTI_VARIABLE, Recording
from allocbench.programs.process import describe_exit

FINDINGS_FORMAT = 1
_NARROW = 0.8  # a range whose ends are this close is given as its middle
_MOST_LINES = 8
_WIDTH = 80  # of words, beside a saving
_PROBLEMS = {
    "no_cupti": f"CUPTI is missing; install it, or name libcupti.so in {CUPTI_VARIABLE}",
    "other_profiler": "another profiler is using CUPTI, which serves one at a time",
    "displaced": "another profiler took CUPTI over",
    "second_cupti": "the program loaded a CUPTI of its own, whose profiler may have taken over",
    "refused": "CUPTI would not start",
}


@dataclass(frozen=True)
class Step:
    """A sentence, and the code that it introduces."""

    words: str
    code: str = ""


@dataclass(frozen=True)
class Wording:
    saving: str
    what: str
    where: str
    advice: list[Step]
    remarks: list[str]


def problems_of(recording: Recording) -> list[str]:
    problems = {name: detail for log in recording.logs for name, detail in log.problems.items()}
    return [
        _PROBLEMS.get(name, name) + (f": {detail}" if detail else "")
        for name, detail in problems.items()
    ]


def why_nothing(recording: Recording) -> str | None:
    """The one line for a run that left nothing to analyse."""
    if any(log.records or log.dropped for log in recording.logs):
        if recording.region and not recording.region.visits:
            return f"nothing was analysed: no NVTX range was called {recording.region.name!r}"
        return None
    if problems := problems_of(recording):
        return f"nothing was recorded: it could not watch the program, as {problems[0]}"
    if recording.logs:
        return "nothing was recorded: the program started CUDA, but allocated and copied nothing"
    return "nothing was recorded: the program did not use CUDA, or ran under another profiler"


def gaps_in(profile: Profile) -> list[str]:
    """Why the profile is partial, if it is."""
    recording = profile.recording
    gaps = problems_of(recording)
    if recording.status < 0 or recording.status == 130:
        gaps.append(f"the program {describe_exit(recording.status)}")
    elif unended := sum(not log.ended and not log.problems for log in recording.logs):
        gaps.append(f"{unended} of its CUDA processes did not reach a normal exit")
    if profile.dropped:
        gaps.append(
            f"{count(profile.dropped, 'call')} went past --max-records or the disk's room, "
            + ("and are left out" if recording.region else "and are only in the totals")
        )
    return gaps


def title_of(profile: Profile) -> str:
    words = profile.recording.command
    return shorten(shlex.join([PurePath(word).name for word in words[:1]] + words[1:]), 80)


def extent_of(recording: Recording) -> str:
    ran = f"ran for {duration(recording.duration)}"
    if not (region := recording.region):
        return ran
    visits = count(region.visits, "range")
    return f"{ran}, {duration(region.duration)} of it in {visits} called {region.name!r}"


def verdict(profile: Profile) -> str:
    """Only a run that was watched to its end can be said to have nothing to fix."""
    recording = profile.recording
    if profile.findings:
        return "Predicted savings, the largest first"
    if problems_of(recording):
        return "No verdict: allocbench could not watch the whole run"
    if gaps_in(profile):
        return "No verdict on the whole run: no saving was found in the part that was recorded"
    if recording.status:
        return (
            f"No verdict: the program {describe_exit(recording.status)}. If it starts a profiler, "
            "such as Triton's Proton, allocbench cannot watch it: CUPTI serves one at a time"
        )
    whole = "the region" if recording.region else "the run"
    return f"Nothing is worth fixing: no change is predicted to save {WORTH_FIXING:.0%} of {whole}"


def by_line(profile: Profile, most: int) -> list[list[str]]:
    """A table of the lines whose calls took longest, under its header."""
    run_time = profile.recording.watched

    def cell(use: Use) -> str:
        size = f" ({byte_size(use.size)})" if use.size else ""
        return f"{duration(use.time)} in {use.calls:,}{size}" if use.calls else ""

    def row(line: Line, name: str) -> list[str]:
        return [
            name,
            duration(line.time),
            f"{line.time / run_time:.0%}",
            *map(cell, line.uses.values()),
        ]

    rows = [row(line, str(line.place)) for line in profile.lines[:most]]
    if others := profile.lines[most:]:
        rest = Line(others[0].place)
        for group, use in (entry for line in others for entry in line.uses.items()):
            rest.uses[group].add(use.calls, use.size, use.time)
        rows.append(row(rest, count(len(others), "other line")))
    return [["line", "time", "share", *GROUPS], *rows]


def footnotes(profile: Profile, rows_source: str) -> list[str]:
    least = WORTH_FIXING * profile.recording.watched
    left_out = [
        f"{duration(time)} {what}"
        for time, what in (
            (profile.waited, "that calls spent waiting for earlier work"),
            (profile.hidden, "that is hidden behind the GPU's work"),
        )
        if time >= least
    ]
    notes = [f"Not counted as savings: {', and '.join(left_out)}."] if left_out else []
    return notes + ([f"The cures' costs are from {rows_source}."] if rows_source else [])


def wording(finding: ProfileFinding, run_time: int) -> Wording:
    advice, low, high = ADVICE[finding.advice], finding.low, finding.high
    narrow = low >= _NARROW * high
    amount = f"about {duration((low + high) / 2)}"
    if not narrow:
        amount = f"{duration(low) if low else 0} to {duration(high)}"
    by_rate = finding.kind in ("upload", "download")

    def speed(time: float) -> str:
        if by_rate:
            return bandwidth(finding.size / max(time, 1) * 1e9)
        return f"{duration(time / max(finding.calls, 1))} each"

    amounts = f"{byte_size(finding.size)} at {speed(finding.cost)}"
    others = len(finding.places) - 1
    cure_cost = finding.cure_cost if finding.cure.measured else None
    price = f": {speed(cure_cost)} on this machine" if cure_cost else ""
    steps = _steps(finding.cure, f"use {finding.cure.name}{price}")
    return Wording(
        saving=f"saves {amount} of {duration(run_time)}",
        what=f"{count(finding.calls, advice.noun)} {advice.rest}, {amounts}",
        where=str(finding.places[0]) + (f", and {count(others, 'other place')}" if others else ""),
        advice=steps + [one for c in finding.cures[1:] for one in _steps(c, f"or use {c.name}")],
        remarks=[] if narrow else [f"a range, because {doubt}" for doubt in finding.doubts],
    )


def _steps(cure: Cure, heading: str) -> list[Step]:
    steps = [Step(heading)]
    for edit in cure.edits:
        steps += [Step(f"line {edit.first_line} of {PurePath(edit.file).name} becomes:", edit.code)]
    imports = {PurePath(edit.file).name: edit.needs for edit in cure.edits if edit.needs}
    steps += [Step(f"{file} needs, with its imports:", line) for file, line in imports.items()]
    steps += [Step("for example:", cure.example)] if cure.example else []
    return steps + ([Step(cure.words)] if cure.words else [])


def as_text(profile: Profile, rows_source: str) -> str:
    recording = profile.recording
    calls = count(profile.calls.total() - profile.calls["wait"], "memory call")
    there = " there" if recording.region else ""
    lines = [f"{title_of(profile)} {extent_of(recording)}, and made {calls}{there}."]
    lines += [f"This profile is partial: {gap}." for gap in gaps_in(profile)]
    lines.append(verdict(profile) + (":" if profile.findings else "."))
    entries = [wording(finding, recording.watched) for finding in profile.findings]
    width = max((len(entry.saving) for entry in entries), default=0)
    for entry in entries:
        lines += ["", f"  {entry.saving:<{width}}   {entry.what}"]
        details = [f"at {entry.where}"]
        for step in entry.advice + [Step(remark) for remark in entry.remarks]:
            details += [step.words] if step.code else textwrap.wrap(step.words, _WIDTH)
            details += [f"  {line}" for line in step.code.splitlines()]
        lines += [f"  {'':<{width}}   {detail}" for detail in details]
    if profile.lines:
        rows = table(by_line(profile, _MOST_LINES), right=range(1, 6)).split("\n")
        lines += ["", "Where the time in CUDA's calls goes:", *(f"  {row}" for row in rows)]
    if notes := footnotes(profile, rows_source):
        lines += ["", *notes]
    return "\n".join(map(printable, lines))


def _cure_as_json(cure: Cure) -> dict[str, object]:
    return {
        "name": cure.name,
        "code": "\n".join(edit.code for edit in cure.edits) or cure.example,
        "words": cure.words,
        "edits": [edit._asdict() for edit in cure.edits],
    }


def _line_as_json(line: Line) -> dict[str, object]:
    uses = line.uses.items()
    return line.place._asdict() | {
        group: {"calls": use.calls, "bytes": use.size, "ns": use.time} for group, use in uses
    }


def as_json(profile: Profile, rows_source: str) -> str:
    recording, region = profile.recording, profile.recording.region
    nothing = why_nothing(recording)
    gaps = [nothing] if nothing else gaps_in(profile)
    document = {
        "allocbench_profile": FINDINGS_FORMAT,
        "command": recording.command,
        "status": recording.status,
        "run_ns": recording.duration,
        "region": region and {"name": region.name, "ranges": region.visits, "ns": region.duration},
        "processes": len(recording.logs),
        "partial": bool(gaps),
        "partial_because": gaps,
        "dropped_calls": profile.dropped,
        "rows_from": rows_source or None,
        "waited_ns": round(profile.waited),
        "hidden_ns": round(profile.hidden),
        "totals": {
            action: {"calls": calls, "bytes": profile.sizes[action]}
            for action, calls in profile.calls.items()
        },
        "findings": [
            {
                "kind": finding.kind,
                "predicted_saving_ns": {"low": round(finding.low), "high": round(finding.high)},
                "range_because": finding.doubts,
                "calls": finding.calls,
                "bytes": finding.size,
                "cost_ns": round(finding.cost),
                "waited_ns": round(finding.waited),
                "predicted_cure_ns": finding.cure_cost and round(finding.cure_cost),
                "places": [place._asdict() for place in finding.places],
                "cure": _cure_as_json(finding.cure),
                "other_cures": [_cure_as_json(cure) for cure in finding.cures[1:]],
            }
            for finding in profile.findings
        ],
        "lines": [_line_as_json(line) for line in profile.lines],
    }
    return json.dumps(document, indent=2) + "\n"
