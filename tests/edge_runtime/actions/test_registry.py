"""The registry of actions, and its three routes: the gateway's command line, the page, and orders."""

import subprocess
import sys
from typing import get_args, get_type_hints

import pytest
import requests
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from edge_runtime import readings
from edge_runtime.actions import registry
from edge_runtime.actions.definitions.readings import State
from edge_runtime.actions.parsing import parse_request
from edge_runtime.alerts.log import AlertLog
from edge_runtime.cli import main as edge_main
from edge_runtime.errors import DamsightError
from edge_runtime.protocol.orders import Order
from edge_runtime.store.store import open_store
from tests.support.broker import Peer, wait_until
from tests.support.releases import SigningKey
from trainer.cli import main as central_main

ROUTES = ("CMD", "WEB", "ORD")  # each acts on the point of its own name
SITE = 'name = "alto"\ntimezone = "Europe/Lisbon"\n[page]\nport = 0\n' + "".join(
    f'[channels.{point}]\nrole = "point"\nlimits = {{ high = 100 }}\n' for point in ROUTES
)
TIME = "2020-06-01 12:00"
# The command's arguments, the page's route and fields, and part of the expected message.
STEPS = [
    (
        ["enter", "POINT", "-1,5", "--time", "2020-06-01"],
        "enter",
        {"value": "-1,5", "time": "2020-06-01"},
        "= -1.5",
    ),
    (["enter", "POINT", "120", "--time", TIME], "enter", {"value": "120", "time": TIME}, "T12:00:00+01:00"),
    (["enter", "POINT", "121", "--time", TIME], "enter", {"value": "121", "time": TIME}, "not stored"),
    (["acknowledge", "ID"], "act", {"verb": "acknowledge"}, "acknowledged"),
    (
        ["shelve", "ID@1", "--for", "8h"],
        "act",
        {"verb": "shelve", "duration": "8h", "seen": 1},
        "has changed",
    ),
    (["shelve", "ID", "--for", "8h"], "act", {"verb": "shelve", "duration": "8h"}, "shelved"),
    (["suspend", "ID", "--limits"], "act", {"verb": "suspend", "limits": True}, "out of service"),
    (["resume", "ID"], "act", {"verb": "resume"}, "unacknowledged"),
    (["accept", "ID"], "act", {"verb": "accept"}, "nothing to accept"),
    (["rebaseline", "POINT", "--shift", "2,5"], "rebaseline", {"shift": "2,5"}, "nothing to move"),
    (["rebaseline", "POINT", "--undo"], "undo_rebaseline", {}, "has no re-baseline"),
    (["withdraw", "POINT", "--time", "2020-06-01"], "withdraw", {"time": "2020-06-01"}, "was -1.5"),
    (["correct", "POINT", "12", "--time", TIME], "correct", {"value": "12", "time": TIME}, "from 120 to 12"),
]


def test_the_three_routes_give_the_same_results(broker, start_gateway, tmp_path):
    key = SigningKey(tmp_path / "key")
    gateway = start_gateway("--broker", broker.url, "--operator", key.public_file, site=SITE)
    page_url, alert_ids = gateway.wait_for_status(lambda status: all(status.links.values())).page, {}
    with Peer(broker.port, "damsight/alto/status") as centre:  # an order takes its time zone from the status
        wait_until(lambda: centre.messages, "the first heartbeat")

    def find_alert_id(point):
        with open_store(gateway.state) as store:
            alerts = AlertLog(store.archive).list_open_alerts()
        return next((alert.id for alert in alerts if alert.key[1] == point), None)

    def send_request(point, arguments, path, fields):
        if path == "act" and point not in alert_ids:
            wait_until(lambda: find_alert_id(point), "the alarm")
            alert_ids[point] = find_alert_id(point)
        alert_id = alert_ids.get(point, "no id")
        name, *arguments = (text.replace("POINT", point).replace("ID", alert_id) for text in arguments)
        arguments += ["--by", "ana", "--note", "why"]
        if point == "WEB":
            subject = {"act": {"ids": [alert_id]}}.get(
                path, {"point" if "rebaseline" in path else "channel": point}
            )
            seen = {"seen": {alert_id: fields["seen"]}} if "seen" in fields else {}
            response = requests.post(
                f"{page_url}api/{path}", json=fields | subject | seen | {"by": "ana", "note": "why"}
            )
            is_done, text = response.ok, response.json()["message"] if response.ok else response.text
        else:
            program, arguments = {
                "CMD": (edge_main, [*arguments, "--state", str(gateway.state)]),
                "ORD": (central_main, ["alto", *arguments, "--key", str(key.file), "--broker", broker.url]),
            }[point]
            result = CliRunner().invoke(program, [name, *arguments], catch_exceptions=False)
            is_done, text = result.exit_code == 0, result.output.strip().removeprefix("Error: ")
        return is_done, text.removeprefix("alto refused it: ").replace(point, "POINT").replace(alert_id, "ID")

    for *step, expected_text in STEPS:
        command, page, order = (send_request(point, *step) for point in ROUTES)
        assert command == page == order and expected_text in command[1]
    with open_store(gateway.state) as store:
        command, page, order = (
            [
                (e.event, e.time)
                for _, e in AlertLog(store.archive).iter_entries(point)
                if e.by and not e.alert
            ]
            for point in ROUTES
        )
        assert command == page == order and len(command) == 4
        assert [store.archive.get_series(point).values.tolist() for point in ROUTES] == [[12.0]] * 3


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        (
            "act",
            {"verb": "shelve", "ids": ["a"], "seen": {"a": 1}, "duration": 5, "limits": False, "note": "n"},
        ),
        ("enter", {"channel": "P1", "time": 1, "state": "dry"}),
        (
            "round",
            {"readings": [{"channel": "P", "time": 1, "value": None, "state": "dry", "by": "", "note": ""}]},
        ),
        ("correct", {"channel": "P1", "time": 1, "value": 1.5, "seen": None, "note": "n"}),
        ("withdraw", {"channel": "P1", "time": 1, "seen": 2.0, "note": "n"}),
        ("rebaseline", {"point": "P1", "shift": None, "seen": {}, "note": "n"}),
        ("undo_rebaseline", {"point": "P1", "seen": None, "note": "n"}),
        (
            "configure",
            {"edits": [{"key": ["channels", "P1", "unit"], "old": None, "new": '"m"'}], "note": "n"},
        ),
        (
            "undo_configure",
            {"edits": [{"key": ["channels", "P1", "unit"], "old": '"m"', "new": None}], "note": "n"},
        ),
    ],
)
def test_orders_of_version_0_2_decode_and_gain_no_fields(name, arguments):
    request = registry.decode_order_request(
        Order(site="alto", counter=1, by="ana", request=name, arguments=arguments)
    )
    assert request.to_arguments().keys() <= {"by", *arguments}
    assert registry.decode_request(name, request.to_arguments()) == request


def test_each_handler_matches_its_definition():
    for action in registry.load_actions().values():
        if action.handler:
            hints = get_type_hints(registry.resolve_handler(action.handler))
            assert (hints["request"], hints["return"]) == (action.request_type, action.result_type)
    assert get_args(State) == get_args(readings.State)


def test_help_imports_neither_numpy_nor_a_handler():
    script = (
        "import sys; from edge_runtime.cli import main; main(['--help'], standalone_mode=False); "
        "assert not [name for name in sys.modules if name == 'numpy' or '.handlers.' in name]"
    )
    assert (
        "rebaseline"
        in subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    )


JSON_VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text(max_size=5)
    | st.sampled_from(["1,5", "8h"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["channel", "time"]), inner),
    max_leaves=4,
)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.data())
def test_any_form_parses_or_is_refused_with_a_message(data):
    name, action = data.draw(st.sampled_from(sorted(registry.load_actions().items())))
    fields = data.draw(st.dictionaries(st.sampled_from(action.request_type.__struct_fields__), JSON_VALUES))
    try:
        request = parse_request(name, {"by": "ana"} | fields, len)
    except DamsightError as error:
        assert str(error)
    else:
        assert isinstance(request, action.request_type)
