"""Measures the trends on simulated dams with known trends, and back-tests their verdicts year by year on real records.

    python -m benchmarks.trends [--seeds N]

The back-test also tries each combination of `THRESHOLDS`, on cached fits. It chooses one without each record in
turn, and scores it on that record.
"""

import os
from datetime import UTC, date
from functools import cache
from itertools import pairwise, product
from pathlib import Path
from unittest.mock import patch

import click
import numpy as np

from edge_runtime.readings import slice_readings
from edge_runtime.site.file import read_site
from edge_runtime.times import YEAR, to_datetime, to_end_millis
from tests.support.trends import INJECTED_TRENDS, evaluate_simulated_dams
from trainer.data_review import review_data
from trainer.history import read_history
from trainer.trends import analyse_trends, analysis, movement
from trainer.trends.loads import LoadTerms

MONTHS = (12, 6)  # at whose end the yearly verdicts are made
OUTCOMES = ("verdicts", "withdrawn", "contradicted", "reversed")
THRESHOLDS = [
    {
        "MIN_Z_SCORE": z_score,
        "Z_SCORE_YEARS": years,
        "MIN_ONSET_Z_SCORE": onset_z_score,
        "MIN_ONSET_RATIO": onset_ratio,
        "PERSISTENCE_FACTOR": factor,
    }
    for (z_score, years), onset_z_score, onset_ratio, factor in product(
        ((2, 12), (2.5, 4), (2.5, 8), (3, 8)), (2, 3), (1.5, 1.7, 2), (0.25, 0.5)
    )
]


def count_outcomes(old, new):
    """Return one count for each of `OUTCOMES`, from a point's trends `old` and, a year later, `new`.

    A verdict is a material trend or a changed response. It is "withdrawn" if the next year's is not the same in kind
    and direction, for any reason. It is "contradicted" if it is withdrawn or has turned from quickening to slowing,
    and "reversed" if the next year's rate has the other sign.
    """
    if new.until - old.until < YEAR / 2 or not (old.material or old.response_has_changed):
        return 0, 0, 0, 0
    is_reversed = old.material and old.rate * new.rate < 0
    is_withdrawn = (
        is_reversed
        or (old.material and not new.material)
        or (old.response_has_changed and new.response != old.response)
    )
    return 1, is_withdrawn, is_withdrawn or (old.is_quickening and new.pace == "slowing"), is_reversed


def assess_thresholds(site, readings):
    """Return the points' trends by name, for the default thresholds and then for each of `THRESHOLDS`."""
    fit_point, fits = analysis.fit_point, {}

    def fit_once(series, loads, channel):
        if (key := (id(channel), series.times[-1])) not in fits:
            fits[key] = fit_point(series, loads, channel)
        return fits[key]

    def map_thresholds(function, arguments_by_point):
        results = [[function(*arguments).trend] for arguments in arguments_by_point]
        for thresholds in THRESHOLDS:
            with patch.multiple(movement, **thresholds):
                for trends, arguments in zip(results, arguments_by_point, strict=True):
                    trends.append(function(*arguments).trend)
        return results

    review = review_data(site, readings)
    with (
        patch.multiple(analysis, fit_point=fit_once, map_points=map_thresholds),
        patch.object(LoadTerms, "truncate_loads", cache(LoadTerms.truncate_loads)),
    ):
        return analyse_trends(review.site, review.readings).points


def backtest_verdicts(directory, month):
    """Return the counts [thresholds, outcome] of the verdicts on the record in `directory`, made in each `month`."""
    site = read_site(directory / "site.toml")
    readings = read_history(site, [directory / "history.csv"])
    times = np.concatenate([readings[name].times[[0, -1]] for name in site.points if name in readings])
    first_year, last_year = (to_datetime(int(time), UTC).year for time in (times.min(), times.max()))
    ends = (
        to_end_millis(date(year, month, 30), site.timezone) for year in range(first_year + 1, last_year + 1)
    )
    counts = np.zeros((1 + len(THRESHOLDS), len(OUTCOMES)), int)
    for old, new in pairwise(assess_thresholds(site, slice_readings(readings, last=end)) for end in ends):
        for name in old.keys() & new.keys():
            counts += list(map(count_outcomes, old[name], new[name], strict=True))
    return counts


def print_counts(label, counts):
    """Print `counts` [month, outcome] as one row."""
    cells = (
        f"{verdicts:4} verdicts, "
        + ", ".join(
            f"{count / max(verdicts, 1):5.1%} {name}"
            for count, name in zip(others, OUTCOMES[1:], strict=True)
        )
        for verdicts, *others in counts
    )
    print(f"{label:22}", " | ".join(cells), flush=True)


def measure_records(directories):
    """Print the outcomes for each record with the default thresholds, and in total with and without leaving it out."""
    print(f"Real records, year by year to the months {MONTHS}")
    counts = np.array([[backtest_verdicts(path, month) for month in MONTHS] for path in directories])
    left_out_counts = 0
    for path, record_counts in zip(directories, counts, strict=True):
        print_counts(path.name, record_counts[:, 0])
        verdicts, _, contradicted, _ = (counts.sum(axis=0) - record_counts).sum(axis=0)[1:].T
        left_out_counts += record_counts[:, 1 + np.argmin(contradicted / verdicts)]
    print_counts("all", counts.sum(axis=0)[:, 0])
    print_counts("all, each left out", left_out_counts)


def measure_simulated_dams(seed_count):
    """Print how often each planted trend is found, and how often its interval holds the true rate."""
    print("Simulated dams, read weekly. The last two columns are of points with no creep of their own.")
    print("years  planted            points  interval holds  response changed  material  quickening")
    for years, trend_name in product((3, 8, 20), INJECTED_TRENDS):
        counts = evaluate_simulated_dams(years, trend_name, range(200, 200 + seed_count))
        print(
            f"{years:5}  {trend_name:18} {counts['points']:6} {counts['held'] / counts['points']:15.0%} "
            f"{counts['response'] / counts['points']:17.0%} {counts['material'] / counts['still']:9.0%} "
            f"{counts['quickening'] / counts['still']:11.0%}",
            flush=True,
        )


@click.command(help=__doc__)
@click.option("--seeds", type=click.IntRange(1), default=10, help="How many dams of each kind to simulate.")
def main(seeds):
    measure_simulated_dams(seeds)
    if shared := os.environ.get("DAMSIGHT_SHARED"):
        measure_records([file.parent for file in sorted(Path(shared).glob("records/*/site.toml"))])


if __name__ == "__main__":
    main()
