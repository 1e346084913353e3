"""Computes the detectors' thresholds from target false positive rates, with Student's t for the heavy tails.

Each threshold is the value that noise exceeds at the target rate, given the point's number of independent trials in
a year. Real dams are not that regular, so the rates are nominal. docs/figures.md gives the measured ones.
"""

from scipy.stats import t as student

from edge_runtime.model.header import Thresholds
from edge_runtime.scoring.noise import WANDER_TIME
from edge_runtime.times import DAY, YEAR
from trainer.calibration.noise import INNOVATION_DEGREES_OF_FREEDOM

# False positives for each point and year. The alarms add up to one in ten years, and the watches to four.
FALSE_ALARM_RATES = {"leap": 0.02, "step": 0.03, "drift": 0.04, "gross": 0.01}
FALSE_WATCH_RATES = {"step_watch": 0.25, "drift_watch": 0.15}
MAX_SPACING = 60 * DAY  # a point that is read less often gets the thresholds of this spacing
RESIDUAL_DEGREES_OF_FREEDOM = 10.0  # higher, since a residual sums many innovations


def compute_thresholds(spacing: int) -> Thresholds:
    """Return the detector thresholds, in standard deviations, for a point that is read every `spacing` ms."""
    lasting = Thresholds().lasting
    jump_trials, step_trials, drift_trials = (
        YEAR / min(max(spacing, min_interval), MAX_SPACING) for min_interval in (DAY, lasting, WANDER_TIME)
    )

    def compute_threshold(name: str, trials_per_year: float, degrees_of_freedom: float) -> float:
        return round(
            float(
                student.isf(
                    (FALSE_ALARM_RATES | FALSE_WATCH_RATES)[name] / (2 * trials_per_year), degrees_of_freedom
                )
            ),
            2,
        )

    step = compute_threshold("step", step_trials, INNOVATION_DEGREES_OF_FREEDOM)
    return Thresholds(
        step_watch=min(compute_threshold("step_watch", jump_trials, INNOVATION_DEGREES_OF_FREEDOM), step),
        step=step,
        leap=compute_threshold("leap", jump_trials, INNOVATION_DEGREES_OF_FREEDOM),
        drift_watch=compute_threshold("drift_watch", drift_trials, RESIDUAL_DEGREES_OF_FREEDOM),
        drift=compute_threshold("drift", drift_trials, RESIDUAL_DEGREES_OF_FREEDOM),
        gross=compute_threshold("gross", drift_trials, RESIDUAL_DEGREES_OF_FREEDOM),
    )
