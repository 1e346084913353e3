"""Factories for the alert tests, and real servers on loopback that receive notifications."""

import email
import email.policy
import json
import socket
import ssl
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import trustme
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from edge_runtime.alerts.alert import Condition
from edge_runtime.readings import Reading
from edge_runtime.scoring.score import Score
from edge_runtime.site.file import parse_site

NOW = 1_800_000_000_000  # 2027-01-15 08:00 UTC
SITE = """
name = "Lac Noir"
timezone = "Europe/Paris"
[channels.level]
role = "level"
unit = "m"
limits = { high = 240 }
[channels.P1]
role = "point"
unit = "mm"
action = "Read the pendulum by hand."
limits = { high = 50 }
[channels.P2]
role = "point"
limits = { high = 50 }
[channels.P3]
role = "point"
limits = { high = 50 }
"""


def build_site(extra_toml=""):
    """Parse `SITE` with `extra_toml` appended."""
    return parse_site(SITE + extra_toml)


def build_route_toml(name, *urls, **extra_keys):
    """Return an `[[alerts.routes]]` table that sends to `urls`."""
    keys = {"name": name, "to": urls} | extra_keys
    return "[[alerts.routes]]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())


def build_condition(level="alarm", kind="behaviour", time=0, channel="P1", **overrides):
    """Return a `Condition`, by default a behaviour alarm on P1."""
    fields = {"check": kind, "cause": "band", "reason": "outside its band"} | overrides
    return Condition(channel=channel, kind=kind, level=level, time=time, **fields)


def build_score(time, status, cause="", point="P1", company=""):
    """Return a `Score` with fixed values, and a default `cause` that matches `status`."""
    cause = cause or {"normal": "", "fault": "sentinel", "unrated": "loads_missing"}.get(status, "band")
    return Score(time, point, 12.41, 10.2, 9.8, 10.6, 12.0, status, f"because {cause}", cause, company)


def sort_by_arrival(site, readings):
    """Flatten the series in `readings` to a list sorted by time, with loads before points."""
    loads = set(site.loads)
    pairs = {
        name: zip(series.times.tolist(), series.values.tolist(), strict=True)
        for name, series in readings.items()
    }
    rows = (Reading(name, *pair) for name in pairs for pair in pairs[name])
    return sorted(rows, key=lambda row: (row.time, row.channel not in loads))


def create_server_tls(directory):
    """Return a TLS server context for 127.0.0.1, and the environment variables with which a client trusts it."""
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(directory / "authority.pem")
    return context, {"SSL_CERT_FILE": str(directory / "authority.pem")}


def find_unused_port():
    """Return a free TCP port on loopback."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def run_webhook_server():
    """Yield a server that responds with `.status` once `.answering` is set. Accepted bodies go to `.received`."""
    hook = SimpleNamespace(received=[], tries=0, status=200, answering=threading.Event())
    hook.answering.set()

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            hook.tries += 1
            hook.answering.wait(60)
            status = hook.status(body) if callable(hook.status) else hook.status
            if status == 200:
                hook.received.append(body)
            self.send_response(status)
            self.end_headers()
            self.wfile.write(b'{"result": {"status": "ok"}}')  # as an SMSEagle modem answers

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        hook.host = f"127.0.0.1:{server.server_port}"
        hook.url = f"json://{hook.host}/s3cret-path"
        try:
            yield hook
        finally:
            hook.answering.set()
            server.shutdown()


@contextmanager
def run_mail_server(tls=None):
    """Yield an SMTP server's mailbox. With a `tls` context, the server requires STARTTLS and a login."""

    class Mailbox:
        def __init__(self):
            self.received = []

        async def handle_DATA(self, server, session, envelope):
            self.received.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
            return "250 OK"

    mailbox = Mailbox()
    tls_options = {
        "tls_context": tls,
        "require_starttls": True,
        "auth_required": True,
        "authenticator": lambda *call: AuthResult(success=call[-1].password == b"s3cret", handled=False),
    }
    options = {"server_hostname": "localhost", "ready_timeout": 60} | (tls_options if tls else {})
    controller = Controller(mailbox, "127.0.0.1", find_unused_port(), **options)
    controller.start()
    url_prefix = "mailtos://gateway:s3cret@" if tls else "mailto://"
    mailbox.url = f"{url_prefix}127.0.0.1:{controller.port}?from=gateway@dam.example&to=duty@dam.example"
    try:
        yield mailbox
    finally:
        controller.stop()
