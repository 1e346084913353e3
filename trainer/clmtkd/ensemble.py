"""Clusters the teachers by their errors in forward validation, and mixes the best of each cluster.

`products` is always the first result of `forward.compute_error_moments`.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from edge_runtime.readings import Values
from trainer.clmtkd.clustering import compute_base_clusterings, compute_distance_matrix, merge_clusters
from trainer.clmtkd.merit import compute_log_mse
from trainer.clmtkd.paths import MeanPath, Paths
from trainer.clmtkd.teachers import Teachers
from trainer.networks.loop import to_tensor
from trainer.settings import Settings


@dataclass(frozen=True)
class Mixture:
    """The cluster teachers, each a weighted mean of teachers."""

    members: Values  # [cluster, teacher, point], summing to one over the teachers
    weights: Values  # [cluster, point], summing to one over the clusters

    @property
    def overall(self) -> Values:
        """The total weight of each teacher, [teacher, point]."""
        return np.asarray((self.weights[:, None] * self.members).sum(axis=0))

    def select_cluster(self, cluster: int) -> Mixture:
        """Return a mixture that has only the cluster teacher at index `cluster`."""
        return build_single_cluster_mixture(self.members[cluster])


@dataclass(frozen=True)
class Clusters:
    """The result of clustering the teachers."""

    distances: Values  # [teacher, teacher]
    errors: Values  # [teacher]: the forward MSE, as a geometric mean over folds and points
    members: list[list[int]]  # the cluster with the most weight comes first
    mixture: Mixture


@dataclass(frozen=True)
class Ensemble:
    """The teachers as trained on all readings."""

    networks: Teachers
    paths: Paths
    shares: Values  # [point]: how much of a network's output is added to its path
    products: Values
    weights: Values  # [teacher, point], without clustering

    def predict(self, mixture: Mixture, ends: Tensor, factors: Tensor, sequence: Tensor) -> Tensor:
        """Return the prediction [sample, point] of `mixture`.

        `ends` [2, point] are the bounds of the points' scales.
        """
        weights = to_tensor(mixture.overall, factors.device)
        network = (weights[:, None] * self.networks.predict(sequence)).sum(dim=0)
        path = MeanPath(self.paths, weights, ends, factors).forward(factors, sequence)[:, 0]
        return path + to_tensor(self.shares, factors.device) * network


def build_single_cluster_mixture(weights: Values) -> Mixture:
    """Return a mixture with one cluster teacher, from unnormalised `weights` [teacher, point]."""
    return Mixture(weights[None] / weights.sum(axis=0), np.ones((1, weights.shape[1])))


def build_cluster_mixture(clusters: list[list[int]], teacher_weights: Values, best: int) -> Mixture:
    """Average the `best` members of each cluster at each point by `teacher_weights`.

    A cluster's weight is the sum of those members' weights.
    """
    members = np.zeros((len(clusters), *teacher_weights.shape))
    for weights, cluster in zip(members, clusters, strict=True):
        ranks = np.argsort(np.argsort(-teacher_weights[cluster], axis=0, kind="stable"), axis=0)
        weights[cluster] = teacher_weights[cluster] * (ranks < best)
    totals = members.sum(axis=1)
    return Mixture(members / totals[:, None], totals / totals.sum(axis=0))


def cluster_teachers(ensemble: Ensemble, settings: Settings) -> Clusters:
    """Cluster the teachers by `settings.distance`, and return the clusters and their mixture."""
    if settings.distance == "weights":
        vectors = torch.flatten(ensemble.networks.head.weight.detach(), 1).double().cpu().numpy()
    else:
        vectors = _embed_centred_errors(ensemble.products)
    distances = compute_distance_matrix(vectors)
    members = merge_clusters(
        compute_base_clusterings(distances, settings.base_clusters, settings.base_seeds), settings.clusters
    )
    members.sort(key=lambda cluster: -ensemble.weights[cluster].sum())
    errors = np.exp(compute_log_mse(ensemble.products).mean(axis=1))
    return Clusters(
        distances, errors, members, build_cluster_mixture(members, ensemble.weights, settings.best)
    )


def _embed_centred_errors(products: Values) -> Values:
    """Return a vector for each teacher, with the same angles as the teachers' errors minus their mean error."""
    centring = np.eye(products.shape[-1]) - 1 / products.shape[-1]
    median_mse = np.median(np.einsum("fpkk->fpk", products), axis=2) + 1e-12
    values, vectors = np.linalg.eigh(centring @ np.tensordot(1 / median_mse, products, axes=2) @ centring)
    return np.asarray(vectors * np.sqrt(np.maximum(values, 0)))
