"""The paper's weights for the teachers, from one validation MSE. They are far more uniform than the production
weights.
"""

import numpy as np

from edge_runtime.readings import Values
from trainer.clmtkd.ensemble import Mixture, build_cluster_mixture
from trainer.clmtkd.merit import compute_log_mse


def compute_paper_weights(mse: Values) -> Values:
    """Return the weights of equations 29 and 30 from the validation `mse` [teacher, point], divided by their sum, k
    - 1.
    """
    if len(mse) == 1:
        return np.ones_like(mse)
    return np.asarray((1 - mse / mse.sum(axis=0)) / (len(mse) - 1))


def build_paper_mixture(clusters: list[list[int]], products: Values, best: int) -> Mixture:
    """Average the `best` members of each cluster by the inverse of their MSE, and weight the clusters by equation
    29.
    """
    members = build_cluster_mixture(clusters, np.exp(-compute_log_mse(products)), best).members
    mse = np.einsum("ckp,fpkl,clp->cp", members, products, members, optimize=True)
    return Mixture(members, compute_paper_weights(mse + 1e-12))
