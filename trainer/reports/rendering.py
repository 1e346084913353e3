"""Renders a report's templates. The page contains no script and loads no external resource."""

from importlib.metadata import version

import jinja2
from markupsafe import Markup

from edge_runtime.site.file import Site
from trainer.reports import formatting
from trainer.reports.palette import PALETTE, PALETTE_CSS

MAX_SHORT_NAME_LENGTH = 14
_TIME_ELEMENT = Markup("<time>{}</time>")


def render_template(template: str, site: Site, **context: object) -> str:
    """Render `template` to HTML, with `context`, the site's shared variables and the formatting filters."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("trainer.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    filters = {
        "number": formatting.format_number,
        "fixed": formatting.format_ratio,
        "percent": formatting.format_percent,
        "counted": formatting.format_count,
        "reading": formatting.format_reading,
        "css_text": _escape_css_string,
    }
    environment.filters |= filters
    environment.filters["date"] = lambda time: _TIME_ELEMENT.format(
        formatting.format_date(time, site.timezone)
    )
    environment.filters["datetime"] = lambda time: _TIME_ELEMENT.format(
        formatting.format_datetime(time, site.timezone)
    )
    return environment.get_template(template).render(
        site=site,
        palette=PALETTE,
        palette_css=Markup(PALETTE_CSS),
        simulated=site.name.casefold().startswith("simulated"),
        long_names=has_long_names(site),
        unknown=formatting.UNKNOWN,
        version=version("damsight"),
        **context,
    )


def has_long_names(site: Site) -> bool:
    """Return whether over a tenth of the point names are long, in which case the tables widen their name column."""
    return sum(len(name) > MAX_SHORT_NAME_LENGTH for name in site.points) > len(site.points) / 10


def _escape_css_string(text: str) -> str:
    """Escape every character of `text`, so that it cannot terminate the CSS string that contains it."""
    return "".join(f"\\{ord(character):06x}" for character in text)
