"""Formats a what-if answer for the terminal."""

import pandas as pd

from edge_runtime.model.file import Model
from edge_runtime.site.file import Site
from edge_runtime.times import YEAR, to_iso
from trainer.what_if.answer import COVERAGE_LEVELS, Answer


def format_answer(site: Site, model: Model, answer: Answer) -> str:
    """Return `answer` as text.

    For a plan it shows only each point's lowest and highest value; the CSV file has all rows.
    """
    points, timezone = answer.points, site.timezone
    first, last = int(points["time"].min()), int(points["time"].max())
    lines = [
        f"{site.name}, {' to '.join(dict.fromkeys(to_iso(time, timezone)[:10] for time in (first, last)))}"
    ]
    for name, rows in answer.loads.groupby("load", sort=False):
        row = rows.iloc[0]
        values = " to ".join(
            dict.fromkeys(f"{value:.6g}" for value in (rows["value"].min(), rows["value"].max()))
        )
        range_text = f"the model knows {row['low']:.6g} to {row['high']:.6g}"
        lines.append(f"  {name}: {f'{values} {row.unit}'.rstrip()}, {row['assumed']} ({range_text})")
    lines += ["", _format_point_table(points, site, is_plan=first < last), ""]

    least_covered = points.iloc[int(points["knowledge"].map(COVERAGE_LEVELS.index).argmax())]
    if least_covered["knowledge"] == "known":
        lines.append("Each load lies within what the model knows.")
    else:
        date_text = f" on {to_iso(int(least_covered['time']), timezone)[:10]}" * (first < last)
        lines.append(
            f"{str(least_covered['knowledge']).capitalize()} what the model knows{date_text}: "
            f"{least_covered['reason']}."
        )
    if least_covered["knowledge"] == "far outside":
        lines.append("There the figures are an extrapolation, which no reading has tested.")
    if reversals := {
        name: text for name, text in zip(points["point"], points["reversal"], strict=True) if text
    }:
        lines.append(
            "The response to the level reverses at these points. Check their readings at those levels:"
        )
        lines += [f"  {name} {text}" for name, text in reversals.items()]
    if (years_ahead := (last - model.trained_until) / YEAR) >= 0.1:
        lines.append(
            f"The model's readings end {years_ahead:.1f} years earlier, and its band allows for that time."
        )
    if unmodelled_points := [name for name in site.points if name not in model.columns]:
        lines.append(
            f"The model does not know {len(unmodelled_points)} of the points, such as {unmodelled_points[0]}."
        )
    return "\n".join(lines)


def _format_point_table(points: pd.DataFrame, site: Site, is_plan: bool) -> str:
    rows = []
    for name, point_rows in points.groupby("point", sort=False):
        extreme_indices = {
            "lowest": point_rows["expected"].argmin(),
            "highest": point_rows["expected"].argmax(),
        }
        row = {"point": name, "unit": point_rows["unit"].iloc[0]}
        for title, index in (extreme_indices if is_plan else {"expected": 0}).items():
            time, expected, lower, upper = (
                point_rows[["time", "expected", "lower", "upper"]].to_numpy()[index].tolist()
            )
            decimals = _choose_decimals(upper - lower)
            row[title] = f"{expected:z.{decimals}f}"
            row[f"95% band{' ' * (title == 'highest')}"] = f"{lower:z.{decimals}f} to {upper:z.{decimals}f}"
            if is_plan:
                row[f"on{' ' * (title == 'highest')}"] = to_iso(int(time), site.timezone)[:10]
        row["loads"] = max(point_rows["knowledge"], key=COVERAGE_LEVELS.index)
        row["limit"] = min(point_rows["limit"], key=lambda text: (not text, text.startswith("the"), text))
        rows.append(row)
    table = pd.DataFrame(rows)
    return table.loc[:, (table != "").any()].to_string(index=False)


def _choose_decimals(width: float) -> int:
    """Return the number of decimals that shows two significant figures of the band's `width`."""
    return next((decimals for decimals in range(8) if width * 10**decimals >= 10), 8)
