"""The hub's `/metrics`: its own status, and each site's as the hub knows it."""

from pathlib import Path

from msgspec.structs import replace

from edge_runtime.service.status import read_status
from edge_runtime.store.archive import Archive
from edge_runtime.store.sites import read_description
from edge_runtime.web.metrics import Metrics
from export.hub import disk
from export.hub.contact import read_contacts
from export.hub.fleet import STATES, is_hub_receiving, open_hub_store, read_fleet
from export.hub.settings import HubSettings


def render_fleet_metrics(state: Path, settings: HubSettings) -> str:
    """Return the metrics of the hub in `state` and of all its sites, in Prometheus text format."""
    metrics, hub_status = Metrics(), read_status(state)
    metrics.add_status(hub_status)
    with open_hub_store(state) as store:
        database, is_receiving = store.database, is_hub_receiving(hub_status)
        size_limit = disk.compute_size_limit(database, settings)
        metrics.add_sample(
            "database_bound_bytes", "Above this the hub drops old history.", size_limit, site=hub_status.site
        )
        contacts = read_contacts(database)
        for row in read_fleet(database, is_receiving):
            site = row.site
            for name in STATES:
                help_text = "1 for the site's state in the fleet, and 0 for the others."
                metrics.add_sample("site_state", help_text, name == row.state, site=site, state=name)
            last_contact_seconds = row.heard and row.heard / 1000
            metrics.add_sample(
                "heard_timestamp_seconds",
                "When the hub last heard the gateway.",
                last_contact_seconds,
                site=site,
            )
            metrics.add_sample(
                "recent_error",
                "The recent departure from the expected values, in standard deviations of the band.",
                row.error,
                site=site,
            )
            metrics.add_sample(
                "record_complete", "Whether the hub has all of the record.", row.complete, site=site
            )
            metrics.add_sample(
                "waiting_orders", "Orders that the gateway has not answered.", row.orders, site=site
            )
            if (contact := contacts.get(site)) and (status := contact.status):
                metrics.add_status(
                    replace(status, running=status.running and is_receiving and not row.silent)
                )
            description, latest = (
                read_description(database, site),
                Archive(database, site).get_latest_scores(),
            )
            metrics.add_points(
                site,
                (
                    score
                    for score in latest.values()
                    if not description or score.point in description.channels
                ),
            )
    return metrics.to_text()
