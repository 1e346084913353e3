"""The methods that an evaluation compares. To add one, write its `predict` and list it here."""

from functools import partial

from trainer.evaluation import classic, forecasts, networks
from trainer.evaluation.split import Predictions, Rival, Split
from trainer.pipeline.train import Options


def _get_scored_column(split: Split, column: str) -> Predictions:
    return {name: scores[column].to_numpy() for name, scores in split.scored.scores.items()}


HST = Rival(
    "HST", "Least squares on H to H⁴, two harmonics of the year, t and ln t.", classic.predict_with_hst
)
HSTT = Rival(
    "HSTT",
    "Ridge regression on HST plus level and temperature, smoothed over 2 to 120 days.",
    classic.predict_with_hstt,
)
BOOSTED_TREES = Rival(
    "boosted trees",
    "Gradient boosting of what HST leaves, on smoothed level, temperature and rain.",
    classic.predict_with_boosted_trees,
)
STUDENT_ALONE = Rival(
    "student alone",
    "The small network and its linear path, trained with no teachers.",
    networks.predict_without_teachers,
)
EXPECTED = Rival(
    "expected",
    "What is shipped: the student, taught by the cluster teachers.",
    partial(_get_scored_column, column="expected"),
)
LAST_READING = Rival(
    "last reading",
    "Repeats the point's previous valid reading.",
    classic.predict_with_last_reading,
    autoregressive=True,
)
FORECAST = Rival(
    "forecast",
    "What is shipped: PKMA wherever it is used, and else the plain forecast. It serves to see sudden steps.",
    partial(_get_scored_column, column="forecast"),
    autoregressive=True,
)
FORECASTS = [
    Rival(name, about, predict, autoregressive=True)
    for name, about, predict in (
        (
            "plain forecast",
            "From the point's own readings and the loads, with no network.",
            forecasts.predict_with_plain_forecast,
        ),
        (
            "LSTM",
            "An LSTM corrects the plain forecast, from the same inputs as PKMA.",
            forecasts.predict_with_lstm,
        ),
        ("attention without zones", "PKMA, shown no other point.", forecasts.predict_without_zones),
        (
            "PKMA",
            "Attention corrects the plain forecast, from the loads and the point's zone.",
            forecasts.predict_with_pkma,
        ),
    )
]


def list_rivals(options: Options, research: bool) -> list[Rival]:
    """Return the methods to compare for `options.method`, in the order in which the report lists them.

    Without `research` they are only what is shipped and its baselines, none of which needs further training.
    """
    linear = EXPECTED._replace(description="What is shipped: a linear model, with lagged loads.")
    expected = [EXPECTED if options.method == "clmtkd" else linear]
    if not research:
        return [HST, HSTT, *expected, LAST_READING, FORECAST]
    if options.method == "clmtkd":
        teachers = [
            Rival(
                f"cluster teacher {rank + 1}",
                f"The weighted mean of the best Transformers in cluster {rank + 1}.",
                partial(networks.predict_with_cluster_teacher, rank=rank),
            )
            for rank in range(min(options.settings.clusters, options.settings.teachers))
        ]
        expected = [STUDENT_ALONE, *teachers, EXPECTED]
    return [HST, HSTT, BOOSTED_TREES, *expected, LAST_READING, *FORECASTS, FORECAST]
