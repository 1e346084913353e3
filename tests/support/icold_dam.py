"""Loads the ICOLD 2022 arch dam. DAMSIGHT_SHARED is the directory that contains data/."""

import os
import sys
from datetime import UTC, date
from pathlib import Path

import numpy as np

from edge_runtime.readings import Readings, Values
from edge_runtime.site.file import Site, parse_site
from edge_runtime.times import to_end_millis
from trainer.baselines import predict_hst
from trainer.history import read_history

LEVEL, TOE = "Water_Level", 196.0
DEFORMATION = ["CB2_236_196", "CB3_195_161", "C4_C5"]
SITE = f"""
name = "icold"
timezone = "UTC"
[channels]
{LEVEL} = {{ role = "level", toe = {TOE} }}
Tb.role = "temperature"
Rainfall.role = "rain"
CB2_236_196.role = "point"
CB3_195_161.role = "point"
C4_C5.role = "point"
PZCB2.role = "point"
PZCB3.role = "point"
Seepage.role = "point"
"""


def find_workbook() -> Path:
    """Return the path of the ICOLD workbook, or exit if it is missing."""
    path = Path(os.environ.get("DAMSIGHT_SHARED", ""), "data/icold2022/ThemeA_data_fmt03.xlsx")
    if not path.is_file():
        sys.exit(f"There is no {path}. Set DAMSIGHT_SHARED to the directory that contains data/.")
    return path


def read_icold() -> tuple[Site, Readings]:
    """Return the ICOLD dam's site and readings."""
    site = parse_site(SITE)
    return site, read_history(site, [find_workbook()])


def get_year_end(year: int) -> int:
    """Return the last millisecond of `year` in UTC."""
    return to_end_millis(date(year, 12, 31), UTC)


def compute_mse_ratio_to_hst(readings: Readings, point: str, origin: int, predicted: Values) -> float:
    """Return the MSE of `predicted` on all readings of `point` after `origin`, divided by the MSE of the HST
    baseline.
    """
    training, test = readings[point].slice_period(last=origin), readings[point].slice_period(origin + 1)
    hst = predict_hst(readings[LEVEL], training, test.times, TOE)
    return float(np.mean((predicted - test.values) ** 2) / np.mean((hst - test.values) ** 2))
