"""A profile in words, for the terminal and the page, and as JSON."""

import json
import shlex
from dataclasses import dataclass
from pathlib import PurePath

from allocbench.process import describe_exit
from allocbench.profile.advice import ADVICE
from allocbench.profile.findings import WORTH_FIXING, Finding, Profile
from allocbench.profile.recording import CUPTI_VARIABLE, Recording
from allocbench.text import count, printable, shorten
from allocbench.units import bandwidth, byte_size, duration

FINDINGS_FORMAT = 1
_NARROW = 0.8  # a range whose ends are this close is given as its middle
_PROBLEMS = {
    "no_cupti": f"CUPTI is missing; install it, or name libcupti.so in {CUPTI_VARIABLE}",
    "other_profiler": "another profiler is using CUPTI, which serves one at a time",
    "displaced": "another profiler took CUPTI over",
    "refused": "CUPTI would not start",
}


@dataclass(frozen=True)
class Wording:
    saving: str
    what: str
    where: str
    cure: str
    code: str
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
        return None
    if problems := problems_of(recording):
        return f"nothing was recorded: {problems[0]}"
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
            "and are only in the totals"
        )
    return gaps


def title_of(profile: Profile) -> str:
    words = profile.recording.command
    return shorten(shlex.join([PurePath(word).name for word in words[:1]] + words[1:]), 80)


def verdict(profile: Profile) -> str:
    if profile.findings:
        return "Predicted savings, the largest first"
    return f"Nothing is worth fixing: no change is predicted to save {WORTH_FIXING:.0%} of the run"


def footnotes(profile: Profile, rows_source: str) -> list[str]:
    least = WORTH_FIXING * profile.recording.duration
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


def wording(finding: Finding, run_time: int) -> Wording:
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
    return Wording(
        saving=f"saves {amount} of {duration(run_time)}",
        what=f"{count(finding.calls, advice.noun)} {advice.rest}, {amounts}",
        where=str(finding.places[0]) + (f", and {count(others, 'other place')}" if others else ""),
        cure=f"use {finding.cure.name}"
        + (f": {speed(cure_cost)} on this machine" if cure_cost else ""),
        code=finding.cure.code,
        remarks=[] if narrow else [f"a range, because {doubt}" for doubt in finding.doubts],
    )


def as_text(profile: Profile, rows_source: str) -> str:
    run_time = profile.recording.duration
    calls = count(profile.calls.total() - profile.calls["wait"], "memory call")
    lines = [f"{title_of(profile)} ran for {duration(run_time)}, and made {calls}."]
    lines += [f"This profile is partial: {gap}." for gap in gaps_in(profile)]
    lines.append(verdict(profile) + (":" if profile.findings else "."))
    entries = [wording(finding, run_time) for finding in profile.findings]
    width = max((len(entry.saving) for entry in entries), default=0)
    for entry in entries:
        lines += ["", f"  {entry.saving:<{width}}   {entry.what}"]
        details = (f"at {entry.where}", entry.cure, f"  {entry.code}", *entry.remarks)
        lines += [f"  {'':<{width}}   {detail}" for detail in details]
    if notes := footnotes(profile, rows_source):
        lines += ["", *notes] if entries else notes
    return "\n".join(map(printable, lines))


def as_json(profile: Profile, rows_source: str) -> str:
    recording = profile.recording
    nothing = why_nothing(recording)
    gaps = [nothing] if nothing else gaps_in(profile)
    document = {
        "allocbench_profile": FINDINGS_FORMAT,
        "command": recording.command,
        "status": recording.status,
        "run_ns": recording.duration,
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
                "cure": {"name": finding.cure.name, "code": finding.cure.code},
            }
            for finding in profile.findings
        ],
    }
    return json.dumps(document, indent=2) + "\n"
