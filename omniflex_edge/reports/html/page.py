"""The template environment that every page shares."""

from functools import cache

import jinja2

from omniflex_edge import __version__
from omniflex_edge.support.units import format_count, format_size, format_time


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"size": format_size, "time": format_time, "figures": format_count}
    environment.globals["version"] = __version__
    return environment


def render(template: str, **context: object) -> str:
    """Fill a file of `templates/`. Each extends `base.html.j2`, and all values are escaped."""
    return _environment().get_template(template).render(context)
