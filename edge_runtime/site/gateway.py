"""The site file's `[gateway]` table: its links and its disk."""

from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta

from edge_runtime.site.values import Duration, Section
from edge_runtime.times import MINUTE, SECOND


class Broker(Section, frozen=True):
    """How to reach one MQTT broker. It names the files that hold secrets, never the secrets."""

    url: str | None = None
    username: str | None = None
    password_file: Path | None = None
    ca_file: Path | None = None  # without it, the system's authorities are trusted
    cert_file: Path | None = None
    key_file: Path | None = None
    client_id: str | None = None
    mqtt: Literal["auto", "5", "3.1.1"] = "auto"

    def __post_init__(self) -> None:
        if self.password_file and not self.username:
            raise ValueError("`password_file` needs a `username`")
        if self.key_file and not self.cert_file:
            raise ValueError("`key_file` needs a `cert_file`")


class GatewaySettings(Section, frozen=True):
    """The `[gateway]` table. `broker` is the site's MQTT broker, and `uplink` the one that the gateway reports to."""

    broker: Broker = Broker()
    uplink: Broker = Broker()
    heartbeat: Duration = Duration(MINUTE)
    max_megabytes: Annotated[float, Meta(gt=0)] | None = None  # of history; by default, half the disk
    photo_megabytes_per_day: Annotated[float, Meta(ge=0)] = 5.0  # sent to the hub; 0 sends none

    def __post_init__(self) -> None:
        if self.heartbeat < SECOND:
            raise ValueError("`heartbeat` must be a second or more")
