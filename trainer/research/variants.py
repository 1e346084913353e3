"""The paper's comparison methods, in the groups that `damsight evaluate --research` selects."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Literal

import numpy as np
from msgspec.structs import replace

from trainer.clmtkd.ensemble import (
    Mixture,
    build_single_cluster_mixture,
    cluster_teachers,
)
from trainer.clmtkd.losses import compute_distillation_loss
from trainer.evaluation.split import Predictions, Rival
from trainer.research.experiment import Experiment, build_hybrid_experiment
from trainer.research.losses import (
    make_attentive_imitation_loss,
    make_outlier_rejection_loss,
    make_teacher_bounded_loss,
)
from trainer.research.raw import build_raw_experiment, predict_with_raw_student
from trainer.research.weights import build_paper_mixture

ALPHAS = (0.05, 0.1, 0.2, 0.4, 0.6, 0.8, 0.9, 0.99)  # the paper's section 4.4


def build_clustered_mixture(
    experiment: Experiment, distance: Literal["errors", "weights"] | None = None
) -> Mixture:
    """Return the production mixture of cluster teachers. `distance` overrides the setting of that name."""
    settings = experiment.split.options.settings
    return cluster_teachers(
        experiment.ensemble, replace(settings, distance=distance or settings.distance)
    ).mixture


def build_paper_weighted_mixture(experiment: Experiment) -> Mixture:
    """Return the production clusters with the paper's weights (equation 29)."""
    settings, ensemble = experiment.split.options.settings, experiment.ensemble
    return build_paper_mixture(cluster_teachers(ensemble, settings).members, ensemble.products, settings.best)


def build_uniform_mixture(experiment: Experiment) -> Mixture:
    """Return the unweighted mean of all teachers."""
    return build_single_cluster_mixture(np.ones_like(experiment.ensemble.weights))


def build_weighted_mixture(experiment: Experiment) -> Mixture:
    """Return the mean of all teachers, weighted by forward validation, without clusters."""
    return build_single_cluster_mixture(experiment.ensemble.weights)


def build_best_teacher_mixture(experiment: Experiment) -> Mixture:
    """Return the single best teacher at each point."""
    weights = experiment.ensemble.weights
    return build_single_cluster_mixture(1.0 * (np.arange(len(weights))[:, None] == weights.argmax(axis=0)))


def build_unclustered_mixture(experiment: Experiment) -> Mixture:
    """Return a mixture in which each teacher is its own cluster, with the paper's weights."""
    products = experiment.ensemble.products
    return build_paper_mixture([[teacher] for teacher in range(products.shape[-1])], products, best=1)


def distil_with_paper_loss(
    experiment: Experiment,
    mixture: Callable[[Experiment], Mixture] = build_clustered_mixture,
    alpha: float | None = None,
    augment: bool = False,
) -> Predictions:
    """Distil a student from `mixture(experiment)` under the paper's loss, and return its test predictions."""
    alpha = experiment.split.options.settings.alpha if alpha is None else alpha
    return experiment.predict_with_student(
        mixture(experiment), partial(compute_distillation_loss, alpha=alpha), augment
    )


def _distil_with_attentive_imitation(
    experiment: Experiment, mixture: Callable[[Experiment], Mixture]
) -> Predictions:
    teacher, alpha = mixture(experiment), experiment.split.options.settings.alpha
    return experiment.predict_with_student(
        teacher, make_attentive_imitation_loss(experiment.compute_errors(teacher), alpha)
    )


def _distil_with_outlier_rejection(experiment: Experiment) -> Predictions:
    teacher = build_best_teacher_mixture(experiment)
    return experiment.predict_with_student(
        teacher, make_outlier_rejection_loss(experiment.compute_errors(teacher))
    )


def _predict_without_networks(experiment: Experiment) -> Predictions:
    paths = dataclasses.replace(experiment.ensemble, shares=0 * experiment.ensemble.shares)
    return dataclasses.replace(experiment, ensemble=paths).predict_with_teachers(
        build_clustered_mixture(experiment)
    )


def define_hybrid_method(name: str, description: str, method: Callable[[Experiment], Predictions]) -> Rival:
    """Return a comparison method that applies `method` to the production model's teachers."""
    return Rival(name, description, lambda split: method(build_hybrid_experiment(split)))


def _define_raw_method(name: str, description: str, method: Callable[[Experiment], Predictions]) -> Rival:
    return Rival(f"raw factors: {name}", description, lambda split: method(build_raw_experiment(split)))


GROUPS: dict[str, list[Rival]] = {
    "losses": [
        define_hybrid_method(
            "AIL",
            "The best teacher, trusted less where it errs.",
            partial(_distil_with_attentive_imitation, mixture=build_best_teacher_mixture),
        ),
        define_hybrid_method(
            "TBR",
            "The best teacher, as a bound on the error.",
            lambda s: s.predict_with_student(build_best_teacher_mixture(s), make_teacher_bounded_loss()),
        ),
        define_hybrid_method(
            "TOR", "The best teacher, in place of outlying readings.", _distil_with_outlier_rejection
        ),
        define_hybrid_method(
            "MTKD",
            "AIL from the weighted mean of all teachers.",
            partial(_distil_with_attentive_imitation, mixture=build_weighted_mixture),
        ),
        define_hybrid_method(
            "ALLMTKD",
            "The paper's loss, with every teacher on its own.",
            partial(distil_with_paper_loss, mixture=build_unclustered_mixture),
        ),
        define_hybrid_method(
            "CLMTKD",
            "The paper's loss with the cluster teachers, only on days with a reading.",
            distil_with_paper_loss,
        ),
    ],
    "alpha": [
        define_hybrid_method(
            f"alpha {alpha}",
            f"CLMTKD with {alpha:.0%} of the weight on the readings.",
            partial(distil_with_paper_loss, alpha=alpha),
        )
        for alpha in ALPHAS
    ],
    "clustering": [
        define_hybrid_method(
            "teachers, averaged",
            "The plain mean of all teachers.",
            lambda s: s.predict_with_teachers(build_uniform_mixture(s)),
        ),
        define_hybrid_method(
            "teachers, clustered",
            "The weighted mean of the cluster teachers.",
            lambda s: s.predict_with_teachers(build_clustered_mixture(s)),
        ),
        define_hybrid_method(
            "teachers, weighted",
            "All teachers by their merit, with no clusters.",
            lambda s: s.predict_with_teachers(build_weighted_mixture(s)),
        ),
        define_hybrid_method(
            "teachers, by the paper's weights",
            "The same clusters, weighed by equation 29.",
            lambda s: s.predict_with_teachers(build_paper_weighted_mixture(s)),
        ),
        define_hybrid_method(
            "teachers' paths, clustered",
            "The cluster teachers without their networks.",
            _predict_without_networks,
        ),
        define_hybrid_method(
            "student of the average",
            "Taught by the plain mean, also on days without a reading.",
            partial(distil_with_paper_loss, mixture=build_uniform_mixture, augment=True),
        ),
        define_hybrid_method(
            "student of the clusters",
            "Taught likewise by the cluster teachers.",
            partial(distil_with_paper_loss, augment=True),
        ),
    ],
    "raw": [
        Rival(
            "raw factors: student alone",
            "The TCN on HST's ten factors, with no linear path.",
            predict_with_raw_student,
        ),
        _define_raw_method(
            "teachers, averaged",
            "The plain mean of Transformers on those factors.",
            lambda s: s.predict_with_teachers(build_uniform_mixture(s)),
        ),
        _define_raw_method(
            "teachers, clustered",
            "The weighted mean of their cluster teachers.",
            lambda s: s.predict_with_teachers(build_paper_weighted_mixture(s)),
        ),
        _define_raw_method(
            "student of the average",
            "The TCN, taught by their plain mean.",
            partial(distil_with_paper_loss, mixture=build_uniform_mixture),
        ),
        _define_raw_method(
            "CLMTKD",
            "The TCN, taught by their cluster teachers: the paper's recipe.",
            partial(distil_with_paper_loss, mixture=build_paper_weighted_mixture),
        ),
    ],
}
