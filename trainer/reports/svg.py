"""Draws line and dot charts as SVG, with matplotlib's tick locators.

A report has up to three panels for each of hundreds of points. matplotlib takes 50 ms to render one, and this takes
about one. Coordinates are whole pixels of an image that is at most `WIDTH` wide. Times are epoch milliseconds.
"""

import base64
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import tzinfo
from functools import lru_cache
from html import escape

import numpy as np
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, num2date
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from edge_runtime.readings import Values
from edge_runtime.times import DAY
from trainer.reports.palette import PALETTE

WIDTH = 1260
LEFT_MARGIN, RIGHT_MARGIN = 82, 25  # of the image, beside its panels
TITLE_HEIGHT, TICK_HEIGHT = 34, 30  # above and below a panel
FONT_SIZE = 16
CHARACTER_WIDTH = 0.56 * FONT_SIZE  # on average, to lay out a legend
MIN_DATE_TICK_SPACING = 85
MAX_COORDINATE = 30_000  # far outside any image, yet small enough for a browser to draw exactly
Y_MARGIN, X_MARGIN = 0.06, 0.012  # of the data's range, on each side

type Scale = Callable[[ArrayLike], Values]  # from data to pixels


@dataclass
class Panel:
    """One pair of axes, whose plot area is `box`: (left, top, width, height).

    The x axis shows dates in `timezone`, or numbers if that is None. Both axes fit the data, unless `x_range` or
    `y_range` is set. A layer with a `label` appears in the legend.
    """

    box: tuple[int, int, int, int]
    title: str
    timezone: tzinfo | None = None
    x_range: tuple[float, float] | None = None
    y_range: tuple[float, float] | None = None
    _layers: list[Callable[[Scale, Scale], str]] = field(default_factory=list)
    _extents: tuple[list[float], list[float]] = field(default_factory=lambda: ([], []))
    _legend: dict[str, str] = field(default_factory=dict)  # the stroke attributes, by label

    def add_dots(self, x: ArrayLike, y: ArrayLike, colour: str, size: float, label: str = "") -> None:
        """Add round markers, `size` pixels across."""
        self._add_markers(x, y, f'stroke="{colour}" stroke-width="{size}" stroke-linecap="round"', label)

    def add_squares(self, x: ArrayLike, y: ArrayLike, colour: str, size: float, label: str = "") -> None:
        """Add square markers, `size` pixels across."""
        self._add_markers(x, y, f'stroke="{colour}" stroke-width="{size}" stroke-linecap="square"', label)

    def add_line(
        self, x: ArrayLike, y: ArrayLike, colour: str, width: float = 2, dashes: str = "none", label: str = ""
    ) -> None:
        """Add a line, which breaks where `y` is NaN. `dashes` is an SVG dash array."""
        stroke = f'stroke="{colour}" stroke-width="{width}" stroke-dasharray="{dashes}"'
        runs = self._split_finite_runs(label, stroke, x, y)

        def render_layer(to_x: Scale, to_y: Scale) -> str:
            path = "".join(f"M{_format_pairs(to_x(run[0]), to_y(run[1]), '%d %d ')}" for run in runs)
            return f'<path d="{path}" fill="none" stroke-linejoin="round" {stroke}/>'

        self._layers.append(render_layer)

    def add_band(
        self, x: ArrayLike, lower: ArrayLike, upper: ArrayLike, colour: str, label: str = ""
    ) -> None:
        """Fill between `lower` and `upper`, except where one is NaN."""
        runs = self._split_finite_runs(label, f'stroke="{colour}" stroke-width="12"', x, lower, upper)

        def render_layer(to_x: Scale, to_y: Scale) -> str:
            outlines = ((np.append(x, x[::-1]), np.append(low, high[::-1])) for x, low, high in runs)
            path = "".join(f"M{_format_pairs(to_x(x), to_y(y), '%d %d ')}z" for x, y in outlines)
            return f'<path d="{path}" fill="{colour}"/>'

        self._layers.append(render_layer)

    def add_polygon(self, x: ArrayLike, y: ArrayLike, fill: str, stroke: str = "none") -> None:
        """Add a filled polygon, whose vertices must be finite."""
        if self._split_finite_runs("", "", x, y):
            self._layers.append(
                lambda to_x, to_y: (
                    f'<path d="M{_format_pairs(to_x(x), to_y(y), "%d %d ")}z" fill="{fill}" stroke="{stroke}"/>'
                )
            )

    def add_legend_dot(self, colour: str, label: str) -> None:
        """Add a legend entry that belongs to no layer."""
        self._legend[label] = f'stroke="{colour}" stroke-width="9" stroke-linecap="round"'

    def add_vertical_line(self, x: float, colour: str, dashes: str = "none", label: str = "") -> None:
        """Add a line across the panel at `x`. It does not widen the axes."""
        stroke = f'stroke="{colour}" stroke-width="2" stroke-dasharray="{dashes}"'
        self._legend |= {label: stroke} if label else {}
        self._layers.append(lambda to_x, _: f'<path d="M{to_x(x):.0f} 0v{self.box[3]}" {stroke}/>')

    def shade_span(self, first: float, last: float, colour: str) -> None:
        """Shade the panel from x = `first` to `last`, behind the other layers. It does not widen the axes."""
        self._layers.insert(
            0,
            lambda to_x, _: (
                f'<path d="M{to_x(first):.0f} 0v{self.box[3]}H{to_x(last):.0f}V0z" fill="{colour}" opacity=".8"/>'
            ),
        )

    def get_y_range(self) -> tuple[float, float]:
        """Return the range of the y axis, for the layers added so far."""
        return self.y_range or _pad_range(self._extents[1], Y_MARGIN)

    def render_svg(self) -> str:
        """Return the panel as SVG elements."""
        left, top, width, height = self.box
        x_range = _pad_range(self.x_range or self._extents[0], X_MARGIN if self.timezone else Y_MARGIN)
        y_range = self.get_y_range()
        to_x, to_y = _create_scale(x_range, 0, width), _create_scale(y_range, height, 0)
        x_ticks = (
            _list_date_ticks(*x_range, self.timezone, width // MIN_DATE_TICK_SPACING)
            if self.timezone
            else _list_number_ticks(*x_range)
        )
        y_ticks = _list_number_ticks(*sorted(y_range))
        grid = "".join(f"M{to_x(x):.0f} 0v{height}" for x, _ in x_ticks)
        grid += "".join(f"M0 {to_y(y):.0f}h{width}" for y, _ in y_ticks)
        labels = [
            *(
                f'<text x="{to_x(x):.0f}" y="{height + 22}" text-anchor="middle">{text}</text>'
                for x, text in x_ticks
            ),
            *(f'<text x="-7" y="{to_y(y) + 5:.0f}" text-anchor="end">{text}</text>' for y, text in y_ticks),
        ]
        return (
            f'<g transform="translate({left} {top})"><path d="{grid}" stroke="{PALETTE["line"]}"/>'
            f'<svg width="{width}" height="{height}">{"".join(layer(to_x, to_y) for layer in self._layers)}</svg>'
            f'<path d="M0 0v{height}h{width}" fill="none" stroke="{PALETTE["earlier"]}"/>{"".join(labels)}'
            f'<text y="-10" font-weight="600" fill="{PALETTE["ink"]}">{escape(self.title)}</text>'
            f"{self._render_legend()}</g>"
        )

    def _add_markers(self, x: ArrayLike, y: ArrayLike, stroke: str, label: str) -> None:
        if runs := self._split_finite_runs(label, stroke, x, y):
            x, y = np.hstack(runs)
            self._layers.append(
                lambda to_x, to_y: f'<path d="{_format_pairs(to_x(x), to_y(y), "M%d %dh0")}" {stroke}/>'
            )

    def _split_finite_runs(self, label: str, stroke: str, *columns: ArrayLike) -> list[Values]:
        """Return the runs of finite rows of `columns` (x, then any y), and register their extent and `label`."""
        table = np.array(columns, float)
        is_finite = np.isfinite(table).all(axis=0)
        finite_columns = table if is_finite.all() else table[:, is_finite]
        if not finite_columns.size:
            return []
        lows, highs = finite_columns.min(axis=1).tolist(), finite_columns.max(axis=1).tolist()
        self._extents[0].extend((lows[0], highs[0]))
        self._extents[1].extend((*lows[1:], *highs[1:]))
        self._legend |= {label: stroke} if label else {}
        if finite_columns is table:
            return [table]
        edges = np.flatnonzero(np.diff(is_finite, prepend=False, append=False)).reshape(-1, 2)
        return [table[:, start:stop] for start, stop in edges.tolist()]

    def _render_legend(self) -> str:
        right, elements = float(self.box[2]), []
        for label, stroke in reversed(self._legend.items()):
            right -= CHARACTER_WIDTH * len(label)
            sample = "m10 0h0" if "linecap" in stroke else "h20"
            elements.append(
                f'<path d="M{right - 26:.0f} -15{sample}" {stroke}/>'
                f'<text x="{right:.0f}" y="-10">{escape(label)}</text>'
            )
            right -= 40
        return "".join(elements)


def stack_panels(titles: Sequence[str], heights: Sequence[int], timezone: tzinfo) -> list[Panel]:
    """Return panels of the full width with date axes, one below the other. `heights` are those of the plot areas."""
    tops = np.cumsum([TITLE_HEIGHT, *(height + TICK_HEIGHT + TITLE_HEIGHT for height in heights)]).tolist()
    return [
        Panel((LEFT_MARGIN, top, WIDTH - LEFT_MARGIN - RIGHT_MARGIN, height), title, timezone)
        for title, top, height in zip(titles, tops, heights, strict=False)
    ]


def split_panel(panel: Panel, fraction: float, title: str) -> Panel:
    """Narrow `panel` to its left `fraction`, and return a new one with `title` in the remainder."""
    left, top, width, height = panel.box
    left_width = round(fraction * (width - LEFT_MARGIN))
    panel.box, offset = (left, top, left_width, height), left_width + LEFT_MARGIN + RIGHT_MARGIN
    return Panel((left + offset, top, width - offset, height), title, panel.timezone)


def encode_panels(*panels: Panel) -> str:
    """Return an image of `panels` as a data URI, for an `img` element."""
    width = max(panel.box[0] + panel.box[2] for panel in panels) + RIGHT_MARGIN
    height = max(panel.box[1] + panel.box[3] for panel in panels) + TICK_HEIGHT
    image = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" '
        f'font-family="system-ui, sans-serif" font-size="{FONT_SIZE}" fill="{PALETTE["faint"]}">'
        f"{''.join(panel.render_svg() for panel in panels)}</svg>"
    )
    return f"data:image/svg+xml;base64,{base64.b64encode(image.encode()).decode()}"


def _pad_range(values: Sequence[float], margin: float) -> tuple[float, float]:
    """Return the range of `values` with `margin` on each side. A range of almost no width is widened."""
    low, high = min(values, default=0), max(values, default=0)
    padding = margin * (high - low)
    if padding <= 1e-12 * abs(high):
        padding = 1e-4 * abs(high) or 1
    return low - padding, high + padding


def _create_scale(data_range: tuple[float, float], start: int, stop: int) -> Scale:
    low, high = data_range
    factor = (stop - start) / (high - low)
    return lambda values: np.clip(
        start + (np.asarray(values) - low) * factor, -MAX_COORDINATE, MAX_COORDINATE
    )


def _format_pairs(x: Values, y: Values, pattern: str) -> str:
    """Return `pattern` filled with each pair of rounded coordinates, without a pair that repeats the one before."""
    pairs = np.rint(x + 1j * y)
    pairs = pairs[np.concatenate([[True], pairs[1:] != pairs[:-1]])]
    return pattern * len(pairs) % tuple(pairs.view(float).astype(int).tolist())


def _list_number_ticks(low: float, high: float) -> list[tuple[float, str]]:
    ticks = MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(low, high)
    decimals = max(0, -int(np.floor(np.log10(ticks[1] - ticks[0]) + 1e-6)))
    pattern = f"z.{decimals}f" if decimals < 7 and max(abs(low), abs(high)) < 1e8 else "z.3g"
    return [
        (tick, f"{tick:{pattern}}".replace("-", "\N{MINUS SIGN}")) for tick in ticks if low <= tick <= high
    ]


@lru_cache(maxsize=64)  # most points of a dam share their range
def _list_date_ticks(first: float, last: float, timezone: tzinfo, max_count: int) -> list[tuple[float, str]]:
    # The locator finds an interval for every range only if `maxticks` exceeds twice `minticks`, so a narrow plot
    # accepts two ticks.
    locator = AutoDateLocator(timezone, minticks=2 if max_count < 7 else 3, maxticks=max_count)  # type: ignore[no-untyped-call]
    days = locator.tick_values(*num2date([first / DAY, last / DAY], timezone))  # type: ignore[no-untyped-call]
    days = [day for day in days if first <= day * DAY <= last]
    texts = ConciseDateFormatter(locator, timezone).format_ticks(days) if days else []  # type: ignore[no-untyped-call]
    return [(day * DAY, text) for day, text in zip(days, texts, strict=True)]
