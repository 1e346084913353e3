"""A profile on chosen dates: its measured shape, and the expected shape with its band."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from edge_runtime.errors import DamsightError
from edge_runtime.readings import Values
from edge_runtime.site.file import Site
from edge_runtime.site.profiles import Accumulation, Component, Profile
from edge_runtime.store.downsampling import EXPECTED, LOWER, MEASURED, RANK, STATUSES, TIME, UPPER
from edge_runtime.times import DAY, YEAR
from edge_runtime.views.response import MAX_LEVEL_AGE
from edge_runtime.views.source import RowSource

MAX_SURVEY_AGE = 3 * YEAR  # a date shows the last survey before it, and some are made only every other year
# How much older than a survey's last reading another may be. A round by hand may take weeks, but an inclinometer's
# readings are summed, so they must be of one run.
MAX_ROUND_DURATION, MAX_RUN_DURATION = 31 * DAY, DAY // 2
DEFAULT_AGES = (0, 91 * DAY, YEAR, 3 * YEAR)  # of the surveys that are drawn unless dates are chosen


class Survey(NamedTuple):
    """The profile at one time. Each array has a value for each channel, or NaN."""

    time: int  # of its last reading
    measured: Values
    expected: Values
    lower: Values
    upper: Values
    direction: Values  # of the resultant, in degrees clockwise from north; NaN without paired axes
    status: list[str]
    level: float  # of the reservoir
    reservoir: Values  # the (station, elevation) vertices of the water against the outline
    notable_index: int  # of the channel that is furthest outside its band, or else has the largest value


class ProfileView(NamedTuple):
    """The surveys of one profile, the newest first. If `base_time` is set, they are changes since that survey."""

    name: str
    axis: str
    value_label: str
    unit: str
    channels: list[str]
    coordinates: Values
    outline: tuple[tuple[float, float], ...]
    accumulation: Accumulation | None
    component: Component | None
    base_time: int | None
    surveys: list[Survey]


def build_profile_view(
    site: Site,
    source: RowSource,
    name: str,
    times: Sequence[int],
    *,
    base: int | None = None,
    accumulation: Accumulation = "cumulative",
    component: Component = "resultant",
) -> ProfileView:
    """Return the last survey of the profile `name` up to each of `times`.

    `base` overrides the profile's own. `accumulation` applies to an inclinometer, and `component` to paired axes.
    Raises DamsightError if there is no survey up to `base`.
    """
    profile = site.profiles[name]
    base = None if profile.outline else profile.base if base is None else base
    base_rows = None if base is None else _read_survey_rows(profile, source, base)
    if base is not None and base_rows is None:
        raise DamsightError(f"{name} has no survey in the {MAX_SURVEY_AGE // YEAR} years up to its base date")
    component = component if profile.paired else "a"
    surveys = {}
    for rows in (_read_survey_rows(profile, source, time) for time in times):
        if rows is not None and (time := _get_survey_time(rows)) not in surveys:
            if base_rows is not None:
                rows[..., MEASURED:RANK] -= base_rows[..., MEASURED, None]
            level = _read_level(site, source, time)
            shapes = _compute_shapes(profile, rows, accumulation, component)
            surveys[time] = Survey(
                time,
                *shapes,
                _list_statuses(rows if component == "resultant" else rows[None, int(component == "b")]),
                level,
                compute_reservoir_polygon(profile.outline, level),
                _find_notable_index(shapes[0], *shapes[2:4]),
            )
    return ProfileView(
        name,
        profile.axis,
        _format_value_label(profile, accumulation, component, base is not None),
        site.channels[profile.names[0]].unit,
        profile.paired_names if component == "b" else profile.names,
        profile.coordinates,
        profile.outline,
        accumulation if profile.readings else None,
        component if profile.paired else None,
        None if base_rows is None else _get_survey_time(base_rows),
        [surveys[time] for time in sorted(surveys, reverse=True)],
    )


def compute_reservoir_polygon(outline: Sequence[tuple[float, float]], level: float) -> Values:
    """Return the vertices of the water at `level` against the upstream face, with which `outline` starts.

    There are none if `level` is unknown or below the upstream toe.
    """
    if not outline or not level > outline[0][1]:
        return np.empty((0, 2))
    stations, elevations = np.array(outline).T
    crest_index = int(elevations.argmax())
    index = min(crest_index, int(np.argmax(np.append(elevations, np.inf) >= level)))
    face = slice(max(index - 1, 0), index + 1)
    shore = float(np.interp(level, elevations[face], stations[face]))
    edge = stations[0] + 0.15 * np.ptp(stations) * (1 if stations[0] > stations.mean() else -1)
    shore_vertices = (shore, min(level, elevations[index])), (shore, level)
    return np.array([(edge, level), (edge, elevations[0]), *outline[:index], *shore_vertices])


def _read_survey_rows(profile: Profile, source: RowSource, time: int) -> Values | None:
    """Return the rows of the last survey up to `time` as (axis, channel, column), or None if there is none."""
    names = [*profile.names, *profile.paired_names]
    max_duration = MAX_RUN_DURATION if profile.readings else MAX_ROUND_DURATION
    # A recent survey spares the long search for channels that it lacks.
    rows = source.read_latest_rows(names, time - 2 * MAX_ROUND_DURATION, time)
    if not (rows[:, TIME] >= time - MAX_ROUND_DURATION).any():
        rows = source.read_latest_rows(names, time - MAX_SURVEY_AGE, time)
    if np.isnan(rows[:, TIME]).all():
        return None
    rows[rows[:, TIME] < _get_survey_time(rows) - max_duration] = np.nan
    return rows.reshape(-1, len(profile.names), RANK + 1)


def _format_value_label(profile: Profile, accumulation: str, component: Component, has_base: bool) -> str:
    if profile.outline:
        return "Elevation"
    quantity = f"{accumulation} displacement" if profile.readings else "change" if has_base else "reading"
    suffix = (
        ""
        if not profile.paired
        else ", resultant"
        if component == "resultant"
        else f", {component.upper()} axis"
    )
    return quantity.capitalize() + suffix


def _find_notable_index(measured: Values, lower: Values, upper: Values) -> int:
    excesses = np.nan_to_num(np.maximum(measured - upper, lower - measured))
    return int((excesses if excesses.max() > 0 else np.nan_to_num(np.abs(measured), nan=-1)).argmax())


def _get_survey_time(rows: Values) -> int:
    return int(np.nanmax(rows[..., TIME]))


def _read_level(site: Site, source: RowSource, time: int) -> float:
    rows = source.read_latest_rows(site.get_channels_with_role("level"), time - MAX_LEVEL_AGE, time)
    return float(rows[0, MEASURED]) if len(rows) else np.nan


def _list_statuses(rows: Values) -> list[str]:
    """Return each channel's worst status over the axes in `rows`, or "" if it has no reading."""
    return ["" if np.isnan(rank) else STATUSES[int(rank)] for rank in np.fmax.reduce(rows[..., RANK])]


def _compute_shapes(
    profile: Profile, rows: Values, accumulation: Accumulation, component: Component
) -> tuple[Values, Values, Values, Values, Values]:
    """Return measured, expected, lower, upper and direction.

    The band of a sum, a difference or a resultant takes the errors of its channels as independent.
    """
    measured, expected = (profile.convert_values(rows[..., x], accumulation) for x in (MEASURED, EXPECTED))
    variances = ((rows[..., UPPER] - rows[..., LOWER]) / 2) ** 2
    if (profile.readings, accumulation) == ("incremental", "cumulative"):
        variances = np.cumsum(variances, axis=-1)
    elif (profile.readings, accumulation) == ("cumulative", "incremental"):
        variances = np.pad(variances[:, 1:] + variances[:, :-1], ((0, 0), (1, 0)))
    direction = np.full(len(profile.names), np.nan)
    if profile.paired:
        angles = (profile.azimuth + np.degrees(np.arctan2(measured[1], measured[0]))) % 360
        direction = np.where(np.hypot(*measured) > 0, angles, np.nan)
    if component == "resultant":
        centre, half_width = np.hypot(*expected), np.sqrt(variances.sum(axis=0))
        return np.hypot(*measured), centre, np.maximum(centre - half_width, 0), centre + half_width, direction
    axis = int(component == "b")
    centre, half_width = expected[axis], np.sqrt(variances[axis])
    return measured[axis], centre, centre - half_width, centre + half_width, direction
