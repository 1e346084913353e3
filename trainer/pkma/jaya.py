"""JAYA (Rao 2016): each candidate moves towards the best and away from the worst. It has nothing to tune."""

from collections.abc import Callable

import numpy as np

from edge_runtime.readings import Values

POPULATION = 4


def apply_jaya_step(candidate: Values, best: Values, worst: Values, towards: Values, away: Values) -> Values:
    """Return `candidate` moved towards `best` and away from `worst`.

    `towards` and `away` are random factors in [0, 1].
    """
    return np.asarray(candidate + towards * (best - np.abs(candidate)) - away * (worst - np.abs(candidate)))


def minimise_cost(
    cost: Callable[[Values], float], start: Values, budget: int, rng: np.random.Generator
) -> Values:
    """Return the best position in the unit cube after `budget` calls of `cost`.

    The first is at `start`, so the result is never worse.
    """
    population = np.vstack([start, rng.random((min(POPULATION, budget) - 1, len(start)))])
    costs = np.array([cost(candidate) for candidate in population])
    for call in range(len(population), budget):
        member = call % len(population)
        best, worst = population[costs.argmin()], population[costs.argmax()]
        moved = apply_jaya_step(population[member], best, worst, *rng.random((2, len(start)))).clip(0, 1)
        if (moved_cost := cost(moved)) < costs[member]:
            population[member], costs[member] = moved, moved_cost
    return np.asarray(population[costs.argmin()])
