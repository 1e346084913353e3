"""`retrain --learn`: a departure that a person has found safe must be in the training, however late it began."""

from collections.abc import Collection

import numpy as np
from msgspec.structs import replace

from edge_runtime.errors import HistoryError
from edge_runtime.model.file import Model
from edge_runtime.readings import Readings, Series
from edge_runtime.scoring.monitor import Monitor
from edge_runtime.scoring.score import Score
from edge_runtime.site.channels import Rebaseline
from edge_runtime.site.file import Site
from edge_runtime.site.values import Since
from edge_runtime.times import YEAR, to_iso
from edge_runtime.updates.comparison import MIN_READING_COUNT
from trainer.hst.outliers import MIN_READINGS_PER_SIDE
from trainer.replay import select_readings_since


def prepare_to_learn(
    site: Site, readings: Readings, current: Model, points: Collection[str], until: int
) -> tuple[Site, int]:
    """Return the site to train on, and the end of training, which is `until` or later.

    Training detects a shift only once it has lasted a year, so a more recent one is passed to it as a re-baseline.
    Up to half of the readings since the shift are trained on, so that enough remain for the comparison. Raise
    `HistoryError` if there are too few.
    """
    channels = dict(site.channels)
    for point, scores in _score_new_readings(site, readings, current, points).items():
        departure = _extract_departure(scores)
        onset_time = int(departure.times[0])
        if not _is_departing(scores) or onset_time < until - YEAR:
            continue
        if len(departure) < MIN_READINGS_PER_SIDE + MIN_READING_COUNT:
            raise HistoryError(
                f"{point} cannot be learnt yet: it has {len(departure)} readings since it moved on "
                f"{to_iso(onset_time, site.timezone)[:10]}, and training and its test need "
                f"{MIN_READINGS_PER_SIDE + MIN_READING_COUNT}. "
                "Wait for more, or use `damsight-edge rebaseline`"
            )
        until = max(
            until, int(departure.times[min(len(departure) // 2, len(departure) - MIN_READING_COUNT) - 1])
        )
        shift = Rebaseline(
            Since(onset_time), float(np.median(departure.values)), by="retrain", note="--learn"
        )
        entries = sorted([*channels[point].rebaseline, shift], key=lambda rebaseline: rebaseline.since)
        channels[point] = replace(channels[point], rebaseline=tuple(entries))
    return replace(site, channels=channels), until


def find_departing_points(
    site: Site, readings: Readings, candidate: Model, points: Collection[str]
) -> list[str]:
    """Return those of `points` whose last reading is in alarm or under watch, and outside the band, with
    `candidate` too.
    """
    return [
        point
        for point, scores in _score_new_readings(site, readings, candidate, points).items()
        if _is_departing(scores)
    ]


def _score_new_readings(
    site: Site, readings: Readings, model: Model, points: Collection[str]
) -> dict[str, list[Score]]:
    """Return, by point, the scores of the valid readings after `model.trained_until`."""
    scores_by_point: dict[str, list[Score]] = {}
    for score in (
        Monitor(site, model).score_readings(select_readings_since(site, readings, model.trained_until + 1))
        if points
        else ()
    ):
        if score.point in points and score.status != "fault" and np.isfinite(score.expected):
            scores_by_point.setdefault(score.point, []).append(score)
    return scores_by_point


def _is_departing(scores: list[Score]) -> bool:
    last = scores[-1]
    return last.status in ("watch", "alarm") and not last.lower <= last.measured <= last.upper


def _extract_departure(scores: list[Score]) -> Series:
    """Return the residuals since the step that fits them best by least squares."""
    residuals = Series.from_arrays(
        [score.time for score in scores], [score.measured - score.expected for score in scores]
    )
    explained = np.cumsum(residuals.values[::-1]) ** 2 / np.arange(1, len(residuals) + 1)
    return residuals[len(residuals) - 1 - int(np.argmax(explained)) :]
