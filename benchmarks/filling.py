"""PKMA on simulated first impoundments: zones, forecast errors, planted faults, and transfer from another dam."""

import argparse
from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score

from edge_runtime.scoring.monitor import Monitor
from edge_runtime.times import DAY
from trainer.baselines import predict_hst
from trainer.pipeline.train import Options, train_model
from trainer.replay import select_readings_since
from trainer.simulate import inject_step, simulate_filling
from trainer.simulate.filling import FIRST_DAY

TRAINING_DAYS = 170
STEP_SIZE = 1.0  # mm: a quarter of the site's rate limit, so that only the model can catch it
DETECTION_WINDOW = 5 * DAY


def score_test_period(dam, model, readings=None):
    """Return the scores of the readings after `model.trained_until` as a DataFrame.

    `readings` defaults to those of `dam`.
    """
    test_readings = select_readings_since(dam.site, readings or dam.readings, model.trained_until + 1)
    return pd.DataFrame(Monitor(dam.site, model).score_readings(test_readings))


def compute_mean_mse(dam, model, scores):
    """Return each forecast method's MSE in mm^2, as a geometric mean over the points."""
    rows = []
    for name, point_scores in scores.groupby("point"):
        series, times = dam.readings[name], point_scores.time.to_numpy()
        predictions = {
            "PKMA": point_scores.forecast,
            "last reading": series.values[series.find_latest_indices(times) - 1],
            "HST": predict_hst(dam.readings["level"], series.slice_period(last=model.trained_until), times),
        }
        rows.append(
            {key: np.mean((values - point_scores.measured) ** 2) for key, values in predictions.items()}
        )
    return np.exp(np.log(pd.DataFrame(rows)).mean())


def count_step_detections(dam, model, zones, rng, trials):
    """Inject `trials` steps into single points and as many into whole zones.

    Count the alarms, and those that classify the step correctly.
    """
    counts = Counter()
    for trial in range(2 * trials):
        kind, chosen_point = ("alone", "zone")[trial % 2], rng.choice(list(zones))
        stepped_points = (
            [name for name in zones if zones[name] == zones[chosen_point]]
            if kind == "zone"
            else [chosen_point]
        )
        since = int(
            rng.uniform(model.trained_until + 3 * DAY, dam.readings["level"].times[-1] - DETECTION_WINDOW)
        )
        readings = {
            name: series.slice_period(last=since + DETECTION_WINDOW) for name, series in dam.readings.items()
        }
        size = STEP_SIZE * rng.choice([-1, 1])
        readings |= {
            name: inject_step(readings[name], since, size * rng.uniform(0.7, 1.3)) for name in stepped_points
        }
        scores = score_test_period(dam, model, readings)
        alarms = scores[
            (scores.status == "alarm") & scores.point.isin(stepped_points) & (scores.time >= since)
        ]
        counts[kind, "alarm"] += bool(len(alarms))
        counts[kind, "told apart"] += bool(len(alarms)) and alarms.company.iloc[0] == kind
    return counts


def evaluate_transfer(dam, source_model, seed):
    """Return a table that compares training on `dam` from scratch and from `source_model`, for several record
    lengths.
    """
    rows = {}
    for days in (30, 60, 200):
        for label, initial_model in (("alone", None), ("transferred", source_model)):
            options = Options(
                until=FIRST_DAY + days * DAY - 1, method="pkma", init_from=initial_model, seed=seed
            )
            trained = train_model(dam.site, dam.readings, options)
            scores = score_test_period(dam, trained.model)
            rows[days, label] = {
                **compute_mean_mse(dam, trained.model, scores)[["PKMA", "last reading"]],
                "epochs": trained.forecast_training.epochs,
                "normal": (scores.status == "normal").mean(),
                "points in alarm": scores[scores.status == "alarm"].point.nunique(),
            }
    return pd.DataFrame(rows).T


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[5, 6, 7, 8, 9])
    parser.add_argument("--trials", type=int, default=20, help="of each kind of fault, on each dam")
    arguments = parser.parse_args()
    options = Options(until=FIRST_DAY + TRAINING_DAYS * DAY - 1, method="pkma")
    rows, counts, transfers = {}, Counter(), []
    for seed in arguments.seeds:
        dam, zones = simulate_filling(seed)
        trained = train_model(dam.site, dam.readings, replace(options, seed=seed))
        scores = score_test_period(dam, trained.model)
        mse, estimated_zones = compute_mean_mse(dam, trained.model, scores), trained.zoning.zones
        rows[seed] = {
            "zones' Rand index": adjusted_rand_score(
                list(zones.values()), [estimated_zones[n] or n for n in zones]
            ),
            "MSE / HST's": mse["PKMA"] / mse["HST"],
            "MSE / last reading's": mse["PKMA"] / mse["last reading"],
            "normal": (scores.status == "normal").mean(),
            "points in alarm": scores[scores.status == "alarm"].point.nunique(),
        }
        counts += count_step_detections(
            dam, trained.model, zones, np.random.default_rng(seed), arguments.trials
        )
        second_dam, _ = simulate_filling(seed + 1000, sizes=(3, 2, 4, 6, 3), days=300)
        transfers.append(evaluate_transfer(second_dam, trained.model, seed))
    print(f"Simulated fillings by seed, trained on {TRAINING_DAYS} days and scored on the rest")
    print(pd.DataFrame(rows).T.to_string(float_format="{:.3g}".format))
    total = arguments.trials * len(arguments.seeds)
    for (kind, outcome), count in sorted(counts.items()):
        print(f"Steps of about {STEP_SIZE} mm, {kind}: {outcome} {count} of {total}")
    print("A second simulated dam, by days of training, scored to day 300: the mean over the seeds")
    print((sum(transfers) / len(transfers)).to_string(float_format="{:.3g}".format))


if __name__ == "__main__":
    main()
