"""Times `report`, `check-data` and `what-if` as whole processes, on simulated dams with ten years of daily readings.

    python -m benchmarks.reports [POINTS]... [--beside CHECKOUT]

The models are trained once, with --method pkma, which changes nothing in what is timed. It needs Linux.
"""

import tempfile
from pathlib import Path

import click

from benchmarks.commands import beside_option, measure_command
from edge_runtime.times import DAY
from trainer.simulate import simulate_dam

REPORT = "report site.toml history.csv --model dam.model --from 2024-01-01 --out report.html"
COMMANDS = {
    "report on a year": REPORT,
    "report --event --charts 20": f"{REPORT} --event 2024-06-01 --charts 20",
    "check-data": "check-data site.toml history.csv --out check.html",
    "what-if": "what-if site.toml dam.model --date 2025-02-15 --level 459",
    "what-if, a year's plan by the day": "what-if site.toml dam.model --plan plan.csv --every 1d --out answer.csv",
}


@click.command(help=__doc__)
@click.argument("sizes", nargs=-1, type=int)
@beside_option
def main(sizes, beside):
    for point_count in sizes or (20, 200):
        with tempfile.TemporaryDirectory() as directory:
            simulate_dam("gravity", 10, seed=21, spacing=DAY, copies=-(-point_count // 4)).write_files(
                Path(directory)
            )
            Path(directory, "plan.csv").write_text("date,level\n2025-01-01,455\n2025-12-31,430\n")
            measure_command(
                "train site.toml history.csv --out dam.model --method pkma --until 2023-12-31",
                directory,
                beside,
            )
            for name, arguments in COMMANDS.items():
                for checkout in [beside, None] if beside and name != "check-data" else [None]:
                    measured = measure_command(arguments, directory, checkout)
                    print(
                        f"{point_count} points, {name}, {checkout or 'this checkout'}:",
                        "{:.1f} s, {:.1f} processor s, {:,.0f} MiB".format(*measured),
                        flush=True,
                    )


if __name__ == "__main__":
    main()
