"""The templates that all pages share. A page has no script, and fetches nothing."""

from collections.abc import Mapping
from typing import Any

import jinja2

from dlsrank import __version__

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__), autoescape=True, trim_blocks=True, lstrip_blocks=True
)
_TEMPLATES.filters["count"] = "{:,.0f}".format


def render(template: str, given: Mapping[str, Any], /, **values: Any) -> str:
    return _TEMPLATES.get_template(template).render(given, **values, version=__version__)
