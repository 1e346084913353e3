"""Decides whether a condition is worse than last notified.

A condition has one magnitude per type of deviation: above or below expected, past the high or low limit, rising or
falling past the rate limit, and an emergency's speed. An alert stores the known magnitudes: those last notified or
acted on. They decay while the condition is smaller, so that one large reading cannot mask later ones.
"""

from msgspec.structs import replace

from edge_runtime.alerts.alert import LEVEL_RANGE_CAUSE, Alert, Condition, Sizes
from edge_runtime.times import DAY

# Each further message needs this factor of growth, so a hundredfold growth sends about a dozen and noise sends
# none.
GROWTH_FACTOR = 1.5
# With a model this is about four standard deviations, which one reading seldom moves by chance.
STEP_MARGINS = 2.0
RECENT_READING_COUNT = 3  # a step is measured against the largest of these
HALF_LIFE = 3 * DAY  # of a known magnitude; long enough to ignore a daily cycle's peaks
LIMIT_DEVIATIONS = frozenset({"high", "low", "rise", "fall", "travel"})


def compute_magnitudes(condition: Condition, origin: float | None) -> Sizes:
    """Return the magnitudes of `condition` by type of deviation. "travel" is measured from `origin`, the value that
    first exceeded a limit.
    """
    magnitudes: Sizes = {}
    if condition.kind != "behaviour" or condition.measured is None:
        return magnitudes
    if condition.departure:
        magnitudes["above" if condition.departure > 0 else "below"] = abs(condition.departure)
    if condition.cause == LEVEL_RANGE_CAUSE:
        magnitudes["beyond"] = condition.excess
    elif condition.excess:
        is_below_limit = condition.limit is not None and condition.measured < condition.limit
        magnitudes["low" if is_below_limit else "high"] = condition.excess
    if condition.change:
        magnitudes["rise" if condition.change > 0 else "fall"] = abs(condition.change)
    if condition.velocity:
        magnitudes["speed"] = abs(condition.velocity)
    if condition.is_limit_alarm:
        magnitudes["travel"] = 0.0 if origin is None else abs(condition.measured - origin)
    return magnitudes


def get_known_magnitudes(alert: Alert) -> Sizes:
    """Return the magnitudes that were last notified or acted on."""
    return compute_magnitudes(alert.condition, alert.origin) if alert.known is None else alert.known


def is_worse(alert: Alert, condition: Condition) -> bool:
    """Return whether `condition` has grown, stepped or gained a type of deviation since the known
    magnitudes of `alert`. A watch is never worse than an alarm.

    A new emergency, or one that has gained speed, is worse in every state.
    """
    if condition.level == "watch" and alert.condition.level == "alarm":
        return False
    if condition.is_finding:  # it has no magnitude, so each new description may be worse
        is_repeat = (condition.reason, condition.rank) == (alert.condition.reason, alert.condition.rank)
        return condition.rank >= alert.condition.rank and not is_repeat
    known_magnitudes, current_magnitudes = (
        get_known_magnitudes(alert),
        compute_magnitudes(condition, alert.origin),
    )
    speed = current_magnitudes.pop("speed", 0.0)
    if condition.emergency:
        is_new = not (alert.active and alert.condition.emergency)
        if is_new or speed > GROWTH_FACTOR * known_magnitudes.get("speed", 0.0):
            return True
    if condition.cause != "rate":  # for a fixed limit, the excess makes "travel" redundant
        current_magnitudes.pop("travel", None)
    if alert.state == "out_of_service":
        current_magnitudes = {
            deviation: magnitude
            for deviation, magnitude in current_magnitudes.items()
            if deviation in LIMIT_DEVIATIONS and not alert.limits_muted
        }
    step_threshold = STEP_MARGINS * condition.margin
    for deviation, magnitude in current_magnitudes.items():
        if deviation not in known_magnitudes:
            has_worsened = deviation in LIMIT_DEVIATIONS or magnitude > step_threshold
        else:
            has_worsened = magnitude > max(
                GROWTH_FACTOR * known_magnitudes[deviation], known_magnitudes[deviation] + condition.margin
            )
        # Skip the step test while unacknowledged: the alarm is repeated anyway, and a steady climb would count as a
        # step each time.
        if alert.recent and alert.state != "unacknowledged":
            recent_max = max(magnitudes.get(deviation, 0) for magnitudes in alert.recent)
            has_worsened |= magnitude > max(
                recent_max + step_threshold,
                GROWTH_FACTOR * recent_max if deviation in LIMIT_DEVIATIONS else 0,
            )
        if has_worsened:
            return True
    return False


def update_magnitudes(alert: Alert, condition: Condition) -> Alert:
    """Return `alert` with the magnitudes of `condition` appended to `recent`, and the known magnitudes decayed
    towards them.
    """
    origin = alert.origin if alert.active and alert.condition.is_limit_alarm else condition.measured
    current_magnitudes = compute_magnitudes(condition, origin)
    decay_factor = 0.5 ** min(1, abs(condition.time - alert.condition.time) / HALF_LIFE)
    known_magnitudes = (
        get_known_magnitudes(alert) if condition.is_limit_alarm else drop_limit_magnitudes(alert)
    )
    known_magnitudes = {
        deviation: min(magnitude, max(magnitude * decay_factor, current_magnitudes.get(deviation, 0)))
        for deviation, magnitude in known_magnitudes.items()
    }
    return replace(
        alert,
        origin=origin,
        known=known_magnitudes,
        recent=(*alert.recent, current_magnitudes)[-RECENT_READING_COUNT:],
    )


def merge_notified_magnitudes(alert: Alert, condition: Condition) -> Sizes:
    """Return the known magnitudes after `condition` has also been notified."""
    known_magnitudes = get_known_magnitudes(alert)
    return known_magnitudes | {
        deviation: max(magnitude, known_magnitudes.get(deviation, 0))
        for deviation, magnitude in compute_magnitudes(condition, alert.origin).items()
    }


def get_acknowledged_magnitudes(alert: Alert) -> Sizes:
    """Return the magnitudes that an operator sees when acting now.

    Limit magnitudes stay known while the readings oscillate around the limit.
    """
    if not alert.active:
        return drop_limit_magnitudes(alert)
    return {
        deviation: magnitude
        for deviation, magnitude in get_known_magnitudes(alert).items()
        if deviation in LIMIT_DEVIATIONS
    } | compute_magnitudes(alert.condition, alert.origin)


def drop_limit_magnitudes(alert: Alert) -> Sizes:
    """Return the known magnitudes without `LIMIT_DEVIATIONS`, so that the next limit crossing is announced."""
    return {
        deviation: magnitude
        for deviation, magnitude in get_known_magnitudes(alert).items()
        if deviation not in LIMIT_DEVIATIONS
    }
