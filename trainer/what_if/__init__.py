"""What the points should read under loads that have not happened: stated ones, or a planned filling or drawdown."""

from trainer.what_if.answer import Answer, predict_scenario
from trainer.what_if.scenario import Scenario, WhatIfError, build_planned_scenario, build_stated_scenario

__all__ = [
    "Answer",
    "Scenario",
    "WhatIfError",
    "build_planned_scenario",
    "build_stated_scenario",
    "predict_scenario",
]
