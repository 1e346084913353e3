"""Parses a broker's URL and settings into an `Endpoint`, validating them before any connection is made."""

import ipaddress
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

import msgspec

from edge_runtime.errors import DamsightError
from edge_runtime.secret_files import read_secret, resolve_secret_path
from edge_runtime.site.gateway import Broker

LOCAL_BROKER_URL = "mqtt://127.0.0.1:1883"
_USES_TLS_BY_SCHEME = {"mqtt": False, "tcp": False, "mqtts": True, "ssl": True}
_PROTOCOL_LEVELS = {"auto": (5, 4), "5": (5,), "3.1.1": (4,)}
_DEFAULT_SETTINGS = Broker()


class LinkError(DamsightError):
    """A broker's address or settings are invalid, or the broker is unreachable."""


@dataclass(frozen=True)
class Endpoint:
    """A broker's address, credentials and TLS context."""

    host: str
    port: int
    tls: ssl.SSLContext | None
    username: str | None
    password: str | None = field(repr=False)
    client_id: str | None
    versions: tuple[int, ...]  # protocol levels, in the order in which they are tried

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"mqtt{'s' if self.tls else ''}://{host}:{self.port}"

    @property
    def is_loopback(self) -> bool:
        """Whether `host` is a loopback address or `localhost`."""
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"


def parse_endpoint(url: str | None, settings: Broker = _DEFAULT_SETTINGS) -> Endpoint:
    """Build an `Endpoint` from `url` and `settings`, reading any password and certificate files.

    `url` overrides `settings`, and may set any of them as a query parameter:
    `mqtts://user@host?password_file=secret`. If neither has a URL, `LOCAL_BROKER_URL` is used. Raises LinkError for
    an invalid URL, setting or certificate.
    """
    url = url or settings.url or LOCAL_BROKER_URL
    try:
        parts = urlsplit(url if "://" in url else f"mqtt://{url}")
        uses_tls, host = _USES_TLS_BY_SCHEME[parts.scheme], parts.hostname or ""
        port = parts.port or (8883 if uses_tls else 1883)
        if not host.encode("idna") or parts.path.strip("/"):
            raise ValueError
    except KeyError, ValueError:
        # The URL is left out, since it may hold a password.
        raise LinkError("write a broker's address like mqtt://host:1883 or mqtts://host:8883") from None
    if parts.password is not None:
        raise LinkError("a password in a URL is visible to every user: put it in a file, as `password_file`")
    url_settings = dict(parse_qsl(parts.query)) | (
        {"username": unquote(parts.username)} if parts.username else {}
    )
    try:
        merged_settings = msgspec.structs.asdict(settings) | url_settings
        settings = msgspec.convert(merged_settings, Broker, dec_hook=lambda _, text: Path(text))
    except msgspec.ValidationError as error:
        raise LinkError(f"the settings for {host} are wrong: {error}") from None
    if not uses_tls and (settings.ca_file or settings.cert_file):
        raise LinkError(f"certificates are set for {host}, so its address must start with mqtts://")
    password = read_secret(settings.password_file) if settings.password_file else None
    tls = _create_tls_context(settings) if uses_tls else None
    return Endpoint(
        host, port, tls, settings.username, password, settings.client_id, _PROTOCOL_LEVELS[settings.mqtt]
    )


def parse_uplink_endpoint(url: str | None, settings: Broker = _DEFAULT_SETTINGS) -> Endpoint:
    """Call `parse_endpoint`, and raise LinkError if the result is neither TLS nor loopback."""
    uplink = parse_endpoint(url, settings)
    if not uplink.tls and not uplink.is_loopback:
        raise LinkError(f"the uplink {uplink} leaves this computer, so it needs TLS: use mqtts://")
    return uplink


def _create_tls_context(settings: Broker) -> ssl.SSLContext:
    ca, cert, key = (
        resolve_secret_path(path) if path else None
        for path in (settings.ca_file, settings.cert_file, settings.key_file)
    )
    try:
        context = ssl.create_default_context(cafile=ca)
    except OSError as error:
        raise LinkError(f"cannot use {ca} as `ca_file`: {error.strerror}") from None
    try:
        if cert:
            # Without password="", an encrypted key prompts on the terminal.
            context.load_cert_chain(cert, key, password="")
    except OSError as error:
        raise LinkError(
            f"cannot use {cert} and {key or cert} as PEM certificate and unencrypted key: {error.strerror}"
        ) from None
    return context
