"""How retraining judges its candidates, on simulated dams that are sound, or where one point drifts slowly.

Each dam's model is trained on six years, and retrained after 15 more months. The networks are small unless
--full is given.
"""

import argparse
import logging
from collections import Counter, defaultdict

from edge_runtime.model.file import parse_model
from edge_runtime.times import DAY, YEAR
from export.release.orders import check_drifted_points
from tests.support.training import SMALL_SETTINGS
from trainer.pipeline.train import Options, train_model
from trainer.retrain.candidate import Job, make_candidate
from trainer.settings import Settings
from trainer.simulate import KINDS, inject_drift, simulate_dam
from trainer.simulate.dam import START

UNTIL = START + 6 * YEAR


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dams", type=int, default=3)
    parser.add_argument("--drift", type=float, nargs="+", default=[0, 2], help="standard deviations a year")
    parser.add_argument("--full", action="store_true", help="train with the default settings")
    arguments = parser.parse_args()
    logging.disable()
    settings = Settings() if arguments.full else Settings(**SMALL_SETTINGS)
    tallies: defaultdict[float, Counter[str]] = defaultdict(Counter)
    for seed in range(arguments.dams):
        dam = simulate_dam(list(KINDS)[seed % len(KINDS)], years=7.25, seed=seed)
        current = train_model(dam.site, dam.readings, Options(until=UNTIL, settings=settings)).model
        point = current.header.points[seed // len(KINDS) % len(current.header.points)]
        for rate in arguments.drift:
            drifting = inject_drift(dam.readings[point.name], UNTIL, (-1) ** seed * rate * point.noise.total)
            job = Job(
                site=dam.site,
                readings=dam.readings | {point.name: drifting},
                episodes={},  # as if the drift had raised no alarm or watch
                current=current.content,
                options=Options(settings=settings),
                hold_out=90 * DAY,
                drift_share=0.5,
            )
            outcome = make_candidate(job)
            print(
                f"{dam.site.name} {seed}, {point.name} drifts {rate:g}: {outcome.verdict}: {outcome.reason}"
            )
            tally = tallies[rate]
            tally[outcome.verdict] += 1
            if outcome.model:
                flagged_points = check_drifted_points(parse_model(outcome.model), accepted=True)
                tally.update(
                    points=len(dam.site.points),
                    named=len(flagged_points),
                    found=int(point.name in flagged_points),
                )
    for rate, tally in tallies.items():
        verdicts = ", ".join(f"{tally[verdict]} {verdict}" for verdict in ("ready", "review", "worse"))
        flagged_points = f"the drifting point is named in {tally['found']}"
        false_flag_summary = f"{tally['named']} of their {tally['points']} points are named"
        print(
            f"A drift of {rate:g} standard deviations a year: {verdicts}; "
            f"{flagged_points if rate else false_flag_summary}"
        )


if __name__ == "__main__":
    main()
