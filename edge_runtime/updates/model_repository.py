"""A gateway's model files and update record.

They are stored outside the database, so they survive its corruption.

Atomically replacing the record is the only step that changes which model runs, and a model's file is complete
before the record refers to it. So after a crash at any step, the gateway starts with either the old or the new
model.
"""

import hashlib
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

import msgspec

from edge_runtime.errors import ModelError
from edge_runtime.files import replace_atomically
from edge_runtime.model.file import Model, read_model
from edge_runtime.protocol.release import RejectedError, Release, Report, shorten_hex
from edge_runtime.updates.trust import IntegrityError, Trust

RECORD_FILENAME = "updates.json"
INITIAL_MODEL_FILENAME = "first.model"
MAX_RETAINED_MODELS = 4  # the running model and the roll-back models
MAX_CRASH_COUNT = 5  # of the process, while a model is on probation
_MIN_FREE_BYTES = 16 * 2**20  # left for readings during a download


class UpdateState(msgspec.Struct, frozen=True, kw_only=True):
    """The content of `updates.json`."""

    format: Literal[1] = 1
    trust: Trust = msgspec.field(default_factory=Trust)
    models: tuple[str, ...] = ()  # hashes, the running one first; empty until a release is activated
    envelope: str = ""  # of the last release that was admitted,
    report: Report | None = None  # its outcome,
    garbled: bool = False  # and whether it may be retried because its model arrived corrupt
    key_list: Report | None = None
    refusal: Report | None = None  # the last envelope that was not admitted, until one is
    failure: str = ""  # the reason for an automatic roll-back, until the next activation


class ModelRepository:
    """The model files and update record in `state_directory`.

    `record_error` is set if the record cannot be decoded.
    """

    def __init__(self, state_directory: Path) -> None:
        self._state_directory, self._models_directory = state_directory, state_directory / "models"
        self.record, self.record_error = UpdateState(), ""
        try:
            self.record = msgspec.json.decode(
                (state_directory / RECORD_FILENAME).read_bytes(), type=UpdateState
            )
        except FileNotFoundError:
            pass
        except ValueError as error:
            self.record_error = (
                f"{RECORD_FILENAME} is damaged, or from a newer damsight ({error}). Until it is restored or deleted, "
                "the first model runs and no release is taken"
            )

    def update_record(self, **changes: Any) -> None:
        """Set the fields in `changes`, and atomically write the record if it has changed."""
        record = msgspec.structs.replace(self.record, **changes)
        if record != self.record:
            with replace_atomically(self._state_directory / RECORD_FILENAME) as temporary_path:
                temporary_path.write_bytes(msgspec.json.format(msgspec.json.encode(record)))
            self.record = record

    def save_initial_model(self, content: bytes) -> None:
        """Store `content` as the model that runs until a release is activated."""
        path = self._state_directory / INITIAL_MODEL_FILENAME
        if not path.exists() or path.read_bytes() != content:
            with replace_atomically(path) as temporary_path:
                temporary_path.write_bytes(content)

    def get_model_path(self, sha256: str) -> Path:
        """Return the path of the model file with the hash `sha256`."""
        return self._models_directory / f"{sha256}.model"

    def load_model(self, sha256: str) -> Model:
        """Load the model `sha256`. Raises ModelError if it is missing, modified, invalid or has crashed too often."""
        self.check_crash_count(sha256)
        try:
            with self.track_model_crash(sha256):
                model = read_model(self.get_model_path(sha256))
        except FileNotFoundError:
            raise ModelError(f"the file of model {shorten_hex(sha256)} is gone") from None
        if model.sha256 != sha256:
            raise ModelError(f"the file of model {shorten_hex(sha256)} has changed on the disk")
        return model

    def load_current_model(self) -> Model | None:
        """Load the active release's model, or else the initial model. Return None if there is neither."""
        if self.record.models:
            return self.load_model(self.record.models[0])
        return (
            read_model(self._state_directory / INITIAL_MODEL_FILENAME)
            if (self._state_directory / INITIAL_MODEL_FILENAME).exists()
            else None
        )

    def prepare_rollback_models(self) -> tuple[str, ...]:
        """Return the hashes of the models that a new model could be rolled back to, the latest first.

        Before the first release, this copies the initial model into the models directory, because --model may
        change.
        """
        if self.record.models or not (self._state_directory / INITIAL_MODEL_FILENAME).exists():
            return self.record.models
        content = (self._state_directory / INITIAL_MODEL_FILENAME).read_bytes()
        with replace_atomically(
            self.get_model_path(sha256 := hashlib.sha256(content).hexdigest())
        ) as temporary_path:
            temporary_path.write_bytes(content)
        return (sha256,)

    def get_next_part_index(self, release: Release) -> int | None:
        """Return the index of the next part of `release` to download, or None if the model is complete."""
        if release.is_rollback or self.get_model_path(release.sha256).exists():
            return None
        incoming = self._get_download_path(release)
        # A part left incomplete by a power cut is fetched again, and so is the last part.
        return min(incoming.stat().st_size, release.size - 1) // release.part_size if incoming.exists() else 0

    def add_part(self, release: Release, index: int, part: bytes) -> None:
        """Write part `index` of `release`. After the last part, verify the hash and move the file into place.

        Raises IntegrityError for a wrong size or hash, and RejectedError if disk space is insufficient.
        """
        start, incoming = index * release.part_size, self._get_download_path(release)
        if len(part) != min(release.part_size, release.size - start):
            raise IntegrityError(f"part {index} of its model does not have the size that was signed")
        if shutil.disk_usage(self._state_directory).free < release.size - start + _MIN_FREE_BYTES:
            raise RejectedError("the gateway's disk has no room for it")
        self._models_directory.mkdir(exist_ok=True)
        with incoming.open("ab") as file:
            file.truncate(start)
            file.write(part)
            file.flush()
            os.fsync(file.fileno())
        if start + len(part) == release.size:
            if _hash_file(incoming) != release.sha256:
                raise IntegrityError("its model does not have the hash that was signed: bytes were changed")
            with replace_atomically(self.get_model_path(release.sha256)) as temporary_path:
                incoming.rename(temporary_path)

    def verify_model_file(self, sha256: str) -> None:
        """Raise RejectedError if the file of model `sha256` is missing.

        If its hash differs, delete it and raise IntegrityError.
        """
        if not self.get_model_path(sha256).exists():
            raise RejectedError(
                f"the gateway does not have model {shorten_hex(sha256)} any more: publish its file"
            )
        if _hash_file(self.get_model_path(sha256)) != sha256:
            self.get_model_path(sha256).unlink()
            raise IntegrityError(
                f"the gateway's copy of model {shorten_hex(sha256)} was damaged: publish its file"
            )

    def remove_unused_files(self) -> None:
        """Delete the files that the record does not refer to. Call it only while no release is in progress."""
        for path in [*self._models_directory.glob("*"), *self._state_directory.glob(f".{RECORD_FILENAME}.*")]:
            if path.stem not in self.record.models:
                path.unlink()

    def begin_probation(self, sha256: str) -> None:
        """Start counting the process crashes that occur while model `sha256` runs."""
        self._get_probation_path(sha256).touch()

    def end_probation(self, sha256: str) -> None:
        """Stop counting crashes for model `sha256`."""
        self._get_probation_path(sha256).unlink(missing_ok=True)

    def check_crash_count(self, sha256: str) -> None:
        """Raise ModelError if the process has crashed `MAX_CRASH_COUNT` times while running model `sha256`."""
        with suppress(FileNotFoundError):
            if self._get_probation_path(sha256).stat().st_size >= MAX_CRASH_COUNT:
                raise ModelError(
                    f"the gateway has died {MAX_CRASH_COUNT} times while it ran model {shorten_hex(sha256)}"
                )

    @contextmanager
    def track_model_crash(self, sha256: str) -> Iterator[None]:
        """Count a crash against model `sha256` if it is on probation and the process ends inside the block.

        A crash or a hang raises no exception. So the probation file, whose size is the count, is extended by one
        byte for the duration of the block.
        """
        path = self._get_probation_path(sha256)
        if not path.exists():
            yield
            return
        crash_count = path.stat().st_size
        os.truncate(path, crash_count + 1)
        try:
            yield
        finally:
            os.truncate(path, crash_count)

    def _get_probation_path(self, sha256: str) -> Path:
        return self._models_directory / f"{sha256}.probation"

    def _get_download_path(self, release: Release) -> Path:
        return self._models_directory / f"{release.sha256}.incoming"


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
