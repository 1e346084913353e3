"""Turn the options of `publish` and `rollback` into the contents of the statements to sign."""

from collections.abc import Sequence

from edge_runtime.alerts.alert import MAX_NAME_LENGTH, MAX_NOTE_LENGTH
from edge_runtime.errors import DamsightError
from edge_runtime.model.file import Model
from edge_runtime.protocol.release import Acceptance, Release
from edge_runtime.protocol.status import Status
from edge_runtime.updates.comparison import format_name_list

RETRAINING_KEY = "retraining"  # the entry of a model's provenance, whose "drift" lists points


class ReleaseError(DamsightError):
    """A release or order cannot be created with these arguments."""


def build_acceptance(
    by: str, note: str, alarms: Sequence[str], drift: Sequence[str] = ()
) -> Acceptance | None:
    """Return the acceptance of the alert ids in `alarms` and the points in `drift`, or None if both are empty.

    Raises `ReleaseError` if `by` or `note` is empty, too long or not printable.
    """
    if not (alarms or drift):
        return None
    by, note = by.strip(), " ".join(note.split())
    if not (
        0 < len(by) <= MAX_NAME_LENGTH and 0 < len(note) <= MAX_NOTE_LENGTH and (by + note).isprintable()
    ):
        raise ReleaseError(
            f"to accept an alarm or a drift, give your name with --by (up to {MAX_NAME_LENGTH} printable characters) "
            f"and the reason with --note (up to {MAX_NOTE_LENGTH})"
        )
    return Acceptance(by, note, tuple(alarms), tuple(drift[:200]))


def check_drifted_points(model: Model, accepted: bool) -> list[str]:
    """Return the points whose drift `model` treats as normal. Raises `ReleaseError` for any, unless `accepted`.

    Retraining records them in the model file, so the check applies wherever the file is published from.
    """
    points: list[str] = model.header.provenance.get(RETRAINING_KEY, {}).get("drift", [])
    if points and not accepted:
        raise ReleaseError(
            f"{model.header.site}: this model takes a drift of {format_name_list(points)} as normal. If "
            "an engineer has "
            "found it safe, add --accept-drift, --by NAME and --note TEXT"
        )
    return points


def select_rollback_target(site: str, status: Status | None, pending_release: Release | None) -> str:
    """Return the SHA-256 of the model to roll back to. Raises `ReleaseError` if there is none.

    If a release has not taken effect yet, the target is the running model, which cancels that release.
    """
    if not status:
        raise ReleaseError(
            f"the broker knows no gateway of a site {site!r}. To send it a model anyway: publish MODEL --now"
        )
    update_state = status.updates
    is_unreceived = pending_release and pending_release.counter > update_state.counter
    if status.model_sha256 and (
        is_unreceived or (update_state.release and not update_state.release.is_final)
    ):
        return (
            pending_release.sha256 if pending_release and pending_release.is_rollback else status.model_sha256
        )
    if not update_state.earlier:
        raise ReleaseError(f"{site} has no earlier model to go back to. To send it one: publish MODEL --now")
    return update_state.earlier[0]
