"""Validates the readers' names, remarks and states that arrive over MQTT with readings."""

import math
from collections.abc import Sequence

from edge_runtime.alerts.alert import AlertError, validate_author_and_note
from edge_runtime.clock import Clock, is_unset
from edge_runtime.readings import Remark
from edge_runtime.site.file import Site
from edge_runtime.store.quarantine import Refusal
from edge_runtime.store.store import Store


def validate_remarks(
    remarks: Sequence[tuple[Remark, float]], site: Site, store: Store, clock: Clock
) -> tuple[list[Remark], list[Refusal]]:
    """Return the valid remarks, and refusals for the invalid ones.

    Each remark is paired with its reading's value, or NaN.
    """
    valid_remarks, refusals = [], []
    for remark, value in remarks:
        name, time, by, text, state = remark
        stored, reason = store.archive.get_stored_reading(name, time), ""
        if not math.isnan(value):
            if not stored.is_repeated_by(value, state):
                continue  # its reading was quarantined and has its own refusal
        elif name not in site.channels or site.channels[name].formula:
            reason = "its channel has no instrument"
        elif is_unset(time) or time > clock.get_max_trusted_timestamp():
            reason = "its time is in the future, or too far back to be meant"
        elif not stored.is_repeated_by(None, state):
            reason = stored.describe_conflict(None)
        try:
            validate_author_and_note(by or "-", text)
        except AlertError as error:
            reason = f"its reader's name or remark is not kept: {error}"
        if reason:
            refusals.append(Refusal(clock.now(), name, reason, state))
        else:
            valid_remarks.append(remark)
    return valid_remarks, refusals
