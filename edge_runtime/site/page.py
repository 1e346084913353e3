"""The site file's `[page]` table: the page that the gateway serves."""

from ipaddress import ip_address
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

from msgspec import Meta

from edge_runtime.site.values import Section


class PageSettings(Section, frozen=True):
    """The `[page]` table. A page beyond loopback needs logins, and TLS unless `plain_http` is set."""

    enabled: bool = True
    listen: str = "127.0.0.1"
    port: Annotated[int, Meta(ge=0, le=65535)] = 8750
    url: Annotated[str, Meta(pattern=r"^(https?://[^\s/@]+(/\S*)?)?\Z")] = ""  # how people reach it
    logins_file: Path | None = None
    cert_file: Path | None = None
    key_file: Path | None = None
    plain_http: bool = False  # for a VPN or a proxy that does the encrypting

    def __post_init__(self) -> None:
        try:
            local = ip_address(self.listen).is_loopback
        except ValueError:
            raise ValueError('`listen` is an IP address, such as "127.0.0.1" or "0.0.0.0"') from None
        if bool(self.cert_file) != bool(self.key_file):
            raise ValueError("`cert_file` and `key_file` go together")
        if not self.logins_file and not (local and self.host in ("", "localhost", "127.0.0.1", "::1")):
            raise ValueError(
                "a page that others can reach needs a `logins_file`: make one with `damsight-edge add-login`"
            )
        if not (local or self.cert_file or self.plain_http):
            raise ValueError(
                "passwords would cross the network in the clear: "
                "give `cert_file` and `key_file`, or inside a VPN set `plain_http = true`"
            )

    @property
    def host(self) -> str:
        """The host name in `url`, or an empty string."""
        return urlsplit(self.url).hostname or ""
