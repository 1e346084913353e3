"""The brokers that a gateway connects to."""

from edge_runtime.mqtt.endpoint import Endpoint, parse_endpoint, parse_uplink_endpoint
from edge_runtime.site.file import Site
from edge_runtime.store.outbox import BROKER, UPLINK


def resolve_site_endpoints(site: Site, broker_url: str | None, uplink_url: str | None) -> dict[str, Endpoint]:
    """Return the broker endpoint and, if configured, the uplink endpoint, by outbox destination.

    `broker_url` and `uplink_url` come from the command line and override the site file. Raises DamsightError for an
    invalid URL.
    """
    endpoints = {BROKER: parse_endpoint(broker_url, site.gateway.broker)}
    if uplink_url or site.gateway.uplink.url:
        endpoints[UPLINK] = parse_uplink_endpoint(uplink_url, site.gateway.uplink)
    return endpoints
