"""Roles, through the page's WSGI application."""

import io
import json
from base64 import b64encode
from wsgiref.util import setup_testing_defaults

import pytest

from edge_runtime.errors import DamsightError
from edge_runtime.gateway.page import _GatewayPageSource
from edge_runtime.site.page import PageSettings
from edge_runtime.store.store import open_store
from edge_runtime.web import logins
from edge_runtime.web.app import create_site_app
from edge_runtime.web.guard import AccessGuard
from tests.support.gateway import START
from tests.support.gateway_harness import GatewayHarness

PASSWORD = "a long password"
READING = {"channel": "P1", "time": START}
EDITS = {"edits": [{"key": ["channels", "P1", "unit"], "old": None, "new": '"m"'}]}
READER_REQUESTS = [
    ("act", {"verb": "acknowledge", "ids": ["a"]}),
    ("enter", READING | {"value": 1}),
    ("round", {"readings": [READING | {"value": 1}]}),
    ("preview", {"readings": []}),
]
ENGINEER_REQUESTS = [
    *(("act", {"verb": verb, "ids": ["a"]}) for verb in ("shelve", "suspend", "resume", "accept")),
    ("correct", READING | {"value": 2}),
    ("withdraw", READING),
    *((name, {"point": "P1"}) for name in ("rebaseline", "undo_rebaseline")),
    *((name, EDITS) for name in ("configure", "undo_configure")),
    ("cancel", {"order": "0" * 16}),
]


@pytest.fixture
def logins_file(tmp_path, monkeypatch):
    monkeypatch.setattr(logins, "ROUNDS", 1)
    return tmp_path / "logins"


def post_form(app, login, path, fields):
    body, statuses = json.dumps(fields).encode(), []
    environ = {
        "REQUEST_METHOD": "POST",
        "PATH_INFO": f"/api/{path}",
        "CONTENT_TYPE": "application/json",
        "CONTENT_LENGTH": str(len(body)),
        "HTTP_AUTHORIZATION": f"Basic {b64encode(f'{login}:{PASSWORD}'.encode()).decode()}",
        "wsgi.input": io.BytesIO(body),
    }
    setup_testing_defaults(environ)
    list(app(environ, lambda status, *_: statuses.append(int(status[:3]))))
    return statuses[0]


@pytest.mark.parametrize(
    ("role", "permitted"),
    [("viewer", []), ("reader", READER_REQUESTS), ("engineer", READER_REQUESTS + ENGINEER_REQUESTS)],
)
def test_each_role_may_send_only_its_requests(tmp_path, logins_file, role, permitted):
    logins.add_login(logins_file, "ana", PASSWORD, role)
    with GatewayHarness(tmp_path) as harness:
        source = _GatewayPageSource(harness.site, tmp_path)
        app = AccessGuard(create_site_app(source), PageSettings(logins_file=logins_file))
        for request in READER_REQUESTS + ENGINEER_REQUESTS:
            assert post_form(app, "ana", *request) in ((200, 400) if request in permitted else (403,)), (
                request
            )
    with open_store(tmp_path) as store:
        assert store.archive.get_counts()[0] == bool(permitted)


def test_a_login_without_a_role_is_an_engineer_and_a_new_password_keeps_the_role(logins_file):
    logins.add_login(logins_file, "rui", PASSWORD)
    logins_file.write_text(logins_file.read_text().replace(":engineer", ""))
    logins.add_login(logins_file, "ana", "an earlier password", "viewer")
    logins.add_login(logins_file, "ana", PASSWORD)
    verifier = logins.Logins(logins_file)
    assert [verifier.authenticate_user(name, PASSWORD) for name in ("rui", "ana", "bo")] == [
        "engineer",
        "viewer",
        None,
    ]
    logins_file.write_text(logins_file.read_text().replace("viewer", "veiwer"))
    with pytest.raises(DamsightError, match="line 2"):
        verifier.authenticate_user("ana", PASSWORD)
