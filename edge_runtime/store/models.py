"""Records which model applies to which reading times, with a copy of each, so that rescoring uses the original
model.
"""

from typing import NamedTuple

from edge_runtime.model.file import Model
from edge_runtime.store.archive import FOREVER
from edge_runtime.store.database import Database
from edge_runtime.store.stored_values import StoredValue
from edge_runtime.times import NEVER


class ModelPeriod(NamedTuple):
    """A model's hash and the end of the period in which it applies."""

    sha256: str
    until: int  # the last reading time that it applies to


_PERIODS = StoredValue[list[ModelPeriod]]("model_periods", list[ModelPeriod], [])


class ModelHistory:
    """The sequence of models that a gateway has run."""

    def __init__(self, database: Database) -> None:
        self._db = database

    @property
    def last_change(self) -> int:
        """The reading time after which the running model applies."""
        return max([NEVER, *(period.until for period in _PERIODS.read_value(self._db)[:-1])])

    def get_periods_from(self, time: int) -> list[ModelPeriod]:
        """Return the period that contains `time`, and all later ones."""
        return [period for period in _PERIODS.read_value(self._db) if period.until >= time]

    def register_model(self, model: Model, after: int) -> None:
        """Store `model` and apply it to the readings after the time `after`, unless it is already the running
        model.

        The first model applies to all readings.
        """
        periods = _PERIODS.read_value(self._db)
        if not self._db.query_scalar("SELECT 1 FROM models WHERE sha256 = ?", model.sha256):
            self._db.execute("INSERT INTO models VALUES (?, ?)", (model.sha256, model.content))
        if periods and periods[-1].sha256 == model.sha256:
            return
        ended = [periods[-1]._replace(until=after)] if periods and after > self.last_change else []
        self._save_periods([*periods[:-1], *ended, ModelPeriod(model.sha256, FOREVER)])

    def get_model_content(self, sha256: str) -> bytes | None:
        """Return the stored model file with the hash `sha256`, or None."""
        content: bytes | None = self._db.query_scalar("SELECT content FROM models WHERE sha256 = ?", sha256)
        return content

    def discard_model(self, sha256: str) -> None:
        """Delete the stored copy of a model. The next model is then used for its period."""
        self._db.execute("DELETE FROM models WHERE sha256 = ?", [sha256])

    def discard_running_model(self) -> None:
        """Delete the stored copy of the running model, if there is one."""
        for period in _PERIODS.read_value(self._db)[-1:]:
            self.discard_model(period.sha256)

    def delete_expired_models(self, until: int) -> None:
        """Delete the models that apply only to readings up to `until`, which retention has deleted."""
        self._save_periods(self.get_periods_from(until + 1))

    def _save_periods(self, periods: list[ModelPeriod]) -> None:
        for sha256 in {period.sha256 for period in _PERIODS.read_value(self._db)} - {
            period.sha256 for period in periods
        }:
            self.discard_model(sha256)
        _PERIODS.write_value(self._db, periods)
