"""Decides whether a point's fitted curve shows a material movement, and at what pace.

The tests have hysteresis. A new movement needs strong evidence, since real points wander more than the intervals
allow for. One that was material a year ago stays so on weaker evidence, since a single threshold would drop it in any
quiet year. The thresholds were chosen by the back-test in benchmarks/trends.py.
"""

import math
from collections.abc import Callable

import numpy as np

from edge_runtime.model.trend import Pace, Trend
from edge_runtime.times import YEAR
from trainer.trends.fit import TrendFit
from trainer.trends.regression import Estimate

# The rate's window is the record's last third, clipped to these bounds and to half the record.
RATE_WINDOW_BOUNDS = (2 * YEAR, 3 * YEAR)
SMOOTHING_ERROR = 0.1  # of the change of rate between two windows: the smooth curve rounds off a bend
MATERIAL_YEARS = 3  # a material trend moves the point in this time by more than `min_change`
MATERIAL_TOTAL_FACTOR = 2.0  # a slower one is material once it has added up to this multiple of that change
# A movement is also tested over longer spans: multiples of the rate's window, and this fraction of the record.
SPAN_MULTIPLES, LONG_SPAN_FRACTION = (2, 3), 2 / 3
MAX_SPAN_FRACTION = 5 / 6  # of the record, which excludes a young dam's settling
# A new movement is established at MIN_Z_SCORE + Z_SCORE_YEARS / record_years standard errors.
MIN_Z_SCORE, Z_SCORE_YEARS = 2.0, 12.0
WINDOW_Z_SCORE_MARGIN = 1.0  # more in the window alone, which one unusual year can dominate
MIN_RATE_RATIO = 0.2  # of the rate to the mean rate of a span, below which that span's movement has stopped
PERSISTENCE_FACTOR = 0.25  # on that ratio and on `min_change`, for a movement that was material a year ago
END_DURATION = YEAR // 4  # over which the rate at the record's end is taken
FADING_RATIO = 1 / 3  # of the rate at the end to the window's, below which the movement is slowing
SLOWED_RATIO = 2.0  # of the earlier window's rate to the window's, above which it is slowing without a test
MIN_PACE_RATIO = 1.5  # two rates with a smaller ratio count as steady
MIN_QUICKENING_RATIO = 0.95  # of the rate in the window's second half, and at its end, to the window's
# An onset is established at fewer standard errors. It must move the point by this many scatters within the window, and
# end at this multiple of the window's rate.
MIN_ONSET_Z_SCORE, MIN_ONSET_SCATTERS, MIN_ONSET_RATIO = 3.0, 5.0, 1.7


class Movement:
    """The movement of `fit` at the reference loads, in the last window of its record.

    No span begins before `regime_start`. `min_change` is the smallest change that matters, in the point's unit.
    `rate` is the mean rate per year in the window, and `earlier_rate` that in the window before.
    """

    def __init__(self, fit: TrendFit, regime_start: int, min_change: float) -> None:
        self._fit, self._min_change = fit, min_change
        last, duration = fit.last, fit.last - fit.first
        window = min(duration // 2, int(np.clip(duration // 3, *RATE_WINDOW_BOUNDS)))
        max_span = max(min(int(MAX_SPAN_FRACTION * duration), last - regime_start), END_DURATION)
        spans = (
            window,
            *(multiple * window for multiple in SPAN_MULTIPLES),
            int(LONG_SPAN_FRACTION * duration),
        )
        self._mean_rates = {
            span: fit.estimate_rate(last - span, last) for span in {min(span, max_span) for span in spans}
        }
        self._window = window = min(window, max_span)
        self._regime_years = (last - regime_start + END_DURATION) / YEAR
        self._end_rate = fit.estimate_rate(last - END_DURATION, last)
        self.earlier_rate = fit.estimate_rate(last - 2 * window, last - window)
        value, error = self._mean_rates[window]
        self.rate = Estimate(value, math.hypot(error, SMOOTHING_ERROR * (value - self.earlier_rate.value)))

    def assess_trend(self, get_previous_direction: Callable[[], int]) -> Trend:
        """Return the trend, with an unknown response.

        `get_previous_direction` returns the sign of the trend that was material a year earlier, or 0 if there was
        none. It is slow, and is called only where it decides the verdict.
        """
        rate, is_onset = self.rate, self._is_onset()
        spans = [self._window] if is_onset else []
        spans += self._list_established_spans()
        is_material = self._is_large(spans, 1) or (
            self._is_large(self._list_persistent_spans(), PERSISTENCE_FACTOR)
            and get_previous_direction() * rate.value > 0
        )
        return Trend(
            since=self._fit.last - self._window,
            until=self._fit.last,
            rate=rate.value,
            lower=rate.lower,
            upper=rate.upper,
            pace="quickening" if is_onset else self._classify_pace() if spans or is_material else "none",
            material=is_material,
            response="unknown",
        )

    def _is_onset(self) -> bool:
        """Return whether a large movement has begun within the window, and is fastest at its end."""
        rate = self._mean_rates[self._window]
        return (
            abs(rate.value) > MIN_ONSET_Z_SCORE * rate.error
            and abs(rate.value) * self._window / YEAR > MIN_ONSET_SCATTERS * self._fit.scatter
            and self._end_rate.value / rate.value > MIN_ONSET_RATIO
            and self.earlier_rate.value / rate.value < 1 / MIN_PACE_RATIO
        )

    def _list_established_spans(self) -> list[int]:
        """Return the spans, in ms, whose evidence suffices for a new verdict."""
        min_z_score = MIN_Z_SCORE + Z_SCORE_YEARS / self._regime_years
        return [
            span
            for span, mean_rate in self._mean_rates.items()
            if abs(mean_rate.value)
            > (min_z_score + WINDOW_Z_SCORE_MARGIN * (span == self._window)) * mean_rate.error
            and self.rate.value / mean_rate.value > MIN_RATE_RATIO
            and self._end_rate.value / self.rate.value > FADING_RATIO
        ]

    def _list_persistent_spans(self) -> list[int]:
        """Return the spans, in ms, whose evidence suffices to keep a verdict. There are none if it has reversed."""
        if self._end_rate.is_significant and self._end_rate.value * self.rate.value < 0:
            return []
        return [
            span
            for span, mean_rate in self._mean_rates.items()
            if mean_rate.is_significant
            and self.rate.value / mean_rate.value > PERSISTENCE_FACTOR * MIN_RATE_RATIO
        ]

    def _is_large(self, spans: list[int], threshold_factor: float) -> bool:
        return any(
            abs(self.rate.value) * max(MATERIAL_YEARS, span / YEAR / MATERIAL_TOTAL_FACTOR)
            > threshold_factor * self._min_change
            for span in spans
        )

    def _classify_pace(self) -> Pace:
        """Compare the rate with that of the window before, and with the rate at the end.

        A newly begun movement counts as quickening until its rate falls again.
        """
        fit, window, rate = self._fit, self._window, self.rate.value
        last, per_year = fit.last, YEAR / window
        earlier_ratio, end_ratio = self.earlier_rate.value / rate, self._end_rate.value / rate
        if end_ratio < FADING_RATIO or earlier_ratio > SLOWED_RATIO:
            return "slowing"
        rate_change = fit.estimate_contrast(
            (last - 2 * window, last - window, last), (per_year, -2 * per_year, per_year)
        )
        if not rate_change.is_significant or 1 / MIN_PACE_RATIO < earlier_ratio < MIN_PACE_RATIO:
            return "steady"
        if earlier_ratio > 1:
            return "slowing"
        latest_ratio = min(fit.estimate_rate(last - window // 2, last).value / rate, end_ratio)
        return "quickening" if latest_ratio > MIN_QUICKENING_RATIO else "steady"
