import pytest

from edge_runtime.errors import DamsightError
from edge_runtime.mqtt.endpoint import parse_endpoint, parse_uplink_endpoint
from edge_runtime.site.gateway import Broker


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        (None, "mqtt://127.0.0.1:1883"),
        ("localhost", "mqtt://localhost:1883"),
        ("localhost:1884", "mqtt://localhost:1884"),
        ("tcp://localhost/", "mqtt://localhost:1883"),
        ("MQTTS://Centre.example", "mqtts://centre.example:8883"),
        ("mqtt://someone@[::1]:7", "mqtt://[::1]:7"),
    ],
)
def test_broker_urls_are_normalized(url, expected):
    assert str(parse_endpoint(url)) == expected


@pytest.mark.parametrize(
    ("url", "advice"),
    [
        ("http://localhost", "like mqtt://"),
        ("http://localhost:80", "like mqtt://"),
        ("mqtt://localhost:port", "like mqtt://"),
        ("mqtt://", "like mqtt://"),
        ("mqtt://a..b", "like mqtt://"),
        ("mqtt://me:hunter2@localhost", "password_file"),
        ("mqtt://me:hunter2/@localhost", "like mqtt://"),
        ("mqtt://me@localhost?password=hunter2", "unknown field `password`"),
        ("mqtt://localhost?password_file=x", "needs a `username`"),
        ("mqtt://me@localhost?password_file=missing", "cannot read the secret in missing"),
        ("mqtt://localhost?ca_file=x", "must start with mqtts"),
        ("mqtts://localhost?ca_file=missing", "cannot use missing"),
        ("mqtts://localhost?cert_file=missing", "cannot use missing"),
    ],
)
def test_invalid_url_error_gives_advice_and_omits_secrets(url, advice):
    with pytest.raises(DamsightError, match=advice) as error_info:
        parse_endpoint(url)
    assert "hunter2" not in str(error_info.value)


def test_remote_uplink_requires_tls():
    for url in ("mqtt://centre.example", "mqtt://192.0.2.1", "mqtt://localhost.example"):
        with pytest.raises(DamsightError, match="needs TLS"):
            parse_uplink_endpoint(url)
    assert parse_uplink_endpoint("mqtts://centre.example").tls
    assert not parse_uplink_endpoint("mqtt://[::1]").tls


def test_a_password_comes_from_a_file_or_a_systemd_credential(tmp_path, monkeypatch):
    settings = Broker(username="me", password_file=tmp_path / "secret")
    (tmp_path / "secret").write_bytes(b"\xef\xbb\xbfhunter2\r\n")
    assert parse_endpoint(None, settings).password == "hunter2"
    assert "hunter2" not in repr(parse_endpoint(None, settings))
    (tmp_path / "credentials").mkdir()
    (tmp_path / "credentials" / "secret").write_text("another")
    monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(tmp_path / "credentials"))
    assert parse_endpoint(None, settings).password == "another"
