"""The default settings on simulated dams of other kinds, where the truth is known and every alarm is false."""

import argparse
from statistics import geometric_mean
from typing import NamedTuple

import numpy as np
import pandas as pd

from edge_runtime.scoring.monitor import Monitor
from edge_runtime.times import DAY, HOUR, YEAR
from trainer.baselines import predict_hst
from trainer.pipeline.train import Options, train_model
from trainer.replay import select_readings_since
from trainer.simulate import simulate_dam
from trainer.simulate.dam import START

MONITORED_YEARS = 3  # years, after which a model is due for retraining


class Case(NamedTuple):
    """A simulated dam: its kind, the training years, and the sampling intervals of loads (`step`) and points
    (`spacing`) in ms.
    """

    kind: str
    years: int = 8
    step: int = DAY
    spacing: int = 3 * DAY

    def simulate_history(self, seed):
        """Return the simulated dam and the end of its training period."""
        dam = simulate_dam(self.kind, self.years + MONITORED_YEARS, seed, self.step, self.spacing, copies=2)
        return dam, START + self.years * YEAR


CASES = {
    "arch": Case("arch"),
    "gravity, weekly": Case("gravity", spacing=7 * DAY),
    "rockfill": Case("rockfill"),
    "gravity, hourly": Case("gravity", 5, HOUR, HOUR),
    "arch, three years": Case("arch", 3),
}


def compute_metrics(dam, model, until):
    """Return the accuracy, band coverage, unrated share and false alarm rate of `model` on the readings after
    `until`.
    """
    scores = pd.DataFrame(
        Monitor(dam.site, model).score_readings(select_readings_since(dam.site, dam.readings, until + 1))
    )
    ratios, alarms = [], 0
    for name, point_scores in scores.groupby("point"):
        hst = predict_hst(
            dam.readings["level"], dam.readings[name].slice_period(last=until), point_scores.time.to_numpy()
        )
        ratios.append(
            np.mean((point_scores.expected - point_scores.measured) ** 2)
            / np.mean((hst - point_scores.measured) ** 2)
        )
        alarms += np.sum(np.diff((point_scores.status == "alarm").to_numpy(int), prepend=0) == 1)
    return {
        "MSE / HST's": geometric_mean(ratios),
        "inside the band": scores.measured.between(scores.lower, scores.upper).mean(),
        "unrated": (scores.status == "unrated").mean(),
        "false alarms a point in ten years": alarms / len(ratios) / MONITORED_YEARS * 10,
    }


def print_report(rows):
    """Print the metrics in `rows`, keyed by (case, repeat), as means for each case and overall."""
    table = pd.DataFrame(rows).T.groupby(level=0, sort=False).mean()
    table.loc["mean"] = table.mean()
    print(table.to_string(float_format="{:.3f}".format))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=2, help="dams of each kind")
    rows = {}
    for repeat in range(parser.parse_args().seeds):
        for number, (label, case) in enumerate(CASES.items()):
            dam, until = case.simulate_history(10 * repeat + number)
            model = train_model(dam.site, dam.readings, Options(until=until)).model
            rows[label, repeat] = compute_metrics(dam, model, until)
    print_report(rows)


if __name__ == "__main__":
    main()
