"""Keeps the stored scores equal to the result of one scoring pass over all stored readings.

Two monitors share the work. The live one scores readings as they arrive and never rewinds. After a late reading, a
second one starts from the preceding checkpoint and catches up in batches; the live one then adopts its state. So a
correction that reaches years back delays no alarm.

The second pass replaces only the scores that the change can affect, each with the model that was active at its
time.
"""

import logging
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import msgspec

from edge_runtime.errors import ModelError
from edge_runtime.gateway.scan_buffer import ScanBuffer
from edge_runtime.model.file import Model, parse_model
from edge_runtime.model.lags import LOAD_MEMORY
from edge_runtime.readings import Amendment, Reading, Readings, slice_readings
from edge_runtime.scoring.monitor import Monitor
from edge_runtime.scoring.score import Score
from edge_runtime.site.file import Site
from edge_runtime.store.archive import FOREVER
from edge_runtime.store.checkpoints import EVERY_CHANNEL, Checkpoint
from edge_runtime.store.store import Store
from edge_runtime.times import NEVER
from edge_runtime.updates.recent import iter_recent_readings

# Scores between checkpoints. It bounds the cost of a restart and of a late reading. It grows with the point count,
# as the snapshot does, so that checkpoints stay a small fraction of the writes.
CHECKPOINT_INTERVAL = 1000
CHECKPOINT_INTERVAL_PER_POINT = 10
_MAX_LOADS_PER_BATCH = 100_000

log = logging.getLogger(__name__)


type StoreScores = Callable[[list[Score], Model | None], None]  # called with scores and their model


class _ScoringPass:
    """One monitor's pass over the readings. It has processed all readings up to `time`."""

    time: int
    scores_since_checkpoint: int

    def __init__(
        self,
        site: Site,
        running_model: Model | None,
        store: Store,
        store_scores: StoreScores,
        start: Checkpoint,
    ) -> None:
        self.checkpoint_interval = max(CHECKPOINT_INTERVAL, CHECKPOINT_INTERVAL_PER_POINT * len(site.points))
        self._store, self._store_scores, self._site, self._running_model = (
            store,
            store_scores,
            site,
            running_model,
        )
        self._input_channels = site.load_inputs.union(
            site.points, *(c.thermometers for c in site.channels.values())
        )
        self._model_switch: Iterator[None] | None = None
        self._next_model: Model | None = None
        self._restore_checkpoint(start)

    def has_reached(self, time: int) -> bool:
        """Return whether the pass has processed `time` and uses the model that is active after its position."""
        return time <= self.time < self._model_until

    def score_readings(self, readings: Readings) -> None:
        """Score `readings`, pass the scores to `store_scores`, and advance `time`."""
        if readings and (scores := self.monitor.score_readings(readings)):
            self.scores_since_checkpoint += len(scores)
            self._store_scores(scores, self.monitor.model)
        last_times = (
            int(series.times[-1]) for name, series in readings.items() if name not in self._site.load_inputs
        )
        self.time = max([self.time, *last_times])

    def advance_batch(self, until: int) -> None:
        """Score the next batch of stored readings up to `until` and replace its checkpoints, or run one step of a
        model switch.
        """
        try:
            if self.time < self._model_until:
                self._score_batch(min(until, self._model_until))
            else:
                self._model_switch = self._model_switch or self._switch_model()
                next(self._model_switch, None)
        except ModelError as error:
            model = self.monitor.model if self.time < self._model_until else self._next_model
            if not model or model is self._running_model:
                raise
            log.warning(
                "the earlier model %s fails, so a later one takes its place: %s", model.version, error
            )
            self._store.models.discard_model(model.sha256)
            self._restore_checkpoint(self._store.checkpoints.get_latest_before(self.time + 1))

    def write_checkpoint(self) -> None:
        """Store the monitor's snapshot at `time`, and release the loads that it no longer needs."""
        self._store.checkpoints.save_snapshot(self.time, self.monitor.create_snapshot())
        self.monitor.prune_loads(self.time)
        self.checkpoint_time, self.scores_since_checkpoint = self.time, 0

    def _restore_checkpoint(self, start: Checkpoint) -> None:
        self.monitor, self._model_until = self._create_monitor(start.time + 1)
        self.time = self.checkpoint_time = start.time  # it cannot score at or before this
        self.scores_since_checkpoint, self._model_switch = 0, None
        self.monitor.score_readings(
            self._store.archive.get_readings(start.time - LOAD_MEMORY, start.time, only_loads=True)
        )
        try:
            self.monitor.restore_snapshot(start.snapshot)
        except msgspec.DecodeError as error:
            log.warning("a checkpoint is from another release, so all are made again: %s", error)
            self._store.checkpoints.mark_stale(NEVER, channels=())

    def _create_monitor(self, time: int) -> tuple[Monitor, int]:
        """Return a monitor with the model that was active at `time`, or else the next usable one, and the last time
        that it applies to.
        """
        models, running_model = self._store.models, self._running_model
        periods = models.get_periods_from(time) if running_model else []
        for sha256, _ in periods:
            if running_model and sha256 == running_model.sha256:
                break
            try:
                if content := models.get_model_content(sha256):
                    return Monitor(self._site, parse_model(content)), periods[0].until
            except ModelError as error:
                log.warning("an earlier model cannot be used, so a later one takes its place: %s", error)
        return Monitor(self._site, running_model), periods[0].until if periods else FOREVER

    def _score_batch(self, until: int) -> None:
        archive, first = self._store.archive, self.time + 1
        batch_end = min(
            archive.find_nth_time_from(first, self.checkpoint_interval),
            archive.find_nth_time_from(first, _MAX_LOADS_PER_BATCH, loads=True),
        )
        last = min(batch_end, until)
        self.score_readings(
            {
                name: series
                for name, series in archive.get_readings(first, last).items()
                if name in self._input_channels
            }
        )
        self.time = last
        self._store.checkpoints.delete_range(first, last)
        if last < until:
            self.write_checkpoint()

    def _switch_model(self) -> Iterator[None]:
        """Switch to the next model as at its release: warm it up on the points' recent readings, yielding after
        each batch.
        """
        next_monitor, _ = self._create_monitor(self.time + 1)
        self._next_model = next_monitor.model
        for readings in iter_recent_readings(self._site, self._store.archive, self.time):
            next_monitor.score_readings(readings)
            yield
        snapshot = next_monitor.merge_snapshot(self.monitor.create_snapshot())
        self._store.checkpoints.save_snapshot(self.time, snapshot)
        self._restore_checkpoint(Checkpoint(self.time, snapshot))


class Scorer:
    """Runs the live pass and the rescoring pass. Call it inside transactions.

    Every computed score, changed or not, is passed to `store_scores`. `now` is a monotonic time in seconds.
    """

    def __init__(
        self, site: Site, model: Model | None, store: Store, store_scores: StoreScores, now: float
    ) -> None:
        self._create_pass = partial(_ScoringPass, site, model, store)
        self._site, self._store, self._checkpoints, self._store_scores = (
            site,
            store,
            store.checkpoints,
            store_scores,
        )
        self._restart_live_pass(now)

    def _restart_live_pass(self, now: float) -> None:
        store, site = self._store, self._site
        self._rescoring_pass: _ScoringPass | None = None
        self._live_pass = live_pass = self._create_pass(
            self._store_scores, store.checkpoints.get_latest_before()
        )
        channel_statistics = store.archive.channels
        scored_until = max(
            [store.models.last_change, *(statistics.scored for statistics in channel_statistics.values())]
        )
        while not live_pass.has_reached(scored_until):
            live_pass.advance_batch(scored_until)
        self._scan_buffer = ScanBuffer(
            site, {name: statistics.newest for name, statistics in channel_statistics.items()}
        )
        unscored = store.archive.get_readings(live_pass.time + 1)
        live_pass.score_readings({name: unscored.pop(name) for name in unscored.keys() & site.load_inputs})
        for name, series in unscored.items():
            pairs = zip(series.times.tolist(), series.values.tolist(), strict=True)
            self._scan_buffer.add_readings((Reading(name, time, value) for time, value in pairs), now)

    @property
    def monitor(self) -> Monitor:
        """The monitor of the live pass."""
        return self._live_pass.monitor

    @property
    def next_due_time(self) -> float:
        """The monotonic time at which `score_ready_readings` next has work."""
        return self._scan_buffer.get_next_due_time(self._live_pass.time)

    @property
    def is_behind(self) -> bool:
        """Whether `rescore_batch` has work."""
        return self._checkpoints.stale_since is not None

    def enqueue_readings(self, new_readings: list[Reading], now: float) -> None:
        """Buffer newly stored readings for scoring."""
        self._scan_buffer.add_readings(new_readings, now)

    def apply_amendments(self, amendments: Sequence[Amendment], now: float) -> None:
        """Update the scan buffer and mark scores as stale for `amendments` that have just been stored."""
        for change in amendments:
            self._scan_buffer.remove_reading(change.channel, change.time)
            if change.time <= self._live_pass.time:
                self._checkpoints.mark_stale(change.time, [change.channel])
            elif change.new is not None:
                self._scan_buffer.add_readings([Reading(change.channel, change.time, change.new)], now)
        if any(change.channel in self._site.load_inputs for change in amendments):
            self._restart_live_pass(now)  # a monitor never replaces a load's value

    def score_ready_readings(self, now: float) -> None:
        """Score the readings that the scan buffer releases, and write a checkpoint if one is due."""
        live_pass = self._live_pass
        readings = self._defer_late_readings(self._scan_buffer.pop_ready_readings(live_pass.time, now))
        loads = {name: readings.pop(name) for name in readings.keys() & self._site.load_inputs}
        if live_pass.scores_since_checkpoint >= live_pass.checkpoint_interval and (
            later := slice_readings(readings, live_pass.time + 1)
        ):
            # The previous scan is probably complete only now that the next one has begun.
            live_pass.score_readings(slice_readings(loads | readings, last=live_pass.time))
            loads, readings = slice_readings(loads, live_pass.time + 1), later
            live_pass.write_checkpoint()
        live_pass.score_readings(loads | readings)

    def rescore_batch(self, now: float) -> None:
        """Recompute one batch of stale scores.

        When the rescoring pass reaches the live pass, the live monitor adopts its state.
        """
        # Otherwise the live monitor would receive readings already in the adopted state.
        self.score_ready_readings(now)
        live_pass, stale_since = self._live_pass, self._checkpoints.stale_since
        if stale_since is None:
            return
        if self._rescoring_pass is None or stale_since <= self._rescoring_pass.time:
            self._rescoring_pass = self._create_pass(
                self._store_affected_scores, self._checkpoints.get_latest_before(stale_since)
            )
        rescoring_pass = self._rescoring_pass
        rescoring_pass.advance_batch(live_pass.time)
        if not rescoring_pass.has_reached(live_pass.time):
            self._checkpoints.set_stale_since(rescoring_pass.time + 1)
        else:
            live_pass.monitor.restore_snapshot(rescoring_pass.monitor.create_snapshot())
            live_pass.scores_since_checkpoint, self._rescoring_pass = (
                rescoring_pass.scores_since_checkpoint,
                None,
            )
            self._checkpoints.set_stale_since(None)

    def flush_checkpoint(self, now: float) -> None:
        """Score the ready readings, and write a checkpoint if any were scored since the last one."""
        self.score_ready_readings(now)
        if self._live_pass.scores_since_checkpoint:
            self._live_pass.write_checkpoint()

    def _store_affected_scores(self, scores: list[Score], model: Model | None) -> None:
        """Store only the `scores` that a change can affect.

        A score depends on the loads, its point, the point's neighbours, and their thermometers.
        """
        assert self._rescoring_pass
        site, change_times, monitor = (
            self._site,
            self._checkpoints.stale_channels,
            self._rescoring_pass.monitor,
        )
        site_change_time = min(change_times.get(name, FOREVER) for name in (EVERY_CHANNEL, *site.load_inputs))
        point_change_times = {
            point: min(
                change_times.get(name, FOREVER) for name in (point, *site.channels[point].thermometers)
            )
            for point in site.points
        }
        affected_since = {
            point: min(
                site_change_time,
                change_time,
                *(point_change_times[neighbour] for neighbour in monitor.get_neighbours(point)),
            )
            for point, change_time in point_change_times.items()
        }
        if affected := [score for score in scores if score.time >= affected_since[score.point]]:
            self._store_scores(affected, model)

    def _defer_late_readings(self, readings: Readings) -> Readings:
        """Return the `readings` that the live monitor can still process, and mark the late ones as stale for
        `rescore_batch`.
        """
        if self._find_earliest_late_time(readings) is None:
            return readings
        timely_readings = {}
        for name, series in readings.items():
            if (since := self._find_earliest_late_time({name: series})) is not None:
                self._checkpoints.mark_stale(since, [name])
                if name not in self._site.load_inputs:
                    series = series.slice_period(self._live_pass.time + 1)
            if len(series):
                timely_readings[name] = series
        return timely_readings

    def _find_earliest_late_time(self, readings: Readings) -> int | None:
        first_time = min((int(series.times[0]) for series in readings.values()), default=FOREVER)
        return (
            first_time
            if first_time <= self._live_pass.checkpoint_time
            else self.monitor.find_rescore_time(readings)
        )
