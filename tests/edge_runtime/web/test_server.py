"""The page of a real gateway, over HTTP."""

import csv
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo

import pytest
import requests
import trustme

from edge_runtime.errors import SiteError
from edge_runtime.readings import Reading
from edge_runtime.site.page import PageSettings
from edge_runtime.site.user_input import UserInputError, parse_user_number, parse_user_time
from edge_runtime.times import DAY
from edge_runtime.web import logins
from edge_runtime.web.logins import add_login
from edge_runtime.web.server import PageServer
from tests.support.alerting import SITE, build_site, find_unused_port
from tests.support.broker import Peer, wait_until
from tests.support.gateway import EDGE_COMMAND, START, as_messages


@pytest.fixture
def start_alarmed_gateway(broker, broker_proxy, start_gateway):
    """A function that takes `[page]` settings, and returns a gateway with P1 in alarm and its page's URL."""

    def start_with_settings(settings=""):
        gateway = start_gateway(
            "--broker",
            broker_proxy.url,
            site=f"{SITE}[alerts]\nnotified_elsewhere = true\n[page]\nport = 0\n{settings}",
        )
        with Peer(broker.port) as logger:
            logger.publish_messages(
                as_messages([Reading("P1", START + day * DAY, day) for day in range(70)], "Lac Noir")
            )
        return gateway, gateway.wait_until_scored(70).page

    return start_with_settings


def test_cross_origin_and_invalid_requests_are_rejected_in_plain_text(start_alarmed_gateway):
    gateway, url = start_alarmed_gateway()
    (alert,) = requests.get(f"{url}api/overview").json()["alerts"]
    action = {"verb": "acknowledge", "ids": [alert["id"]], "by": "duty"}

    def post_request(path="act", **options):
        return requests.post(f"{url}api/{path}", **({"json": action} | options))

    for headers in (
        {"Origin": "http://elsewhere.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Content-Type": "text/plain"},
        {"Host": "elsewhere.example", "Origin": "http://elsewhere.example"},
    ):
        assert post_request(headers=headers).status_code == 403
    assert requests.get(f"{url}api/overview", headers={"Host": "elsewhere.example"}).status_code == 403
    for overrides in (
        {"by": ""},
        {"ids": []},
        {"ids": 7},
        {"verb": "delete"},
        {"duration": "soon"},
        {"by": "\ud800"},
    ):
        response = post_request(json=action | overrides)
        assert (response.status_code, response.headers["Content-Type"]) == (400, "text/plain; charset=utf-8")
    reading = {"channel": "P2", "value": "1", "time": "2020-06-01T12:00", "by": "duty"}
    for overrides in (
        {"value": "nan"},
        {"value": "1 mm"},
        {"value": "0_12"},
        {"time": "2020-03-29T02:30"},
        {"time": 10**30},
        {"time": "9999-12-31"},
        {"time": "noon"},
        {"channel": "Q"},
    ):
        assert post_request("enter", json=reading | overrides).status_code == 400
    for path in ("api/series?channel=Q", "readings.csv?channel=Q", "static/..%2Fapp.py", "nothing"):
        assert requests.get(url + path).status_code in (403, 404)
    assert (
        requests.get(f"{url}api/series?channel=P1&from=x&to={10**30}").json()["readings"]["time"][0] == START
    )
    assert gateway.get_status().unacknowledged == 1

    assert post_request(headers={"Origin": url.rstrip("/")}).json()["alerts"][0]["state"] == "acknowledged"
    assert "Traceback" not in gateway.log


def test_downloads_metrics_and_health(start_alarmed_gateway, broker_proxy):
    gateway, url = start_alarmed_gateway()
    reading = {"channel": "P2", "value": "1,5", "time": "2020-06-01T12:00", "by": "=cmd|calc"}
    assert "P2 = 1.5 at 2020-06-01T12:00:00+02:00" in requests.post(f"{url}api/enter", json=reading).text

    def download_lines(path):
        return requests.get(url + path).content.decode("utf-8-sig").splitlines()

    downloaded_rows = [
        (row["measured"], row["status"]) for row in csv.DictReader(download_lines("readings.csv?channel=P1"))
    ]
    assert downloaded_rows == [
        (r["measured"], r["status"]) for r in csv.DictReader(gateway.read_scores_csv()) if r["point"] == "P1"
    ]
    assert len(download_lines(f"readings.csv?channel=P1&from={START + DAY}&to={START + 2 * DAY}")) == 3
    assert len(download_lines("readings.csv?channel=P3")) == 1
    assert download_lines("readings.csv?channel=P2")[1].endswith(",1.5,yes,'=cmd|calc,,,")
    first, *_, last = [(row["event"], row["by"]) for row in csv.DictReader(download_lines("log.csv"))]
    assert (first, last) == (("entered", "'=cmd|calc"), ("raised", ""))
    assert 'damsight_alerts{level="alarm",site="Lac Noir"} 1.0' in download_lines("metrics")
    assert download_lines("health") == ["healthy"]
    broker_proxy.accepting = False
    wait_until(lambda: requests.get(f"{url}health").status_code == 503)


def test_stopping_frees_the_port_without_waiting_for_a_request():
    """A request may be blocked on the gateway's main loop, which is the thread that stops the server."""
    request_received, may_respond = threading.Event(), threading.Event()

    def handle_blocking_request(_, start_response):
        request_received.set()
        start_response("200 OK", [])
        return [b"in time" if may_respond.wait(60) else b"too late"]

    settings = PageSettings(port=find_unused_port())
    server = PageServer(handle_blocking_request, settings)
    server.start_serving()
    with ThreadPoolExecutor() as pool:
        response_future = pool.submit(requests.get, server.url)
        request_received.wait(60)
        server.stop_serving()
        may_respond.set()
        successor = PageServer(handle_blocking_request, settings)
        successor.start_serving()
        successor.stop_serving()
        assert (response_future.result().text, successor.url) == ("in time", server.url)


def test_an_occupied_port_is_reported_if_a_url_is_configured():
    with socket.create_server(("127.0.0.1", 0)) as occupying_socket:
        port = occupying_socket.getsockname()[1]
        server = PageServer(None, PageSettings(port=port, url=f"http://localhost:{port}/"))
        server.start_serving()
        server.stop_serving()
    assert server.error_message == f"it is at {server.url}, not at its `url`, since port {port} is taken"


def test_a_login_over_tls_signs_the_log(start_alarmed_gateway, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "page.pem")
    add_login_command = [*EDGE_COMMAND, "add-login", "ingénieur", "--file", tmp_path / "logins"]
    subprocess.run(
        add_login_command, input="pässword:long\n" * 2, text=True, check=True, start_new_session=True
    )
    assert (tmp_path / "logins").stat().st_mode & 0o077 == 0
    _, url = start_alarmed_gateway('logins_file = "logins"\ncert_file = "page.pem"\nkey_file = "page.pem"')

    def send_request(path, name="ingénieur", password="pässword:long", **options):
        method, login = "POST" if options else "GET", name and (name.encode(), password.encode())
        return requests.request(method, url + path, auth=login, verify=tmp_path / "ca.pem", **options)

    assert url.startswith("https://")
    assert {send_request(path, None).status_code for path in ("", "api/overview", "metrics", "log.csv")} == {
        401
    }
    (alert,) = send_request("api/overview").json()["alerts"]
    assert send_request("api/overview", password="another").status_code == 401
    assert send_request("api/overview", name="duty").status_code == 401
    send_request("api/act", json={"verb": "acknowledge", "ids": [alert["id"]], "by": "someone else"})
    assert send_request("api/log").json()[0]["by"] == "ingénieur"

    with ExitStack() as idle_connections:  # more connections than server threads
        for _ in range(8):
            idle_connections.enter_context(socket.create_connection(("127.0.0.1", urlsplit(url).port)))
        started = time.monotonic()
        assert send_request("health").status_code in (200, 503)
        assert time.monotonic() - started < 8  # a blocking connection would add ten seconds


@pytest.mark.parametrize(
    ("settings", "expected_error"),
    [
        ('listen = "0.0.0.0"', "needs a `logins_file`"),
        ('url = "https://dam.example/"', "needs a `logins_file`"),
        ('listen = "::"\nlogins_file = "logins"', "in the clear"),
        ('listen = "gateway"', "an IP address"),
        ('cert_file = "page.pem"', "go together"),
    ],
)
def test_insecure_page_settings_are_rejected(settings, expected_error):
    with pytest.raises(SiteError, match=expected_error):
        build_site(f"[page]\n{settings}")


def test_a_removed_login_is_rejected_immediately_and_monitoring_continues(
    start_alarmed_gateway, tmp_path, monkeypatch
):
    monkeypatch.setattr(logins, "ROUNDS", 1)
    for name in ("ann", "bob"):
        add_login(file := tmp_path / "logins", name, "a long password")
    ann, bob = file.read_text().splitlines()
    gateway, url = start_alarmed_gateway('logins_file = "logins"')

    def get_status_codes(text):
        file.write_text(text)
        return [
            requests.get(url, auth=(name, "a long password")).status_code for name in ("ann", "bob", "#bob")
        ]

    assert get_status_codes(f"{ann}\n{bob}\n") == [200, 200, 401]
    assert get_status_codes(f"# who may log in\n{ann}\n#{bob}\n") == [200, 401, 401]
    assert get_status_codes(f"{ann}\nbob:s3cret\n") == get_status_codes("") == [403] * 3
    gateway.stop()
    gateway.start()
    assert (
        "holds no login"
        in gateway.wait_for_status(lambda status: status.alerts.get("watch")).problems["page"]
    )
    url = gateway.get_status().page
    assert get_status_codes(ann) == [200, 401, 401]
    gateway.wait_for_status(lambda status: status.healthy and "watch" not in status.alerts)


def test_a_wrong_certificate_locks_the_page(tmp_path):
    server = PageServer(
        None, PageSettings(port=0, cert_file=tmp_path / "gone.pem", key_file=tmp_path / "gone.pem")
    )
    server.start_serving()
    server.stop_serving()
    assert server.error_message.startswith("locked: cannot use") and not server.url


def test_a_time_that_the_clocks_skipped_is_refused():
    paris = ZoneInfo("Europe/Paris")
    assert parse_user_time("2020-01-01 01:00", paris) == parse_user_time("2020-01-01T00:00Z", paris) == START
    assert (
        parse_user_time("2020-03-29", paris, last=True) - parse_user_time("2020-03-29", paris)
        == DAY * 23 // 24 - 1
    )
    with pytest.raises(UserInputError, match="there was no 2020-03-29 02:30"):
        parse_user_time("2020-03-29 02:30", paris)


def test_a_decimal_comma_is_read_unless_it_is_ambiguous():
    assert [parse_user_number(text) for text in (" -1,5 ", "0,125", "1234,567", "1.234")] == [
        -1.5,
        0.125,
        1234.567,
        1.234,
    ]
    with pytest.raises(UserInputError, match=r"1\.234 or 1234"):
        parse_user_number("1,234")
