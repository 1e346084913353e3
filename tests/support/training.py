"""Real training, made small enough for a test."""

from trainer.pipeline.train import Options, train_model
from trainer.settings import Settings

SMALL_SETTINGS = {
    "teachers": 5,
    "teacher_epochs": 1,
    "teacher_steps": 15,
    "student_epochs": 3,
    "student_steps": 60,
}
SMALL_SETTINGS |= {"forecast_epochs": 3, "forecast_max_spacing": 100}
# Every stage runs, and the regressions are fitted in full. For tests that do not depend on what the networks learn.
MINIMAL_FORECAST = {"forecast_epochs": 1, "forecast_steps": 2}
MINIMAL_SETTINGS = SMALL_SETTINGS | MINIMAL_FORECAST
MINIMAL_SETTINGS |= {"teacher_steps": 2, "base_seeds": 1, "student_epochs": 1, "student_steps": 4}
SMALL_ARGUMENTS, MINIMAL_ARGUMENTS = (
    [word for key, value in settings.items() for word in ("--set", f"{key}={value}")]
    for settings in (SMALL_SETTINGS, MINIMAL_SETTINGS)
)


def run_quick_training(site, readings, until=None, settings=SMALL_SETTINGS, **options):
    """Train with `settings` on the readings up to `until`, and return the full training result."""
    return train_model(site, readings, Options(until=until, settings=Settings(**settings), **options))


def train_quick_model(site, readings, until=None, **options):
    """Return only the model from `run_quick_training`."""
    return run_quick_training(site, readings, until, **options).model
