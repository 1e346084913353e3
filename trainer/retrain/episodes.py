"""The periods that a model must not learn as normal: each alarm from its onset, and each open watch."""

from collections.abc import Collection

import numpy as np
from msgspec.structs import replace

from edge_runtime.alerts.log import AlertLog
from edge_runtime.readings import Values
from edge_runtime.scoring.noise import BAND
from edge_runtime.site.channels import ChannelPeriod, Rebaseline
from edge_runtime.site.file import Site
from edge_runtime.site.values import Since, Until
from edge_runtime.store.archive import FOREVER, Archive
from edge_runtime.times import NEVER

CUSUM_SLACK = 0.5  # standard deviations: a larger residual counts towards the episode
CUSUM_SLACK_SHARE = 1 / 8  # of the last residual: a large one at detection indicates a step, not a slow drift


def find_onset(residuals: Values) -> int:
    """Return the index at which the departure began that includes the last of the standardised `residuals`.

    It is where a CUSUM in that direction was last zero. A drift is detected long after its onset.
    """
    slack = np.clip(CUSUM_SLACK_SHARE * abs(residuals[-1]), CUSUM_SLACK, BAND)
    gains = np.nan_to_num(np.clip(residuals * np.sign(residuals[-1]), -4, 4) - slack)
    return len(gains) - 1 - int(np.argmax(np.cumsum(gains[::-1])))


def find_episodes(
    site: Site, archive: Archive, learn: Collection[str] = ()
) -> dict[str, list[ChannelPeriod]]:
    """Return the periods to exclude from training, by point.

    An open episode of a point in `learn` is not excluded.

    Past alarms come from the stored scores, so one that a later calibration has removed is not an episode.
    """
    open_since = {
        alert.condition.channel: alert.since
        for alert in AlertLog(archive).list_open_alerts()
        if alert.active and alert.condition.kind == "behaviour"
    }
    points = (archive.list_alarmed_points() | open_since.keys()) & set(site.points)
    episodes_by_point = {
        point: _find_point_episodes(archive, point, open_since.get(point), site.channels[point].rebaseline)
        for point in sorted(points)
    }
    for point in episodes_by_point.keys() & set(learn):
        episodes_by_point[point] = [
            episode for episode in episodes_by_point[point] if episode.until != FOREVER
        ]
    return {point: episodes for point, episodes in episodes_by_point.items() if episodes}


def exclude_episodes(site: Site, episodes: dict[str, list[ChannelPeriod]]) -> Site:
    """Return `site` with `episodes` appended to each channel's `exclude`."""
    channels = {
        name: replace(channel, exclude=(*channel.exclude, *episodes.get(name, ())))
        for name, channel in site.channels.items()
    }
    return replace(site, channels=channels)


def _find_point_episodes(
    archive: Archive, point: str, open_since: int | None, rebaselines: Collection[Rebaseline]
) -> list[ChannelPeriod]:
    scores = [score for score in archive.get_point_scores(point) if score.status != "fault"]
    times = np.array([score.time for score in scores], np.int64)
    measured, expected, lower, upper = np.array([score[2:6] for score in scores]).reshape(-1, 4).T
    with np.errstate(all="ignore"):
        residuals = 2 * BAND * (measured - expected) / (upper - lower)
    marked = np.array([score.status == "alarm" for score in scores], bool)
    if open_since is not None:
        marked |= times >= open_since
    edges = np.flatnonzero(np.diff(marked, prepend=False, append=False)).reshape(-1, 2)
    periods = [
        (
            int(times[find_onset(residuals[: start + 1])]),
            FOREVER if stop == len(times) else int(times[stop]) - 1,
        )
        for start, stop in edges.tolist()
    ]
    # A re-baseline ends the alarm at once, though the point may have no later score to show it.
    if periods and (
        ends := [rebaseline.since for rebaseline in rebaselines if times[edges[-1, 1] - 1] < rebaseline.since]
    ):
        periods[-1] = periods[-1][0], min(periods[-1][1], min(ends) - 1)
    if open_since is not None:  # an alert can reach the hub before its scores
        periods.append((open_since, FOREVER))
    merged: list[list[int]] = []
    for since, until in sorted(periods):
        if since <= (merged[-1][1] + 1 if merged else NEVER):
            merged[-1][1] = max(merged[-1][1], until)
        else:
            merged.append([since, until])
    return [ChannelPeriod(Since(since), Until(until)) for since, until in merged]
