"""A profile as one HTML page, in the style of `allocbench report`."""

from importlib import resources

import jinja2
from markupsafe import Markup

from allocbench import __version__
from allocbench.profile import output
from allocbench.profile.findings import Profile
from allocbench.text import printable
from allocbench.units import byte_size, duration


def render(profile: Profile, rows_source: str) -> str:
    template = resources.files("allocbench.profile").joinpath("page.html.jinja")
    style = resources.files("allocbench.report").joinpath("page.css")
    environment = jinja2.Environment(
        autoescape=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.filters.update(duration=duration, byte_size=byte_size)
    run_time = profile.recording.duration
    return environment.from_string(template.read_text(encoding="utf-8")).render(
        style=Markup(style.read_text(encoding="utf-8")),
        version=__version__,
        title=output.title_of(profile),
        verdict=output.verdict(profile),
        gaps=output.gaps_in(profile),
        notes=output.footnotes(profile, rows_source),
        entries=[(finding, output.wording(finding, run_time)) for finding in profile.findings],
        profile=profile,
        run_time=run_time,
    )
