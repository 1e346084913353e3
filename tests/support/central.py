"""The central broker with its shipped configuration, on loopback, with a test certificate authority."""

from pathlib import Path

import pytest
import trustme

from trainer.broker import find_free_port

SYSTEMD = Path(__file__).parents[2] / "systemd"


class CentralBroker:
    """Starts Mosquitto with TLS and `acl`. It writes ca.pem and ca.key to `directory`."""

    def __init__(self, mosquitto, directory, acl=SYSTEMD / "central.acl"):
        directory.mkdir()
        self.directory, self.authority, port = directory, trustme.CA(), find_free_port()
        self.url = f"mqtts://127.0.0.1:{port}"
        self.authority.cert_pem.write_to_path(directory / "ca.pem")
        self.authority.private_key_pem.write_to_path(directory / "ca.key")
        server_certificate = self.authority.issue_cert("127.0.0.1")
        server_certificate.cert_chain_pems[0].write_to_path(directory / "broker.pem")
        server_certificate.private_key_pem.write_to_path(directory / "broker.key")
        settings = (
            (SYSTEMD / "central-mosquitto.conf").read_text().replace("/etc/mosquitto/certs", str(directory))
        )
        settings = settings.replace("/etc/mosquitto/central.acl", str(acl))
        self.broker = mosquitto(settings.replace("listener 8883", f"listener {port} 127.0.0.1"))

    def create_client_url(self, name, authority=None):
        """Return the broker's URL with a client certificate for `name`, or without one if `name` is None."""
        url = f"{self.url}?ca_file={self.directory}/ca.pem"
        if not name:
            return url
        certificate = (authority or self.authority).issue_cert("unused.example", common_name=name)
        certificate.private_key_and_cert_chain_pem.write_to_path(self.directory / f"{name}.pem")
        return f"{url}&cert_file={self.directory}/{name}.pem"


@pytest.fixture
def central(mosquitto, tmp_path):
    """A running `CentralBroker`."""
    return CentralBroker(mosquitto, tmp_path / "authority")
