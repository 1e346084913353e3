"""What a linear path assumes about a point, and the regression columns that follow from it."""

from typing import Literal, NamedTuple

import numpy as np

from edge_runtime.model.factors import build_time_terms
from edge_runtime.readings import Indices, Times, Values
from edge_runtime.times import YEAR
from trainer.dataset.table import Examples
from trainer.hst.regression import VAGUE_PRIOR

TimeTerm = Literal["none", "linear", "logarithmic", "saturating", "walk", "local slope"]
Detail = Literal["lean", "full", "rich", "thresholds"]
ErrorModel = Literal["independent", "robust", "correlated"]
Shape = Literal["free", "monotonic", "convex"]

_EXCLUDED_FROM_FULL = ("level lag bends", "level slow lag", "thermal quarters")
_EXCLUDED_FROM_LEAN = (
    *_EXCLUDED_FROM_FULL,
    *("level bends", "level cubed lags", "thermal year by level", "thermal lags by level"),
    *("rain as snow", "rain through soil"),
)
_EXCLUDED_GROUPS: dict[Detail, tuple[str, ...]] = {
    "lean": _EXCLUDED_FROM_LEAN,
    "full": _EXCLUDED_FROM_FULL,
    "rich": (),
    "thresholds": (*_EXCLUDED_FROM_FULL, "level powers"),
}

WANDER_MEMORY = YEAR / 2
SLOPE_MEMORY = 2 * YEAR  # a local slope is extrapolated, and decays with this time constant
TREND_PRIOR = 0.1  # see `fit_ridge`: a path that assumes a trend does not shrink it away
LOAD_PRIOR = 1e-3


class Assumptions(NamedTuple):
    """The modelling choices for one linear path."""

    time_term: TimeTerm
    wander: bool = True  # include a mean-reverting term with a time scale of months
    detail: Detail = "full"  # which factors of the loads it uses
    errors: ErrorModel = "correlated"
    forgetting: float = 0.0  # the first reading weighs exp(-forgetting) of the last
    anchored: bool = False  # add the mean residual of the last weeks as a permanent offset
    curvature: float = 0.0  # of the scale on which the point is linear: one of `CURVATURES`
    borrows: bool = False  # its load response is a combination of its neighbours'
    # The shape of its steady response to the level; if not "free", no lag of level or rain reverses.
    shape: Shape = "free"

    @property
    def regression(self) -> Assumptions:
        """The assumptions that determine the normal matrix. Paths that agree in these share its factorisation."""
        return Assumptions(self.time_term, self.wander, self.detail, self.errors, self.forgetting)


class Basis:
    """The regression's columns as linear combinations of the factors.

    Each time term is a set of curves through the knots. They differ by the points' `first_times`.
    """

    def __init__(self, examples: Examples, first_times: Times) -> None:
        self.knots = np.array(examples.factors.knots)
        years = np.diff(self.knots, prepend=self.knots[0] - YEAR // 10) / YEAR
        cumulative = np.tri(len(years))

        def compute_decay_factor(memory: float) -> Values:
            return np.asarray(np.linalg.cholesky(np.exp(-np.abs(self.knots[:, None] - self.knots) / memory)))

        by_point = [build_time_terms(self.knots, first, examples.factors.last) for first in first_times]
        classic = {name: np.array([terms[name] for terms in by_point]) for name in by_point[0]}
        shared = {
            "wander": compute_decay_factor(WANDER_MEMORY),
            "walk": cumulative * np.sqrt(years),  # constant after the end of the record
            "local slope": cumulative * years @ compute_decay_factor(SLOPE_MEMORY),
        }
        curves = classic | {name: np.tile(curve, (len(by_point), 1, 1)) for name, curve in shared.items()}
        widths = {name: len(indices) for name, indices in examples.columns.items() if name != "time knots"}
        self.load_column_count = sum(widths.values())  # the leading columns are the load factors themselves
        self.knot_curves: Values = np.dstack(list(curves.values()))  # [point, knot, column]
        self._curves = set(curves)
        widths |= {name: curve.shape[2] for name, curve in curves.items()}
        self.names = list(widths)
        self.groups: Indices = np.repeat(np.arange(len(widths)), list(widths.values()))
        self.priors = np.array(
            [
                TREND_PRIOR if name in classic else VAGUE_PRIOR if name in curves else LOAD_PRIOR
                for name in widths
            ]
        )

    def select_columns(self, assumed: Assumptions) -> Indices:
        """Return the indices of the regression columns that `assumed` uses."""
        unused = self._curves - {assumed.time_term, "wander" if assumed.wander else ""}
        used = np.array(
            [name not in unused and name not in _EXCLUDED_GROUPS[assumed.detail] for name in self.names]
        )
        return np.flatnonzero(used[self.groups])
