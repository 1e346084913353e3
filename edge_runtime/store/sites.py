"""Opens one site's data in the state directory of its gateway or of a hub."""

import difflib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from zoneinfo import ZoneInfo

from edge_runtime.protocol.description import decode_site
from edge_runtime.site.file import Site
from edge_runtime.store.archive import Archive
from edge_runtime.store.database import Database, StoreError
from edge_runtime.store.effective_site import load_site_description
from edge_runtime.store.fleet import get_description_key, read_site_names
from edge_runtime.store.store import Store, open_store

HUB = "hub"  # the site name under which a hub stores and publishes its own alerts


class SiteRecord(NamedTuple):
    """A site's archive, time zone and channel names."""

    archive: Archive
    zone: ZoneInfo
    channels: set[str]  # those of the site file, and those that have rows
    store: Store | None  # None for a hub's copy of a site


def read_description(database: Database, site: str) -> Site | None:
    """Return the description of `site` that a hub has stored, or None."""
    return decode_site(payload) if (payload := get_description_key(site).read_value(database)) else None


@contextmanager
def open_site_record(
    state_directory: Path, site: str | None, default_to_hub: bool = False
) -> Iterator[SiteRecord]:
    """Open the data of `site` for reading, or raise StoreError if `state_directory` does not contain it.

    In a hub's directory `site` is required, unless `default_to_hub` selects the hub's own alerts and log.
    """
    with open_store(state_directory) as store:
        database, owner = store.database, store.archive.site
        if site == owner or (site is None and (default_to_hub or owner != HUB)):
            configured_channels = (
                site_description.channels
                if owner != HUB and (site_description := load_site_description(store))
                else ()
            )
            yield SiteRecord(
                store.archive, store.zone, {*configured_channels, *store.archive.channels}, store
            )
            return
        if owner != HUB:
            raise StoreError(f"{state_directory} holds the site {owner!r}, not {site!r}")
        names = [name for name in read_site_names(database).values() if name != HUB]
        if site is None:
            raise StoreError(
                f"{state_directory} is a hub's directory: say which site with --site (see `damsight fleet`)"
            )
        if site not in names:
            suggestions = " or ".join(difflib.get_close_matches(site, names))
            raise StoreError(
                f"the hub knows no site {site!r}" + (f": is it {suggestions}?" if suggestions else "")
            )
        archive, hub_description = Archive(database, site), read_description(database, site)
        yield SiteRecord(
            archive, hub_description.timezone if hub_description else store.zone, {*archive.channels}, None
        )
