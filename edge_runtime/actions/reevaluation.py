"""Queue of channels whose alerts must be re-evaluated once an operator's change has been rescored.

The queue is stored in the database, because rescoring can be slow and the gateway may be stopped.
"""

from collections.abc import Iterable, Sequence

from edge_runtime.readings import Amendment
from edge_runtime.scoring.derived import get_source_channels
from edge_runtime.site.file import Site
from edge_runtime.store import stored_values
from edge_runtime.store.database import Database
from edge_runtime.store.stored_values import ChannelChange


def schedule_reevaluation(database: Database, changes: Iterable[ChannelChange]) -> None:
    """Append `changes`, each a (channel, time, by, note) tuple, to the queue."""
    stored_values.PENDING_REEVALUATIONS.write_value(
        database, [*stored_values.PENDING_REEVALUATIONS.read_value(database), *changes]
    )


def list_affected_channels(site: Site, amendments: Sequence[Amendment]) -> list[ChannelChange]:
    """Return a queue entry for each amended channel and for each channel derived from it."""
    return [
        (name, change.time, change.by, change.note)
        for change in amendments
        for name in (
            change.channel,
            *(
                derived_name
                for derived_name in site.derived
                if change.channel in get_source_channels(site, derived_name)
            ),
        )
    ]
