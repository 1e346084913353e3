"""A gateway's scoring: runs the active model, stores and publishes the scores, and rolls back a model that fails."""

import logging
from collections.abc import Callable, Collection, Sequence
from functools import partial
from pathlib import Path

from edge_runtime.alerts.engine import AlertEngine
from edge_runtime.clock import Clock
from edge_runtime.errors import ModelError
from edge_runtime.gateway.derivation import Derivation
from edge_runtime.gateway.scorer import Scorer
from edge_runtime.gateway.trends import format_trends
from edge_runtime.model.file import Model
from edge_runtime.protocol import messages, topics
from edge_runtime.readings import Amendment, Reading
from edge_runtime.scoring.score import Score
from edge_runtime.site.file import Site
from edge_runtime.store import stored_values
from edge_runtime.store.database import STORAGE_ERRORS
from edge_runtime.store.outbox import Priority
from edge_runtime.store.store import Store
from edge_runtime.store.stored_values import ModelStatus
from edge_runtime.times import NEVER
from edge_runtime.updates.updater import Updater

_SCORING_INTERVAL_SECONDS = 0.005  # minimum time between scoring batches

log = logging.getLogger(__name__)


class GatewayScoring:
    """Owns the scorer, the running model and the updater that replaces it. Call it inside transactions.

    `destinations` are the outbox destinations for scores. `keys` may sign releases.
    """

    def __init__(
        self,
        site: Site,
        store: Store,
        clock: Clock,
        alert_engine: AlertEngine,
        derivation: Derivation,
        destinations: list[str],
        state_directory: Path,
        keys: Collection[str],
    ) -> None:
        self._site, self._store, self._clock = site, store, clock
        self._alert_engine, self._derivation, self._destinations = alert_engine, derivation, destinations
        self.latest_scores = store.archive.get_latest_scores()
        self.model: Model | None = None
        self.model_error: str | None = None
        self._next_scoring_time = 0.0
        self._create_updater = partial(
            Updater,
            store=store,
            clock=clock,
            annunciator=alert_engine.annunciator,
            scoring=self,
            state_directory=state_directory,
            anchor=keys,
        )
        self.updater = self._create_updater(site)
        try:
            model = self.updater.repository.load_current_model()
        except ModelError as error:
            self._roll_back_model(error)
        else:
            self.use_model(model)

    def use_model(self, model: Model | None) -> None:
        """Activate `model` for new readings, and rescore whatever was scored without a model.

        With None, only limits are checked.
        """
        self.model, self.model_error = model, None
        database = self._store.database
        stored_values.MODEL.write_value(
            database,
            ModelStatus(model.version, model.sha256, model.trained_until, model.due) if model else None,
        )
        self._alert_engine.set_model(model)
        stored_values.TRENDS.write_value(database, format_trends(self._site, model))
        if model:
            after = max([NEVER, *(statistics.scored for statistics in self._store.archive.channels.values())])
            if (since := stored_values.WITHOUT_MODEL_SINCE.read_value(database)) is not None:
                self._store.checkpoints.mark_stale(since)
                stored_values.WITHOUT_MODEL_SINCE.write_value(database, None)
                after = min(after, since - 1)
            self._store.models.register_model(model, after)
            self.model = model.copy_without_content()
        self._run_with_model_fallback(self._start_scoring)

    def set_site(self, site: Site) -> None:
        """Restart scoring with `site`, whose re-baselines have changed."""
        self._site, self.updater = site, self._create_updater(site)
        self._run_with_model_fallback(self._start_scoring)

    def enqueue_readings(self, new_readings: list[Reading]) -> None:
        """Queue `new_readings`, which have just been stored, for scoring."""
        self.scorer.enqueue_readings(new_readings, self._clock.get_monotonic_seconds())

    def apply_amendments(self, amendments: Sequence[Amendment]) -> None:
        """Schedule rescoring for `amendments`, which have just been stored, and retract withdrawn latest scores."""
        self._run_with_model_fallback(
            lambda: self.scorer.apply_amendments(amendments, self._clock.get_monotonic_seconds())
        )
        self._alert_engine.set_monitor(self.scorer.monitor)  # an amended load replaces the monitor
        withdrawn_channels = {change.channel for change in amendments if change.new is None}
        if points := withdrawn_channels & self.latest_scores.keys():
            latest_scores = self._store.archive.get_latest_scores()
            for point in points:
                self._publish_latest_score(point, latest_scores.get(point))

    @property
    def next_due_time(self) -> float:
        """The monotonic time at which `score_due_readings` next has work."""
        return max(self.scorer.next_due_time, self._next_scoring_time)

    def score_due_readings(self) -> None:
        """Score one batch of new readings, if one is due."""
        if (now := self._clock.get_monotonic_seconds()) >= self.next_due_time:
            self._run_with_model_fallback(lambda: self.scorer.score_ready_readings(now))
            self._next_scoring_time = self._clock.get_monotonic_seconds() + _SCORING_INTERVAL_SECONDS

    def rescore_batch(self) -> None:
        """Recompute one batch of stale scores."""
        self._run_with_model_fallback(lambda: self.scorer.rescore_batch(self._clock.get_monotonic_seconds()))

    @property
    def is_rescoring(self) -> bool:
        """Whether stale scores or derived readings remain to be recomputed."""
        return self.scorer.is_behind or self._derivation.is_behind

    def flush_scoring(self) -> None:
        """Write a checkpoint before a stop or a change of model, so that scored readings are not scored again."""
        self._run_with_model_fallback(
            lambda: self.scorer.flush_checkpoint(self._clock.get_monotonic_seconds())
        )
        self._alert_engine.save_arrival_statistics()

    def _store_scores(self, scores: list[Score], model: Model | None) -> None:
        """Update the alerts from `scores`, then store and publish them.

        Every score passes through here, sorted by time and point.
        """
        store = self._store
        if not model:
            since = stored_values.WITHOUT_MODEL_SINCE.read_value(store.database)
            if since is None or scores[0].time < since:
                stored_values.WITHOUT_MODEL_SINCE.write_value(store.database, scores[0].time)
        self._alert_engine.process_scores(scores)
        for score in store.put_scores(
            scores, model.sha256 if model else None, self._destinations, self._clock.now()
        ):
            if (previous := self.latest_scores.get(score.point)) and score.status == previous.status:
                self.latest_scores[score.point] = score if score.time >= previous.time else previous
            elif not previous or score.time >= previous.time:
                self._publish_latest_score(score.point, score)

    def _publish_latest_score(self, point: str, score: Score | None) -> None:
        """Set the latest score of `point` and queue its retained message. None deletes both."""
        previous, payload = self.latest_scores.pop(point, None), b""
        if score:
            self.latest_scores[point] = score
            payload = messages.encode_status_change(
                score, previous.status if previous else None, self._site.timezone
            )
        topic = topics.build_topic(self._site.name, messages.POINT, point)
        self._store.outbox.enqueue_message(self._destinations, Priority.CHANGE, topic, payload, retain=True)

    def _start_scoring(self) -> None:
        self.scorer = Scorer(
            self._site, self.model, self._store, self._store_scores, self._clock.get_monotonic_seconds()
        )
        self._alert_engine.set_monitor(self.scorer.monitor)

    def _run_with_model_fallback(self, operation: Callable[[], None]) -> None:
        try:
            with self.updater.track_model_call(self.model):
                operation()
        except STORAGE_ERRORS:
            raise
        except Exception as error:  # after any model failure, the engineer's limits must still be checked
            if not self.model:
                raise
            self._roll_back_model(error)

    def _roll_back_model(self, error: Exception) -> None:
        log.error("the model failed: %s", error, exc_info=not isinstance(error, ModelError))
        self._store.models.discard_running_model()
        previous_model = self.updater.roll_back_model(error)
        self.use_model(previous_model)
        if not previous_model:
            self.model_error = f"the model failed, so only acceleration and limits are checked: {error}"


class UpdateTask:
    """The maintenance task that activates releases. It follows `scoring.updater`, which a re-baseline replaces."""

    def __init__(self, scoring: GatewayScoring) -> None:
        self._scoring = scoring

    @property
    def next_due_time(self) -> float:
        """The monotonic time at which the updater next has work."""
        return self._scoring.updater.next_due_time

    def run_step(self) -> None:
        """Run one activation step."""
        self._scoring.updater.run_step()
