"""Installs a release from a file. The running gateway processes it like one received from the broker."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from edge_runtime.protocol.release import (
    MAX_ENVELOPE_BYTES,
    RejectedError,
    Report,
    UpdateStatus,
    compute_envelope_id,
)
from edge_runtime.service.control import ServiceNotRunningError, call_service

if TYPE_CHECKING:
    from edge_runtime.updates.updater import Updater

_InstallResponse = tuple[UpdateStatus, tuple[int, int] | None]  # with the (offset, length) of the next part


def install_release(state_directory: Path, path: Path) -> Iterator[Report]:
    """Send the release file at `path` to the running gateway, and yield each new progress report.

    Ends when the release is activated, refused, or waiting for readings. Raises NotRunning if no gateway runs, and
    Refused if a later release supersedes this one.
    """
    with path.open("rb") as file:
        envelope = file.readline(MAX_ENVELOPE_BYTES + 1).removesuffix(b"\n")
        id_, content_offset, last_report = compute_envelope_id(envelope), file.tell(), None
        request: dict[str, object] = {"envelope": envelope}
        while not last_report or last_report.outcome in ("fetching", "checking"):
            try:
                update_status, requested_range = msgspec.convert(
                    call_service(state_directory, "install", {"id_": id_} | request), _InstallResponse
                )
            except ServiceNotRunningError as error:
                raise ServiceNotRunningError(
                    f"{error}: start it, since it is the gateway that checks a release"
                ) from None
            if not (report := update_status.find_report(id_)):
                raise RejectedError("a later release has taken its place")
            if report != last_report:
                yield (last_report := report)
            if requested_range:
                file.seek(content_offset + requested_range[0])
                request = {"part": (requested_range[0], file.read(requested_range[1]))}
            else:
                request = {}
                time.sleep(0.05)


def handle_install_request(
    updater: Updater,
    id_: str,
    envelope: bytes | None = None,
    part: tuple[int, bytes] | None = None,
) -> _InstallResponse:
    """Handle one request from `install_release`: pass the `envelope` or an (offset, data) `part` of release `id_`
    to `updater`.

    Return the update status, and the (offset, length) of the next part needed, or None.
    """

    def get_requested_range() -> tuple[int, int] | None:
        report = updater.repository.record.report
        if not (updater.next_part and report and report.id == id_):
            return None
        release, index = updater.next_part
        return index * release.part_size, release.part_size

    if envelope is not None:
        updater.submit_envelope(envelope)
    if part and (requested_range := get_requested_range()) and requested_range[0] == part[0]:
        updater.receive_part(part[1])
    return updater.get_update_status(), get_requested_range()
