"""Derives a point's reported trend from its fit: the rate, the pace, and the response to the level."""

from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from edge_runtime.model.trend import FullPool, Trend
from edge_runtime.readings import Readings, Series, estimate_resolution
from edge_runtime.site.channels import Channel
from edge_runtime.site.file import Site
from edge_runtime.times import DAY, YEAR
from trainer.dataset.quantiles import compute_quantiles
from trainer.dataset.table import filter_series
from trainer.parallel import map_points
from trainer.trends.fit import TrendFit
from trainer.trends.loads import LoadTerms, build_load_terms, get_plausible_measurements
from trainer.trends.movement import Movement
from trainer.trends.regression import Estimate
from trainer.trends.response import ResponseChange, analyse_response

MIN_RECORD_DURATION = 2 * YEAR - 31 * DAY  # each season twice, to separate season from trend
MIN_MONTHS = 12  # with at least one reading
MATERIAL_LOAD_FRACTION = 0.03  # of the load effect's range; a smaller change does not matter
MAX_PERSISTENCE_YEARS = 8  # for which a verdict is kept on weaker evidence. Each costs one more fit.
# A response is unknown below this many scatters, or this fraction of the readings' range.
MIN_RESPONSE_SCATTERS, MIN_RESPONSE_FRACTION = 2.0, 0.1


@dataclass(frozen=True)
class Analysis:
    """One point's trend, with the fit and the estimates from which it was derived."""

    trend: Trend
    fit: TrendFit
    earlier_rate: Estimate  # in the preceding window; the reference for the pace
    total: Estimate  # the irreversible change over the whole record, with its shifts
    response: ResponseChange


@dataclass(frozen=True)
class Trends:
    """The trend analyses of a site's points, by name."""

    points: dict[str, Analysis]
    measured: Readings  # of each of `points`: its valid readings at which the level is known
    skip_reasons: dict[str, str]  # why the other points have no trend
    loads: LoadTerms | None  # None where the level was never read


def analyse_trends(site: Site, raw_readings: Readings) -> Trends:
    """Fit the trend of each point of `site` from the channels' raw readings.

    Each trend ends at the point's last reading.
    """
    loads = build_load_terms(site, raw_readings)
    arguments_by_point, skip_reasons = {}, {}
    for point in site.points:
        series = get_plausible_measurements(site, point, raw_readings)
        series = filter_series(series, loads.is_level_known(series.times)) if loads else series[:0]
        if reason := _find_skip_reason(series):
            skip_reasons[point] = reason
        else:
            arguments_by_point[point] = series, loads, site.channels[point]
    analyses = map_points(_analyse_point, list(arguments_by_point.values()))
    measured = {point: series for point, (series, *_) in arguments_by_point.items()}
    return Trends(dict(zip(measured, analyses, strict=True)), measured, skip_reasons, loads)


def _find_skip_reason(series: Series) -> str:
    if not len(series) or np.ptp(series.times) < MIN_RECORD_DURATION:
        return "it has under two years of readings with a known level"
    if 1 + np.count_nonzero(np.diff(series.times // (YEAR // 12))) < MIN_MONTHS:
        return f"it has readings in fewer than {MIN_MONTHS} months"
    if not np.ptp(compute_quantiles(series.values, 0.02, 0.98)):
        return "its readings hardly ever change"
    return ""


def _analyse_point(series: Series, loads: LoadTerms, channel: Channel, years_back: int = 0) -> Analysis:
    fit, response, movement = fit_point(series, loads, channel)

    def get_previous_direction() -> int:
        earlier = series.slice_period(last=fit.last - YEAR)
        if years_back >= MAX_PERSISTENCE_YEARS or _find_skip_reason(earlier):
            return 0
        earlier_loads = loads.truncate_loads(int(earlier.times[-1]))
        trend = _analyse_point(earlier, earlier_loads, channel, years_back + 1).trend
        return int(np.sign(trend.rate)) * trend.material

    trend = movement.assess_trend(get_previous_direction)
    return Analysis(
        _add_response(trend, response, loads.high, channel.smallest or 0),
        fit,
        movement.earlier_rate,
        fit.estimate_contrast((fit.first, fit.last), (-1, 1), shifts=True),
        response,
    )


def fit_point(
    series: Series, loads: LoadTerms, channel: Channel
) -> tuple[TrendFit, ResponseChange, Movement]:
    """Fit the curve in time and the yearly response of one point's valid `series`, at which the level is known."""
    fit = TrendFit(series, loads, channel.shifts)
    min_response = max(
        MIN_RESPONSE_SCATTERS * fit.scatter,
        MIN_RESPONSE_FRACTION * float(np.ptp(compute_quantiles(series.values, 0.02, 0.98))),
    )
    shift_times = [shift.time for shift in fit.shifts]
    response = analyse_response(series, loads, shift_times, min_response)
    if response.verdict in ("stronger", "weaker"):
        fit = TrendFit(series, loads, channel.shifts, response.interpolate_gains)
    intervention_times = (*shift_times, *(entry.since for entry in channel.rebaseline))
    if any(response.times[1] + YEAR // 2 < time <= fit.last for time in intervention_times):
        response = ResponseChange("unknown", response.years)  # no high water has shown the present response
    min_change = max(
        fit.scatter,
        MATERIAL_LOAD_FRACTION * fit.load_effect_range,
        2 * estimate_resolution(series.values),
        channel.smallest or 0,
    )
    return fit, response, Movement(fit, response.regime_start or fit.first, min_change)


def _add_response(trend: Trend, response: ResponseChange, level: float, min_change: float) -> Trend:
    """Return `trend` with the verdict of `response`, and with the readings at `level` if the response has changed.

    A growing response shows at full pool rather than at the reference level, so its rate there replaces a lower one.
    """
    trend = replace(trend, response=response.verdict)
    if not trend.response_has_changed:
        return trend
    (since, until), (then, now), rate = response.times, response.full_pool, response.full_pool_rate
    is_growing = (
        rate is not None
        and response.verdict == "stronger"
        and rate.is_significant
        and rate.value * response.rises[1] > 0
        and abs(now - then) > min_change
        and not (trend.material and abs(trend.rate) > abs(rate.value))
    )
    full_pool = FullPool(
        level=level,
        since=since,
        until=until,
        then=then,
        now=now,
        is_sudden=rate is None,
        sets_rate=is_growing,
    )
    if rate is None or not is_growing:
        return replace(trend, full_pool=full_pool)
    return replace(
        trend,
        since=since,
        until=until,
        rate=rate.value,
        lower=rate.lower,
        upper=rate.upper,
        pace="quickening" if trend.is_quickening else "steady",
        material=True,
        full_pool=full_pool,
    )
