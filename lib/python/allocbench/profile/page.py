"""A profile as one HTML page, in the style of `allocbench report`."""

from allocbench._support.template import fill_template
from allocbench._support.units import byte_size, duration
from allocbench.profile import output
from allocbench.profile.findings import Profile

_MOST_LINES = 100


def render(profile: Profile, rows_source: str) -> str:
    run_time = profile.recording.watched
    return fill_template(
        "allocbench.profile",
        "page.html.jinja",
        {"duration": duration, "byte_size": byte_size},
        title=output.title_of(profile),
        extent=output.extent_of(profile.recording),
        by_line=output.by_line(profile, _MOST_LINES),
        verdict=output.verdict(profile),
        gaps=output.gaps_in(profile),
        notes=output.footnotes(profile, rows_source),
        entries=[(finding, output.wording(finding, run_time)) for finding in profile.findings],
        profile=profile,
        run_time=run_time,
    )
