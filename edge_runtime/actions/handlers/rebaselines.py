"""Re-baselining: an operator declares a departure benign, and `expected` is shifted to the point's current value
from then on.

Measurements, limits and earlier scores are unchanged.
"""

import math
from itertools import takewhile
from statistics import median

from edge_runtime.actions.action import Preview, Result
from edge_runtime.actions.binding import check_seen_readings
from edge_runtime.actions.definitions.rebaselines import RebaselineRequest, UndoRebaselineRequest
from edge_runtime.actions.reevaluation import schedule_reevaluation
from edge_runtime.actions.writer import (
    Writer,
    append_note,
    format_stopped_notice,
    require_channel,
    validate_justification,
)
from edge_runtime.alerts.alert import LIMIT_CAUSES, LogEntry
from edge_runtime.alerts.justification import Person
from edge_runtime.alerts.notification import format_summary
from edge_runtime.scoring.score import Score
from edge_runtime.service.control import RequestError
from edge_runtime.site.channels import Channel, Rebaseline
from edge_runtime.site.file import Site
from edge_runtime.site.values import Since
from edge_runtime.store import stored_values
from edge_runtime.store.archive import Archive
from edge_runtime.store.effective_site import load_rebaselines, load_site_description, save_rebaselines
from edge_runtime.times import DAY, NEVER, YEAR, to_iso

# The shift is the median over `SHIFT_WINDOW`, or over `MIN_SHIFT_READINGS` readings if those reach further back.
# Both are short, because the median of a drift lags behind it.
SHIFT_WINDOW, MIN_SHIFT_READINGS = 7 * DAY, 5


def preview_rebaseline(site: Site, archive: Archive, request: RebaselineRequest) -> Preview:
    """Return how far `request` would move the expected value, and a warning if that looks like a typing error.

    Raises RequestError if the point has no score to move from.
    """
    channel = require_channel(site, request.point)
    if not (scores := _load_rated_scores(archive, request.point, channel)):
        return Preview(_format_unchanged(request.point))
    last, departure = scores[-1], estimate_current_departure(scores)
    shift = departure if request.shift is None else request.shift
    text = f"{_format_shift(last.expected, shift, channel.suffix)}."
    text += f" The latest reading is {last.measured:.6g}{channel.suffix}."
    if request.shift is None:
        return Preview(text, _describe_unconfirmed_reading(scores, channel))
    is_far = abs(shift - departure) > last.upper - last.lower
    return Preview(text, f"The point's present departure is {departure:+.6g}{channel.suffix}." * is_far)


def rebaseline_point(writer: Writer, request: RebaselineRequest) -> Result:
    """Store a re-baseline, and close the point's alert unless a limit is exceeded.

    Raises DamsightError if the alert has changed since it was seen, or if the default shift would rest on one
    unconfirmed reading.
    """
    point, by, note, now = request.point, request.by.strip(), request.note.strip(), writer.clock.now()
    channel = require_channel(writer.site, point)
    database, annunciator = writer.store.database, writer.annunciator
    validate_justification(by, note)
    if writer.store.checkpoints.stale_since is not None:
        raise RequestError("scores are still to be made again: try once the running gateway has done that")
    if not (scores := _load_rated_scores(writer.store.archive, point, channel)):
        return Result(_format_unchanged(point))
    alert = annunciator.active_alerts.open.get(("behaviour", point))
    if alert and request.seen is not None and request.seen.get(alert.id) != alert.revision:
        raise RequestError(
            f"not done: the alert has changed meanwhile, and now says: {format_summary(alert.condition)}"
        )
    check_seen_readings([alert] if alert else [], request.seen_readings)
    if request.shift is None and (doubt := _describe_unconfirmed_reading(scores, channel)):
        raise RequestError(f"not done. {doubt}")
    shift = estimate_current_departure(scores) if request.shift is None else request.shift
    if not math.isfinite(shift):
        raise RequestError("the shift must be a finite number")
    since = min(writer.store.archive.channels[point].scored, max(now, scores[0].time)) + 1
    if _is_in_training_period(writer, since):
        raise RequestError("the model was trained on later readings than these, so it cannot be moved here")

    entry = Rebaseline(Since(since), shift, by, note)
    save_rebaselines(database, point, [*load_rebaselines(database, point), entry])
    change = _format_shift(scores[-1].expected, shift, channel.suffix)
    annunciator.alert_log.append_entries(
        [LogEntry(now, "rebaselined", channel=point, time=since, by=by, note=append_note(change, note))]
    )
    exceeds_limit = bool(alert and alert.active and alert.condition.cause in LIMIT_CAUSES)
    if alert and not exceeds_limit:
        annunciator.active_alerts.relax_alert(alert, Person(by, note), now)
        annunciator.save_changes(now)
    _apply_rebaseline_change(writer, point, since)
    limit_notice = " Its alert stays, since it is past the engineer's limit." * exceeds_limit
    return Result(
        f"Re-baselined {point} after {to_iso(since - 1, writer.site.timezone)}: {change}.{limit_notice}"
    )


def undo_rebaseline(writer: Writer, request: UndoRebaselineRequest) -> Result:
    """Remove the point's last re-baseline and return a confirmation.

    Later scores are recomputed, and may raise its alarm again.
    """
    point, by, note, database = request.point, request.by.strip(), request.note.strip(), writer.store.database
    channel = require_channel(writer.site, point)
    validate_justification(by, note)
    stored_rebaselines = load_rebaselines(database, point)
    if request.seen is not None and all(entry.since != request.seen for entry in channel.rebaseline):
        return Result("That re-baseline has been undone already.")
    if not channel.rebaseline:
        raise RequestError(f"{point} has no re-baseline")
    *_, entry = channel.rebaseline
    if request.seen not in (None, entry.since):
        raise RequestError(f"not done: {point} has a later re-baseline, which must be undone first")
    if (configured_site := load_site_description(writer.store)) and entry in configured_site.channels[
        point
    ].rebaseline:
        raise RequestError(f"the last re-baseline of {point} stands in the site file: delete it there")

    save_rebaselines(database, point, [other for other in stored_rebaselines if other.since != entry.since])
    change = f"expected goes back by {-entry.shift:+.6g}{channel.suffix}"
    log_entry = LogEntry(writer.clock.now(), "rebaseline undone", "", point, time=int(entry.since), by=by)
    writer.annunciator.alert_log.append_entries([log_entry._replace(note=append_note(change, note))])
    schedule_reevaluation(database, [(point, None, by, note)])
    _apply_rebaseline_change(writer, point, entry.since)
    retraining_notice = (
        " The running model has learnt that shift: retrain, or roll it back."
        * _is_in_training_period(writer, entry.since)
    )
    return Result(f"Undone: for {point}, {change}.{retraining_notice}{format_stopped_notice(writer)}")


def estimate_current_departure(scores: list[Score]) -> float:
    """Return the median of the latest departures from `expected`, as far back as they are consistent with the last
    one.
    """
    last_score = scores[-1]

    def is_consistent(score: Score) -> bool:
        difference = abs(score.measured - score.expected - (last_score.measured - last_score.expected))
        return difference <= last_score.upper - last_score.lower and (score.status == "normal") == (
            last_score.status == "normal"
        )

    consistent_scores = list(takewhile(is_consistent, reversed(scores)))
    count = max(
        MIN_SHIFT_READINGS, sum(score.time > last_score.time - SHIFT_WINDOW for score in consistent_scores)
    )
    return median(score.measured - score.expected for score in consistent_scores[:count])


def _describe_unconfirmed_reading(scores: list[Score], channel: Channel) -> str:
    """Return a warning if the last score's departure differs from the previous one's by more than the band's width.

    The default shift would then rest on that reading alone, which may be mistyped.
    """
    last, departure = scores[-1], scores[-1].measured - scores[-1].expected
    previous_departure = scores[-2].measured - scores[-2].expected if len(scores) > 1 else 0.0
    if abs(departure - previous_departure) <= last.upper - last.lower:
        return ""
    comparison = (
        f"the reading before, {scores[-2].measured:.6g}" if len(scores) > 1 else f"{last.expected:.6g}"
    )
    return (
        f"The latest reading, {last.measured:.6g}{channel.suffix}, is far from {comparison}{channel.suffix}, and no "
        f"other confirms it. Correct or repeat it, or give {departure:+.6g} as the shift if it is right."
    )


def _load_rated_scores(archive: Archive, point: str, channel: Channel) -> list[Score]:
    """Return the point's valid scores since its last re-baseline, limited to its last scored year.

    Raises RequestError if it has neither such scores nor a re-baseline.
    """
    start = channel.rebaseline[-1].since if channel.rebaseline else NEVER
    scored_until = archive.channels[point].scored if point in archive.channels else NEVER
    scores = archive.get_point_scores(point, max(start, scored_until - YEAR))
    scores = [s for s in scores if s.status != "fault" and math.isfinite(s.measured - s.expected)]
    if not (scores or channel.rebaseline):
        raise RequestError(f"{point} has no reading with an expected value, so there is nothing to move")
    return scores


def _format_unchanged(point: str) -> str:
    return f"{point} has had no valid reading since its last re-baseline, so that one stands."


def _is_in_training_period(writer: Writer, since: int) -> bool:
    model = stored_values.MODEL.read_value(writer.store.database)
    return model is not None and model.model_trained_until >= since


def _format_shift(expected: float, shift: float, suffix: str) -> str:
    return f"expected moves by {shift:+.6g}{suffix}, from {expected:.6g} to {expected + shift:.6g}"


def _apply_rebaseline_change(writer: Writer, point: str, since: int) -> None:
    statistics = writer.store.archive.channels.get(point)
    if statistics and since <= statistics.scored:
        writer.store.checkpoints.mark_stale(int(since), [point])
    writer.refresh_site()
