"""From many teachers to a few: the clustering ensemble of the paper's section 3.2.

`labels` are always [teacher, base clustering], and a cluster is a list of teachers.
"""

import warnings
from itertools import combinations

import numpy as np
from sklearn.cluster import KMeans, SpectralClustering
from sklearn.metrics.pairwise import cosine_distances
from sklearn.mixture import GaussianMixture

from edge_runtime.readings import Indices, Values


def compute_distance_matrix(vectors: Values) -> Values:
    """Return the cosine distances [teacher, teacher] between the teachers' `vectors` (equations 13 and 14)."""
    return np.asarray(cosine_distances(vectors))


def compute_base_clusterings(distances: Values, cluster_count: int, seed_count: int) -> Indices:
    """Return the `labels` from k-means, spectral clustering and a Gaussian mixture, each run with `seed_count`
    seeds.
    """
    cluster_count = min(cluster_count, len(distances) - 1)
    if cluster_count < 2:
        return np.zeros((len(distances), 3 * seed_count), np.int64)
    affinity = np.exp(-((distances / (np.median(distances) + 1e-12)) ** 2))
    with warnings.catch_warnings(action="ignore"):  # sklearn warns about nearly identical teachers
        columns = [
            method.fit_predict(features)
            for seed in range(seed_count)
            for method, features in (
                (KMeans(cluster_count, random_state=seed), distances),
                (
                    SpectralClustering(cluster_count, affinity="precomputed", n_init=1, random_state=seed),
                    affinity,
                ),
                (GaussianMixture(cluster_count, covariance_type="diag", random_state=seed), distances),
            )
        ]
    return np.column_stack(columns).astype(np.int64)


def compute_cluster_entropy(labels: Indices, cluster: list[int]) -> float:
    """Return the entropy of `cluster`: how much the base clusterings disagree about it (equations 15 to 17)."""
    shares = (labels[cluster, :, None] == np.arange(labels.max() + 1)).mean(axis=0)
    return float(-(shares * np.log(shares, out=np.zeros_like(shares), where=shares > 0)).sum())


def compute_partition_entropy(labels: Indices, clusters: list[list[int]]) -> float:
    """Return the mean entropy of `clusters`, weighted by their sizes (equations 18 and 19)."""
    return float(
        np.average([compute_cluster_entropy(labels, c) for c in clusters], weights=[len(c) for c in clusters])
    )


def compute_merge_cost(labels: Indices, a: list[int], b: list[int]) -> float:
    """Return the increase of the objective (equation 22) from merging `a` and `b`: equation 21 times their share of
    all teachers.
    """
    information = compute_cluster_entropy(labels, a + b) - compute_partition_entropy(labels, [a, b])
    return information * len(a + b) / len(labels)


def merge_clusters(labels: Indices, cluster_count: int) -> list[list[int]]:
    """Start with one cluster for each teacher, and merge the cheapest pair until `cluster_count` remain (algorithm
    1).
    """
    clusters = {teacher: [teacher] for teacher in range(len(labels))}
    costs = {(i, j): compute_merge_cost(labels, [i], [j]) for i, j in combinations(clusters, 2)}
    while len(clusters) > cluster_count:
        target, source = min(costs, key=costs.__getitem__)
        clusters[target] = sorted(clusters[target] + clusters.pop(source))
        costs = {
            (i, j): compute_merge_cost(labels, clusters[i], clusters[j]) if target in (i, j) else cost
            for (i, j), cost in costs.items()
            if source not in (i, j)
        }
    return list(clusters.values())
