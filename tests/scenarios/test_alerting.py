"""From readings on a real broker, through a gateway process, to real receivers on loopback."""

import csv
import json
import resource
import shutil
import socket
import zipfile
from contextlib import closing

import pytest
import requests

from edge_runtime.actions.definitions.alerts import AlertRequest
from edge_runtime.alerts.log import AlertLog
from edge_runtime.alerts.publish import decode_alert_records
from edge_runtime.gateway.requests import submit_request
from edge_runtime.readings import Reading, slice_readings
from edge_runtime.store.store import open_store
from edge_runtime.times import DAY, HOUR
from tests.support.alerting import (
    SITE,
    build_route_toml,
    run_mail_server,
    run_webhook_server,
    sort_by_arrival,
)
from tests.support.broker import Peer, wait_until
from tests.support.gateway import START, as_messages, run_edge_command
from trainer.simulate import inject_step

NO_GATHER_SETTINGS = '[alerts]\ngather = "0s"\n'


@pytest.fixture
def hook():
    with run_webhook_server() as receiver:
        yield receiver


def build_scan(hour, **values):
    values = {"level": 230, "P1": 1, "P2": 1, "P3": 1} | values
    return as_messages(
        [Reading(name, START + hour * HOUR, value) for name, value in values.items()], "Lac Noir"
    )


def publish_scans(broker, *scans):
    with Peer(broker.port) as logger:
        logger.publish_messages([message for messages in scans for message in messages])


def wait_for_titles(hook, count):
    wait_until(lambda: len(hook.received) >= count, f"{count} messages")
    return [message["title"] for message in hook.received]


def list_open_alerts(gateway):
    with open_store(gateway.state) as store:
        return AlertLog(store.archive).list_open_alerts()


def are_notifications_delivered(status):
    return not any(name.startswith("to ") for name in status.outbox)


def test_an_alarm_reaches_everyone_and_outlasts_a_kill_without_being_sent_again(broker, hook, start_gateway):
    with run_mail_server() as mailbox, Peer(broker.port, "damsight/+/alerts/#") as centre:
        routes = build_route_toml("duty", mailbox.url, hook.url) + build_route_toml(
            "technician", hook.url, kinds=["instrument"]
        )
        gateway = start_gateway("--broker", broker.url, site=SITE + NO_GATHER_SETTINGS + routes)
        publish_scans(broker, build_scan(0), build_scan(1, P1=61))
        headline = "ALARM Lac Noir: P1: 61 is above the fixed limit of 50, 2020-01-01 02:00 CET"
        assert wait_for_titles(hook, 1) == [headline]
        (mail,) = wait_until(lambda: mailbox.received)
        assert (mail["Subject"], "Read the pendulum by hand." in mail.get_content()) == (headline, True)

        gateway.wait_for_status(are_notifications_delivered)
        gateway.kill()
        (alert,) = json.loads(run_edge_command("alerts", "--state", gateway.state, "--json").stdout)
        assert (alert["kind"], alert["level"], alert["channel"]) == ("behaviour", "alarm", "P1")
        with Peer(broker.port, "damsight/+/alerts/#") as late_subscriber:
            assert (
                wait_until(lambda: late_subscriber.get_json_payloads(alert["id"]))[0]["state"]
                == "unacknowledged"
            )

        run_edge_command(
            "acknowledge", alert["id"], "--state", gateway.state, "--by", "=duty", "--note", "on my way"
        )
        gateway.start()
        assert wait_for_titles(hook, 2)[1].startswith("ACKNOWLEDGED ALARM")
        publish_scans(
            broker, build_scan(2, P1=62), build_scan(3, P1=-9999), build_scan(4), build_scan(5), build_scan(6)
        )
        wait_until(lambda: (f"damsight/Lac Noir/alerts/{alert['id']}", b"") in centre.messages)
        wait_until(lambda: any("OVER: ALARM" in body["message"] for body in hook.received))
        gateway.stop()

    published = [
        decode_alert_records(body)[0].record
        for topic, body in centre.messages
        if topic.endswith(alert["id"]) and body
    ]
    assert list(dict.fromkeys(record.state for record in published)) == [
        "unacknowledged",
        "acknowledged",
        "closed",
    ]
    assert sum(message["title"].startswith("ALARM") for message in hook.received) == 1
    log = csv.DictReader(
        run_edge_command("log", "--state", gateway.state, "--channel", "P1").stdout.splitlines()
    )
    events = [(row["event"], row["by"]) for row in log if row["alert"] == alert["id"]]
    assert events == [("returned", ""), ("acknowledged", "'=duty"), ("raised", "")]


def test_a_week_of_back_fill_is_one_message(mosquitto, hook, start_gateway):
    broker = mosquitto()  # it queues while the gateway is stopped
    gateway = start_gateway("--broker", broker.url, site=SITE + build_route_toml("duty", hook.url))
    gateway.stop()
    week = [
        build_scan(hour, P1=60 * (hour % 20 < 3), P2=60 * (hour > 100), P3=60 * (hour == 7))
        for hour in range(168)
    ]
    publish_scans(broker, *week, *week[50:60])
    gateway.start().wait_until_scored(3 * 168)
    wait_for_titles(hook, 1)
    gateway.wait_for_status(are_notifications_delivered)
    assert len(hook.received) == 1
    assert {alert.condition.channel: alert.active for alert in list_open_alerts(gateway)} == {
        "P1": False,
        "P2": True,
        "P3": False,
    }


def test_a_hanging_service_delays_nothing_else_and_gets_its_messages_later(broker, hook, start_gateway):
    with run_webhook_server() as hanging_hook:
        hanging_hook.answering.clear()
        hanging_hook.status = 503
        gateway = start_gateway(
            "--broker",
            broker.url,
            site=SITE + NO_GATHER_SETTINGS + build_route_toml("duty", hanging_hook.url, hook.url),
        )
        publish_scans(broker, build_scan(0, P1=60))
        wait_for_titles(hook, 1)
        publish_scans(broker, build_scan(1, P1=60, P2=60))
        wait_for_titles(hook, 2)
        gateway.wait_until_scored(6)
        hanging_hook.answering.set()
        problem = gateway.wait_for_status(lambda status: "messages" in status.problems).problems["messages"]
        assert problem.startswith("not sent to duty/1")
        gateway.stop()
        hanging_hook.status = 200
        gateway.start()
        assert wait_for_titles(hanging_hook, 2) == wait_for_titles(hook, 2)
        gateway.kill()
    assert "s3cret" not in gateway.log


def test_an_ignored_alarm_is_repeated_escalated_and_notified_again_after_shelving(
    broker, hook, start_gateway
):
    with run_webhook_server() as chief:
        settings = NO_GATHER_SETTINGS + 'repeat_after = "2s"\nescalate_after = "5s"\n'
        routes = build_route_toml("duty", hook.url) + build_route_toml("chief", chief.url, escalation=True)
        gateway = start_gateway("--broker", broker.url, site=SITE + settings + routes)
        publish_scans(broker, build_scan(0, P1=60))
        assert wait_for_titles(chief, 1)[0].startswith("ESCALATED ALARM")
        labels = {"ALARM", "STILL UNACKNOWLEDGED ALARM", "ESCALATED ALARM"}
        wait_until(lambda: {title.partition(" Lac")[0] for title in wait_for_titles(hook, 1)} == labels)
        (alert,) = list_open_alerts(gateway)
        shelved = run_edge_command(
            "shelve", alert.id, "--state", gateway.state, "--for", "2s", "--note", "looking"
        )
        assert shelved.stdout.startswith(f"{alert.id}  shelved")
        wait_until(lambda: sum(title.startswith("ALARM") for title in wait_for_titles(hook, 1)) == 2)
        gateway.kill()


def test_a_logger_that_dies_is_one_message_and_its_alarm_clears_with_the_data(broker, hook, start_gateway):
    site = SITE.replace('role = "point"', 'role = "point"\nsilent_after = "3s"')
    gateway = start_gateway(
        "--broker", broker.url, site=site + NO_GATHER_SETTINGS + build_route_toml("duty", hook.url)
    )
    assert wait_for_titles(hook, 1)[0].startswith("ALARM Lac Noir: 3 channels silent: P1, P2, P3")
    assert {alert.condition.kind for alert in list_open_alerts(gateway)} == {"instrument"}
    publish_scans(broker, build_scan(0))
    assert wait_for_titles(hook, 2)[1].startswith("OVER: ALARM Lac Noir: 3 channels silent")


@pytest.mark.parametrize("entry", ["offset = -100", "scale = 0.01"], ids=["reset", "other units"])
def test_a_dated_calibration_disputes_the_alarm_of_a_swapped_gauge(broker, hook, start_gateway, entry):
    gateway = start_gateway("--broker", broker.url, site=SITE + build_route_toml("duty", hook.url))
    publish_scans(broker, build_scan(0), *(build_scan(hour, P3=101) for hour in range(1, 5)))
    gateway.wait_until_scored(15)
    wait_for_titles(hook, 1)
    (alert,) = list_open_alerts(gateway)
    submit_request(gateway.state, AlertRequest(verb="acknowledge", ids=[alert.id], by="duty"))
    calibrated_site = SITE + f"calibration = [{{ from = 2020-01-01T02:00:00, {entry} }}]\n"
    gateway.site_file.write_text(calibrated_site + NO_GATHER_SETTINGS + build_route_toml("new", hook.url))
    gateway.reload()
    wait_until(lambda: any(alert.disputed for alert in list_open_alerts(gateway)))
    assert not any(title.startswith("OVER") for title in wait_for_titles(hook, 2))
    submit_request(gateway.state, AlertRequest(verb="accept", ids=[alert.id], by="duty", note="new gauge"))
    publish_scans(broker, build_scan(5, P3=101))
    wait_until(lambda: not list_open_alerts(gateway))
    wait_until(lambda: any(title.startswith("OVER") for title in wait_for_titles(hook, 1)))


def test_a_zone_that_moves_is_one_message_and_a_new_model_does_not_end_its_alarms(
    mosquitto, hook, start_gateway, dam, tmp_path
):
    broker = mosquitto()  # it queues while the gateway is stopped
    readings, (*moved, alone) = slice_readings(dam.readings, dam.trained_until + 1), dam.site.points
    start = dam.trained_until + 60 * DAY
    for point in moved:
        readings[point] = inject_step(readings[point], start, 3 * dam.readings[point].values.std())
    text = dam.site_file.read_text().replace('role = "point"', 'role = "point"\nzone = "arch"')
    options = "--broker", broker.url, "--model"
    gateway = start_gateway(
        *options, dam.model_file, site=text + build_route_toml("duty", hook.url, level="alarm")
    )

    def deliver_backlog(first, last):
        rows = sort_by_arrival(dam.site, slice_readings(readings, first, last))
        scored = gateway.get_status().scored
        gateway.stop()
        publish_scans(broker, as_messages(rows, dam.site.name))
        gateway.start().wait_until_scored(scored + sum(row.channel in dam.site.points for row in rows))

    deliver_backlog(dam.trained_until, start + 20 * DAY)
    assert "2 points in zone arch moved" in wait_for_titles(hook, 1)[0]
    gateway.wait_for_status(are_notifications_delivered)
    (message,) = hook.received
    assert (
        message["message"].count("Neighbours: others in zone arch moved too") == 1
    )  # one alert for the zone
    assert f"Points: {moved[0]} " in message["message"] and f"; {moved[1]} " in message["message"]
    assert "; it moved" not in message["message"]
    assert f"Model: {dam.model.version}" in message["message"]
    lines = requests.get(f"{gateway.get_status().page}api/departures?channel={moved[0]}").json()
    assert [(line["name"], line["away"][-1] > 3) for line in lines] == [
        *((p, True) for p in moved),
        (alone, False),
    ]

    # Another model, to which the points look normal: here the same weights, and the readings unshifted.
    gateway.options[-1] = shutil.copy(dam.model_file, tmp_path / "second")
    with zipfile.ZipFile(gateway.options[-1], "a") as second:
        second.comment = b"another hash"
    readings |= dam.readings
    deliver_backlog(start + 20 * DAY + 1, start + 70 * DAY)
    disputed_alerts = [alert for alert in list_open_alerts(gateway) if alert.condition.channel in moved]
    assert [(a.active, a.condition.level, a.disputed) for a in disputed_alerts] == [(True, "alarm", True)] * 2
    run_edge_command(
        "accept",
        *(alert.id for alert in disputed_alerts),
        "--state",
        gateway.state,
        "--note",
        "the datum was moved",
    )
    deliver_backlog(start + 70 * DAY + 1, start + 120 * DAY)
    assert {alert.id for alert in disputed_alerts}.isdisjoint(alert.id for alert in list_open_alerts(gateway))


def test_an_alert_out_of_service_is_muted_until_it_is_resumed(broker, hook, start_gateway):
    settings = NO_GATHER_SETTINGS + 'repeat_after = "1s"\n' + build_route_toml("duty", hook.url)
    gateway = start_gateway("--broker", broker.url, site=SITE + settings)
    publish_scans(broker, build_scan(0, P1=60))
    wait_for_titles(hook, 1)
    (alert,) = list_open_alerts(gateway)
    run_edge_command("suspend", alert.id, "--state", gateway.state, "--note", "pendulum removed", "--limits")
    wait_until(lambda: wait_for_titles(hook, 1)[-1].startswith("OUT OF SERVICE"))
    count = len(hook.received)
    publish_scans(broker, build_scan(1, P1=70))
    gateway.wait_until_scored(6)
    listed = run_edge_command("alerts", "--state", gateway.state).stdout
    assert listed.startswith(f"{alert.id}  ALARM  behaviour, out of service")
    run_edge_command("resume", alert.id, "--state", gateway.state)
    assert wait_for_titles(hook, count + 1)[count].startswith("ALARM Lac Noir: P1: 70")


def test_notifications_are_sent_from_memory_when_storage_fails(broker, hook, start_gateway):
    gap = '[channels.gap]\nrole = "point"\nformula = "P3 - P2"\nlimits = { high = 20 }\n'
    gateway = start_gateway("--broker", broker.url, site=SITE + gap + build_route_toml("duty", hook.url))
    resource.prlimit(gateway.process.pid, resource.RLIMIT_FSIZE, (4096, resource.RLIM_INFINITY))
    publish_scans(broker, build_scan(0, P1=60))
    assert wait_for_titles(hook, 1)[:1] == ["ALARM Lac Noir: its disk fails, so nothing is stored"]
    assert "P1: 60" in wait_for_titles(hook, 2)[1] and "can store nothing" in hook.received[1]["message"]
    # More messages than the broker sends to a session that acknowledges nothing.
    publish_scans(broker, *(build_scan(hour) for hour in range(1, 270)))
    hours = iter(range(300, 10**6))
    wait_until(
        lambda: (
            publish_scans(broker, build_scan(next(hours), P2=70))
            or any("P2: 70" in t for t in wait_for_titles(hook, 1))
        )
    )
    publish_scans(broker, build_scan(next(hours), P3=40))
    wait_until(lambda: any("gap: 39" in title for title in wait_for_titles(hook, 1)))
    resource.prlimit(gateway.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    wait_until(lambda: {"P1", "P2"} <= {alert.condition.channel for alert in list_open_alerts(gateway)})


def test_a_reload_with_a_wrong_address_keeps_the_routes_that_work(broker, hook, start_gateway):
    gateway = start_gateway("--broker", broker.url, site=SITE + build_route_toml("duty", hook.url))
    gateway.site_file.write_text(SITE + build_route_toml("duty", "mialto://s3cret"))
    gateway.reload()
    assert "no service" in gateway.wait_for_status(lambda status: "site" in status.problems).problems["site"]
    publish_scans(broker, build_scan(0, P1=60))
    assert wait_for_titles(hook, 1)[0].startswith("ALARM")


def test_a_busy_page_port_does_not_stop_monitoring(broker, start_gateway):
    with closing(socket.create_server(("127.0.0.1", 0))) as occupying_socket:
        port = occupying_socket.getsockname()[1]
        gateway = start_gateway("--broker", broker.url, site=SITE + f"[page]\nport = {port}\n")
        publish_scans(broker, build_scan(0, P1=60))
        status = gateway.wait_until_scored(3)
    assert (status.alerts, status.problems) == ({"alarm": 1}, {})
    assert status.page.startswith("http://127.0.0.1:")
    assert f":{port}/" not in status.page


def test_a_wrong_address_stops_the_start_and_the_routes_can_be_tried(tmp_path, broker, hook):
    site_file = tmp_path / "site.toml"
    site_file.write_text(SITE + build_route_toml("duty", hook.url, "mialto://s3cret"))
    run_result = run_edge_command(
        "run", site_file, "--state", tmp_path / "state", "--broker", broker.url, check=False
    )
    assert run_result.returncode == 1
    assert "'duty', address 2: no service" in run_result.stderr
    assert "s3cret" not in run_result.stderr

    with run_webhook_server() as broken:
        broken.status = 404
        (tmp_path / "urls").write_bytes(f"\ufeff# on call\r\n{hook.url} \r\n\r\n{broken.url}\r\n".encode())
        site_file.write_text(SITE + '[[alerts.routes]]\nname = "duty"\nto_file = "urls"\n')
        test_routes_result = run_edge_command("test-routes", site_file, check=False)
    assert test_routes_result.returncode == 1
    assert [line.split(" (")[0] for line in test_routes_result.stdout.splitlines()] == [
        "sent to duty/1",
        "NOT SENT to duty/2",
    ]
    assert wait_for_titles(hook, 1) == ["TEST Lac Noir: alerts from damsight reach you here"]


def test_a_failing_route_is_reported_to_the_others_and_its_alarm_escalates(broker, hook, start_gateway):
    with run_webhook_server() as failing_hook, run_webhook_server() as chief:
        failing_hook.status = 500
        routes = build_route_toml("duty", failing_hook.url) + build_route_toml(
            "technician", hook.url, kinds=["model"]
        )
        start_gateway(
            "--broker",
            broker.url,
            site=SITE + NO_GATHER_SETTINGS + routes + build_route_toml("chief", chief.url, escalation=True),
        )
        publish_scans(broker, build_scan(0, P1=60))
        assert (
            "cannot be sent to duty/1" in wait_for_titles(hook, 1)[0]
            and "P1: 60" in hook.received[0]["message"]
        )
        wait_until(lambda: any("ESCALATED ALARM P1" in body["message"] for body in chief.received))
        publish_scans(broker, build_scan(1, P2=70))
        wait_until(lambda: any("P2: 70" in title for title in wait_for_titles(hook, 1)))
        failing_hook.status = 200
        wait_until(lambda: any(title.startswith("OVER") for title in wait_for_titles(hook, 1)))
