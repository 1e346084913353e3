"""Finds the points whose residuals are correlated. Zones use the readings instead, which mostly follow the loads."""

import numpy as np

from edge_runtime.readings import Values

MAX_COMPANIONS = 2
MIN_CORRELATION = 0.4  # correlation between two points' residuals


def find_companions(names: list[str], correlations: Values) -> list[tuple[str, ...]]:
    """Return, for each of `names`, the points whose residuals are most correlated with its own, in descending
    order.

    `correlations` is [point, point]; its signs are ignored.
    """
    similarity = np.abs(correlations) - np.eye(len(names))
    closest = np.argsort(-similarity, kind="stable")[:, :MAX_COMPANIONS]
    return [
        tuple(names[other] for other in others if row[other] >= MIN_CORRELATION)
        for row, others in zip(similarity, closest, strict=True)
    ]
