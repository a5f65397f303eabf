"""Fills a page's template so that whatever came from a user stays text."""

from collections.abc import Callable, Mapping
from importlib import resources
from typing import Any

import jinja2
from markupsafe import Markup

from allocbench import __version__
from allocbench._support.text import count, printable


def read_resource(package: str, name: str) -> str:
    return resources.files(package).joinpath(name).read_text(encoding="utf-8")


def fill_template(
    package: str, name: str, filters: Mapping[str, Callable[..., Any]], **values: object
) -> str:
    """Every page also gets `style`, `version` and the filter `counted`."""
    environment = jinja2.Environment(
        autoescape=True,
        finalize=_visible,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(filters, counted=count)
    style = Markup(read_resource("allocbench._support", "page.css"))
    template = environment.from_string(read_resource(package, name))
    return template.render(style=style, version=__version__, **values)


def _visible(value: object) -> object:
    """Escaping makes markup inert; this spells out control characters as well."""
    return printable(value) if type(value) is str else value
