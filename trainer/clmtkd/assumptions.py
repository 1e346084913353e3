"""The modelling assumptions that diversify the teachers, so that their errors differ, and a phrase for each."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import combinations, cycle, islice, product
from typing import Any

import numpy as np

from edge_runtime.readings import Values
from trainer.hst.path import Assumptions, Detail, ErrorModel, Shape, TimeTerm
from trainer.hst.scales import CURVED

TIME_TERMS: dict[TimeTerm, str] = {
    "logarithmic": "creep slows with the logarithm of time",
    "linear": "creep goes on at a steady rate",
    "none": "there is no creep",
    "local slope": "the latest trend goes on and fades",
    "saturating": "creep is coming to rest",
}
DETAILS: dict[Detail, str] = {
    "rich": "the loads act in many bends and long lags",
    "lean": "the loads act smoothly and each on its own",
    "full": "the loads have thresholds and act together",
    "thresholds": "the level acts in straight lines between thresholds",
}
ERRORS: dict[ErrorModel, str] = {
    "correlated": "the changes between readings tell most",
    "independent": "every reading counts alike",
    "robust": "odd readings count less",
}
MEMORIES = {1.0: "the early years still count", 4.0: "the latest years count most"}  # by `forgetting`
ANCHORS = {False: "a departure at the end will pass", True: "a departure at the end will stay"}
RESPONSES = {  # by `curvature` and `borrows`
    (0.0, False): "a point answers the loads alike at all its values",
    (0.0, True): "a point answers the loads as its neighbours do",
    (CURVED, False): "a point swings more when it reads high",
    (-CURVED, False): "a point swings more when it reads low",
}
SHAPES: dict[Shape, str] = {
    "monotonic": "the response to the level never reverses",
    "convex": "the response to the level steepens as it rises",
    "free": "the response to the level may reverse",
}
CHOICES = TIME_TERMS, DETAILS, ERRORS, MEMORIES, ANCHORS, RESPONSES, SHAPES
# The regressions take their time terms in this order. Logarithmic creep, the classic form, has a double share.
TIME_TERM_CYCLE: tuple[TimeTerm, ...] = (*TIME_TERMS, "logarithmic")
# Further teachers are variants of these, which cost little and were as accurate as new ones.
MAX_REGRESSIONS = 24
MAJORITY_SHARE = 2 / 3  # of a cluster's weight, for an assumption to describe the cluster


def choose_diverse_assumptions(count: int) -> list[Assumptions]:
    """Return `count` sets of assumptions, one for each teacher.

    Each choice is made greedily, to share the fewest pairs of assumptions with those before it. Teachers with the same
    regression are adjacent.
    """
    time_terms = [(term,) for term in islice(cycle(TIME_TERM_CYCLE), min(count, MAX_REGRESSIONS))]
    regressions = _extend_diversely(time_terms, (DETAILS, ERRORS, MEMORIES))
    teachers = _extend_diversely(islice(cycle(regressions), count), (ANCHORS, RESPONSES, SHAPES))
    teachers.sort(key=lambda teacher: regressions.index(teacher[:4]))
    return [
        Assumptions(
            term, term == "local slope", detail, errors, forgetting, anchored, curvature, borrows, shape
        )
        for term, detail, errors, forgetting, anchored, (curvature, borrows), shape in teachers
    ]


def _extend_diversely(
    prefixes: Iterable[tuple[Any, ...]], options: Sequence[Iterable[Any]]
) -> list[tuple[Any, ...]]:
    """Append to each of `prefixes` one value from each of `options`, choosing the least used values and pairs."""
    use_counts: Counter[object] = Counter()

    def list_features(choice: tuple[Any, ...]) -> list[object]:
        return [*enumerate(choice), *combinations(enumerate(choice), 2)]

    def compute_cost(choice: tuple[Any, ...]) -> tuple[int, int]:
        return use_counts[choice], sum(use_counts[feature] for feature in list_features(choice))

    chosen = []
    for prefix in prefixes:
        chosen.append(min(((*prefix, *values) for values in product(*options)), key=compute_cost))
        use_counts.update([chosen[-1], *list_features(chosen[-1])])
    return chosen


def describe_assumptions(assumptions: Sequence[Assumptions], weights: Values) -> str:
    """Describe the assumptions that hold `MAJORITY_SHARE` of the teachers' `weights`, or else the most
    over-represented one.
    """
    shares: defaultdict[str, float] = defaultdict(float)
    for assumed, weight in zip(assumptions, weights / np.sum(weights), strict=True):
        phrases = TIME_TERMS[assumed.time_term], DETAILS[assumed.detail], ERRORS[assumed.errors]
        response = RESPONSES[assumed.curvature, assumed.borrows]
        for phrase in (
            *phrases,
            MEMORIES[assumed.forgetting],
            ANCHORS[assumed.anchored],
            response,
            SHAPES[assumed.shape],
        ):
            shares[phrase] += weight
    uniform_shares = {phrase: 1 / len(choices) for choices in CHOICES for phrase in choices.values()}
    favoured = max(shares, key=lambda phrase: shares[phrase] - uniform_shares[phrase])
    majority_phrases = "; ".join(phrase for phrase, share in shares.items() if share >= MAJORITY_SHARE)
    return majority_phrases or f"no one thing, though it leans to this: {favoured}"
