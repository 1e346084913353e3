"""Drives a release from its envelope to activation in short steps. Use it inside transactions.

All state that is needed to resume after a restart is in the model repository's record.
"""

import logging
import math
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Protocol

from edge_runtime.alerts.alert import Action, LogEntry
from edge_runtime.alerts.annunciator import Annunciator
from edge_runtime.clock import Clock
from edge_runtime.errors import DamsightError, ModelError
from edge_runtime.model.file import Model
from edge_runtime.protocol.release import (
    KeyList,
    Outcome,
    RejectedError,
    Release,
    Report,
    UpdateStatus,
    compute_envelope_id,
    decode_envelope,
    read_statement,
    shorten_hex,
)
from edge_runtime.site.file import Site
from edge_runtime.store import stored_values
from edge_runtime.store.database import STORAGE_ERRORS
from edge_runtime.store.store import Store
from edge_runtime.updates import trust
from edge_runtime.updates.model_repository import MAX_RETAINED_MODELS, ModelRepository
from edge_runtime.updates.shadow_run import ShadowRun

PROBATION_CALL_COUNT = 100  # scoring calls during which crashes count against a model
_INITIAL_WAIT_SECONDS, _MAX_WAIT_SECONDS = 1, 3600  # between checks for enough readings
_REFUSAL_SAVE_INTERVAL_SECONDS = 60

log = logging.getLogger(__name__)


class LiveScoring(Protocol):
    """The interface through which the updater inspects the live scorer and replaces its model."""

    @property
    def model(self) -> Model | None:
        """The running model, or None."""

    @property
    def is_rescoring(self) -> bool:
        """Whether stored readings are still waiting to be rescored."""

    def flush_scoring(self) -> None:
        """Score all pending readings, and save a checkpoint."""

    def use_model(self, model: Model) -> None:
        """Score subsequent readings with `model`."""


class Updater:
    """Verifies, downloads, validates and activates releases. `anchor` contains the keys of --trust."""

    def __init__(
        self,
        site: Site,
        store: Store,
        clock: Clock,
        annunciator: Annunciator,
        scoring: LiveScoring,
        state_directory: Path,
        anchor: Collection[str],
    ) -> None:
        self.repository = repository = ModelRepository(state_directory)
        self.trust = trust.apply_trust_anchor(repository.record.trust, anchor) if anchor else trust.Trust()
        self._site, self._store, self._clock = site, store, clock
        self._annunciator, self._scoring = annunciator, scoring
        self._refusal, self._next_refusal_save_time = repository.record.refusal, 0.0
        self._steps: Iterator[None] | None = None
        self._probation_calls_left = PROBATION_CALL_COUNT
        self._resume_release()
        self._log_final_reports()

    def submit_envelope(self, envelope: bytes, ignore_rejection: bool = False) -> None:
        """Verify `envelope`, and apply its key list or begin its release.

        The broker resends the last envelope at every connection, so a repeat is ignored unless its model arrived
        corrupt. With `ignore_rejection`, for envelopes that may be old, a rejection is not reported.
        """
        id_, record = compute_envelope_id(envelope), self.repository.record
        try:
            if self.repository.record_error:
                raise RejectedError(self.repository.record_error)
            if record.report and record.report.id == id_:
                if record.garbled:
                    self._begin_release(envelope, self.trust)
            elif not (record.key_list and record.key_list.id == id_):
                new_trust, statement = trust.admit_statement(self.trust, self._site.name, envelope)
                if isinstance(statement, KeyList):
                    trusted = f"it now trusts {', '.join(sorted(map(shorten_hex, new_trust.keys)))}"
                    self.repository.update_record(
                        trust=new_trust, key_list=Report(id_, "activated", trusted), refusal=None
                    )
                else:
                    self._begin_release(envelope, new_trust)
                self.trust, self._refusal = new_trust, None
        except (RejectedError, OSError) as error:
            if not ignore_rejection:
                self._reject_envelope(id_, error)
        self._log_final_reports()

    @property
    def next_part(self) -> tuple[Release, int] | None:
        """The release and the index of the part to fetch next, or None."""
        return (self._release, self._part_index) if self._release and self._part_index is not None else None

    def receive_part(self, part: bytes) -> None:
        """Store `part` as the content of `next_part`. An invalid part refuses the release."""
        if next_part := self.next_part:
            with self._refuse_release_on_error():
                self.repository.add_part(*next_part, part)
                self._part_index = self.repository.get_next_part_index(next_part[0])

    @property
    def next_due_time(self) -> float:
        """The monotonic time at which `run_step` next has work."""
        return self._not_before if self._release and self._part_index is None else math.inf

    def run_step(self) -> None:
        """Run one activation step if it is due."""
        if self._release and time.monotonic() >= self.next_due_time:
            with self._refuse_release_on_error():
                trust.check_signer(self.trust, decode_envelope(self.repository.record.envelope.encode()).key)
                self._steps = self._steps or self._iter_activation_steps(self._release)
                with self.repository.track_model_crash(self._release.sha256):
                    next(self._steps, None)
            if not self._release:
                self._log_final_reports()

    def get_update_status(self) -> UpdateStatus:
        """Return the update section of the gateway's status."""
        record = self.repository.record
        is_release_refused = self._refusal and record.report and self._refusal.id == record.report.id
        return UpdateStatus(
            keys=tuple(sorted(map(shorten_hex, self.trust.keys))),
            counter=self.trust.counter,
            earlier=record.models[1:],
            release=None if is_release_refused else record.report,
            key_list=record.key_list,
            refusal=self._refusal,
        )

    @contextmanager
    def track_model_call(self, model: Model | None) -> Iterator[None]:
        """Wrap one scoring call of `model`, counting a crash against it while it is on probation."""
        if not (model and self._probation_calls_left):
            yield
            return
        with self.repository.track_model_crash(model.sha256):
            yield
        self._probation_calls_left -= 1
        if not self._probation_calls_left:
            self.repository.end_probation(model.sha256)

    def roll_back_model(self, error: Exception) -> Model | None:
        """Roll back after the running model failed with `error`.

        Returns the latest earlier model that loads and matches the site, or None if there is none.
        """
        record = self.repository.record
        for index, sha256 in enumerate(record.models[1:], 1):
            with suppress(ModelError):
                model = self.repository.load_model(sha256)
                model.check_compatibility(self._site)
                failure = (
                    f"model {shorten_hex(record.models[0])} failed, so {model.version} runs again: {error}"
                )
                report = record.report
                if report and report.outcome == "activated":
                    report = Report(report.id, "rolled_back", failure)
                self.repository.update_record(models=record.models[index:], failure=failure, report=report)
                self._steps = None
                self._log_final_reports()
                return model
        return None

    def _iter_activation_steps(self, release: Release) -> Iterator[None]:
        """Validate and activate `release`. At each yield, the gateway commits and ingests readings."""
        scoring, repository, wait_seconds = self._scoring, self.repository, _INITIAL_WAIT_SECONDS
        if scoring.model and scoring.model.sha256 == release.sha256:
            self._finish_release(
                "activated",
                f"{scoring.model.version} runs already",
                models=repository.prepare_rollback_models(),
                failure="",
            )
            return
        repository.verify_model_file(release.sha256)
        repository.check_crash_count(release.sha256)
        self._save_report("checking", "")
        repository.begin_probation(release.sha256)
        while True:
            yield
            if scoring.is_rescoring:  # the alarms are not yet known
                continue
            previous_counts = self._store.archive.get_counts()
            baseline_model = None if release.now else scoring.model
            shadow_run = ShadowRun(
                self._site, self._store.archive, repository.get_model_path(release.sha256), baseline_model
            )
            while shadow_run.score_next_batch():
                yield
            scoring.flush_scoring()  # commit before the switch, so that these scores keep the old model
            yield
            scoring.flush_scoring()
            shadow_run.check_alarms(self._annunciator.active_alerts.open.values(), release.acceptance)
            if summary := shadow_run.evaluate_comparison():
                break
            self._save_report("waiting", "too few readings to compare it on; `publish --now` needs none")
            while self._store.archive.get_counts() == previous_counts:
                self._not_before = time.monotonic() + wait_seconds
                yield
            wait_seconds = min(2 * wait_seconds, _MAX_WAIT_SECONDS)
            self._not_before = time.monotonic() + wait_seconds
        self._activate_model(release, shadow_run, summary)

    def _activate_model(self, release: Release, shadow_run: ShadowRun, summary: str) -> None:
        model, previous_hashes, checkpoints = (
            shadow_run.model,
            self.repository.prepare_rollback_models(),
            self._store.checkpoints,
        )
        if release.is_rollback and model.sha256 in previous_hashes:
            # So that the next roll-back goes further back.
            previous_hashes = previous_hashes[previous_hashes.index(model.sha256) :]
        models = (model.sha256, *(sha256 for sha256 in previous_hashes if sha256 != model.sha256))[
            :MAX_RETAINED_MODELS
        ]
        self._finish_release("activated", f"{model.version} runs; {summary}", models=models, failure="")
        self._log_final_reports()
        # The detectors keep the shadow run's state: a cold start would lose a drift or an alarm.
        if (checkpoint := checkpoints.get_latest_before()).snapshot:
            checkpoints.save_snapshot(checkpoint.time, shadow_run.monitor.merge_snapshot(checkpoint.snapshot))
        self._probation_calls_left = PROBATION_CALL_COUNT
        self._scoring.use_model(model)

    def _begin_release(self, envelope: bytes, new_trust: trust.Trust) -> None:
        report = Report(compute_envelope_id(envelope), "fetching")
        self.repository.update_record(
            trust=new_trust, envelope=envelope.decode(), report=report, garbled=False, refusal=None
        )
        self._refusal = None
        self.repository.remove_unused_files()
        self._resume_release()

    def _resume_release(self) -> None:
        report = self.repository.record.report
        self._release = self._read_admitted_release() if report and not report.is_final else None
        self._part_index = self.repository.get_next_part_index(self._release) if self._release else None
        self._steps, self._not_before = None, 0.0

    def _read_admitted_release(self) -> Release:
        release = read_statement(decode_envelope(self.repository.record.envelope.encode()))
        assert isinstance(release, Release)
        return release

    def _save_report(self, outcome: Outcome, reason: str, **changes: Any) -> None:
        id_ = compute_envelope_id(self.repository.record.envelope.encode())
        self.repository.update_record(report=Report(id_, outcome, reason), **changes)

    def _finish_release(self, outcome: Outcome, reason: str, **changes: Any) -> None:
        self._save_report(outcome, reason, **changes)
        self._release = self._steps = None
        with suppress(OSError):
            self.repository.remove_unused_files()

    @contextmanager
    def _refuse_release_on_error(self) -> Iterator[None]:
        """Convert an error in the block into a refusal, so that no release, even one that fills the disk, stops the
        gateway.
        """
        try:
            yield
        except Exception as error:
            if not self._release or (isinstance(error, STORAGE_ERRORS) and not isinstance(error, OSError)):
                raise
            if not isinstance(error, DamsightError | OSError):
                log.exception("a release's check failed")
            try:
                self._finish_release(
                    "refused", str(error)[:2000], garbled=isinstance(error, trust.IntegrityError)
                )
            except OSError:
                self._release = self._steps = None
                self._reject_envelope(compute_envelope_id(self.repository.record.envelope.encode()), error)
            self._log_final_reports()

    def _reject_envelope(self, id_: str, error: Exception) -> None:
        if (refusal := Report(id_, "refused", str(error))) != self._refusal:
            log.warning("refused a release: %s", error)
        self._refusal = refusal
        self.save_refusal()

    def save_refusal(self) -> None:
        """Save the latest refusal at most once a minute, because anyone with access to the broker can cause one."""
        waiting = self._refusal != self.repository.record.refusal and not self.repository.record_error
        if waiting and time.monotonic() >= self._next_refusal_save_time:
            self._next_refusal_save_time = time.monotonic() + _REFUSAL_SAVE_INTERVAL_SECONDS
            with suppress(OSError):
                self.repository.update_record(refusal=self._refusal)
            self._log_final_reports()

    def _log_final_reports(self) -> None:
        """Log the final reports that are in the record but not yet in the database, as after a crash between the
        two writes.
        """
        record = self.repository.record
        database, now, annunciator = (
            self._store.database,
            self._clock.now(),
            self._annunciator,
        )
        reports = {"release": record.report, "key list": record.key_list, "refusal": record.refusal}
        for name, report in reports.items():
            if not (report and report.is_final):
                continue
            logged = stored_values.get_logged_report_key(name)
            if logged.read_value(database) == (report_key := f"{report.id} {report.outcome}"):
                continue
            logged.write_value(database, report_key)
            subject = "key list" if name == "key list" else "release"
            event = f"{subject} {report.outcome.replace('_', ' ')}"
            log.info("%s: %s", event, report.reason)
            annunciator.alert_log.append_entries([LogEntry(now, event, note=report.reason)])
            if event == "release activated" and (acceptance := self._read_admitted_release().acceptance):
                by, note = acceptance.by, acceptance.note
                annunciator.alert_log.append_entries(
                    LogEntry(now, "drift accepted", channel=point, by=by, note=note)
                    for point in acceptance.drift
                )
                alerts = annunciator.active_alerts.open.values()
                if ids := [alert.id for alert in alerts if alert.id in acceptance.alarms and alert.rests_on]:
                    annunciator.active_alerts.apply_action(Action("accept", ids, by, note), now)
