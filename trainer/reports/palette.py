"""The reports' colours, read from the page's `palette.css` so that a status has one colour everywhere."""

import re
from importlib.resources import files

PALETTE_CSS = files("edge_runtime").joinpath("web/static/palette.css").read_text(encoding="utf-8")
PALETTE: dict[str, str] = {
    **dict(re.findall(r"--([\w-]+): (#\w+)", PALETTE_CSS)),
    # Only the reports draw these.
    "unrated": "#8b96a3",
    "earlier": "#aab3be",
    "period": "#f5edd0",
}
