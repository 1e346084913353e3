"""A real hub process, and a harness that passes messages to a hub directly."""

import json
import sys
from contextlib import contextmanager
from types import SimpleNamespace
from unittest import mock

import msgspec

from edge_runtime.alerts.log import AlertLog
from edge_runtime.alerts.notifier import Notifier
from edge_runtime.clock import get_system_time
from edge_runtime.gateway.catch_up_responder import CatchUpResponder
from edge_runtime.gateway.orders import OrderExecutor
from edge_runtime.gateway.restoration import restore_data
from edge_runtime.mqtt.link import Message
from edge_runtime.protocol import topics
from edge_runtime.protocol.catch_up import decode_question
from edge_runtime.protocol.release import shorten_hex
from edge_runtime.protocol.status import Status
from edge_runtime.store.archive import Archive
from edge_runtime.store.database import Database
from edge_runtime.store.outbox import BROKER, UPLINK, Priority
from edge_runtime.store.store import DATABASE_FILENAME, open_store
from edge_runtime.times import YEAR
from export.hub.fleet import open_hub_store, read_fleet
from export.hub.hub import Hub
from export.hub.settings import HubSettings
from tests.support.broker import wait_until
from tests.support.gateway import SITE, GatewayProcess
from tests.support.releases import run_damsight

PLAIN_SITE = SITE.replace("rate = 9", "rate = 900")  # only P1 above 100 is an alarm
HUB_COMMAND = [sys.executable, "-c", "import sys; from trainer.cli import main; sys.argv[1] = 'hub'; main()"]


class HubProcess(GatewayProcess):
    """`damsight hub`, which has a gateway's control interface but starts with `hub` instead of `run`.

    With `checkout`, it runs the code in that directory.
    """

    def __init__(self, directory, broker_url, settings="", checkout=None):
        (directory / "hub.toml").write_text(f"{settings}\n[page]\nport = 0\n")
        super().__init__(
            directory / "hub.toml",
            directory / "hub",
            "--broker",
            broker_url,
            program=["env", "-C", checkout, *HUB_COMMAND] if checkout else HUB_COMMAND,
        )

    def read_fleet_rows(self):
        """Return the rows of `damsight fleet --json`, by site."""
        rows, _ = json.JSONDecoder().raw_decode(run_damsight("fleet", "--state", self.state, "--json"))
        return {row["site"]: row for row in rows}  # the hub's own problems may follow them

    def wait_for_site(self, site, **fields):
        """Wait until the fleet row of `site` has the values in `fields`."""
        wait_until(
            lambda: fields.items() <= self.read_fleet_rows().get(site, {}).items(), f"{site} to have {fields}"
        )

    def read_site_history(self, site):
        """Return the readings and scores that the hub stores for `site`."""
        with open_hub_store(self.state) as store:
            return read_stored_history(store.database, site)


def read_stored_history(database, site):
    """Return the readings and scores of `site`, in a form in which NaN equals NaN."""
    if not database.query_scalar("SELECT id FROM sites WHERE name = ?", site):
        return [], []
    archive = Archive(database, site)
    return list(archive.iter_raw_readings()), list(map(repr, archive.iter_scores()))


def read_replicated_data(database, site):
    """Return the data of `site` that must be equal at the hub and the gateway, by category."""
    if not database.query_scalar("SELECT id FROM sites WHERE name = ?", site):
        return {}
    archive, (readings, scores) = Archive(database, site), read_stored_history(database, site)
    alert_log = AlertLog(archive)
    return {
        "readings": readings,
        "amendments": archive.get_amendments(),
        "remarks": archive.get_remarks(),
        "scores": scores,
        "alerts": sorted(
            (alert.id, alert.state, alert.by, alert.condition.time, alert.condition.measured)
            for alert in alert_log.list_open_alerts()
        ),
        "log": {entry for _, entry in alert_log.iter_entries() if entry.kind != "hub"},
    }


def find_differences(hub_state, gateway_state):
    """Return the categories of data that differ between the two state directories."""
    with open_store(hub_state) as hub_store, open_store(gateway_state) as gateway_store:
        hub_data, gateway_data = (
            read_replicated_data(store.database, gateway_store.archive.site)
            for store in (hub_store, gateway_store)
        )
    return [category for category in gateway_data if hub_data.get(category) != gateway_data[category]]


def drain_outbox(gateway_harness, destination=UPLINK):
    """Empty the outbox for `destination`, and return its (topic, payload) pairs except the per-point messages."""
    messages, outbox = [], gateway_harness.store.outbox
    for priority in Priority:
        while queued := outbox.get_next_message(destination, priority):
            outbox.remove_messages([queued.id])
            messages += [(queued.topic, queued.payload)] * ("/point/" not in queued.topic)
    return messages


@contextmanager
def advance_hub_clock(duration):
    """Advance the clock of every `HubHarness` by `duration` milliseconds within the context."""
    with mock.patch("export.hub.hub.get_system_time", lambda: get_system_time() + duration):
        yield


def build_heartbeat(site, **fields):
    """Return the (topic, payload) of a running gateway's status, with `fields` overriding the defaults."""
    fields = {"running": True, "time": get_system_time(), "points": {"normal": 2}} | fields
    return topics.build_topic(site, "status"), msgspec.json.encode(Status(site=site, **fields))


def build_model_age_fields(age):
    """Return heartbeat fields in which the newest reading is `age` milliseconds after the training data."""
    return {"model_trained_until": 0, "model_due": 3 * YEAR, "newest_reading": age}


class HubHarness:
    """Drives a `Hub` on a real database in the directory `state`, without a process or broker."""

    def __init__(self, state, settings=None, signer=None):
        self.signer = signer
        state.mkdir(exist_ok=True)
        self.state, self.settings = state, settings or HubSettings()
        self.database = Database(state / DATABASE_FILENAME, write=True)
        self.database.execute("PRAGMA synchronous = OFF")
        self.restart_hub()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.database.close()

    def restart_hub(self):
        """Rebuild the hub from committed data, as after a kill."""
        with self.database.transaction():
            self.hub = Hub(self.settings, self.database, Notifier({}, wake=lambda: None), self.signer)

    def ingest_messages(self, messages, retained=False):
        """Ingest (topic, payload) pairs in one commit."""
        with self.hub.transaction():
            self.hub.ingest_messages(
                Message(topic, payload, retained, None, 0) for topic, payload in messages
            )

    def run_periodic_tasks(self, reception_error=None, state_duration=10**9, has_backlog=False):
        """Run `Hub.run_periodic_tasks` in one commit."""
        with self.hub.transaction():
            self.hub.run_periodic_tasks(reception_error, state_duration, has_backlog)

    def read_fleet_rows(self, is_receiving=True):
        """Return the fleet's rows, by site."""
        return {row.site: row for row in read_fleet(self.database, is_receiving)}

    def run_until_idle(self):
        """Finish all pending maintenance."""
        with self.hub.transaction():
            self.hub.intake.run_maintenance(float("inf"))

    def pop_sent_messages(self):
        """Empty the hub's outbox, and return its (topic, payload) pairs."""
        return drain_outbox(self.hub, BROKER)

    def read_log(self, site="alto"):
        """Return the log entries of `site`, oldest first."""
        return [entry for _, entry in AlertLog(Archive(self.database, site)).iter_entries()][::-1]


class SimulatedUplink:
    """Connects a `GatewayHarness` to a `HubHarness`.

    A gateway's message is lost unless `should_deliver` accepts it. The gateway takes orders from `operators`.
    """

    def __init__(self, gateway, hub, operators=()):
        self.operators = operators
        self.gateway, self.hub, self.byte_count, self.questions = gateway, hub, 0, []
        self.should_deliver = lambda message: True
        self.attach_gateway()

    def attach_gateway(self):
        """Create the gateway's catch-up responder. Call it again after a gateway restart."""
        with self.gateway.database.transaction():
            self.answers = CatchUpResponder(self.gateway.gateway, None)

    def deliver_messages(self):
        """Deliver the messages in the gateway's outbox to the hub."""
        messages = list(filter(self.should_deliver, drain_outbox(self.gateway)))
        self.byte_count += sum(len(payload) for _, payload in messages)
        self.hub.ingest_messages(messages)

    def exchange_heartbeat(self):
        """Deliver one heartbeat, and all the questions and answers that follow from it."""
        with self.gateway.database.transaction():
            while not (inventory := self.answers.build_inventory()).tables:
                pass
        self.deliver_messages()
        self.hub.run_until_idle()
        operators = list(map(shorten_hex, self.operators))
        self.hub.ingest_messages(
            [build_heartbeat(self.gateway.site.name, inventory=inventory, operators=operators)]
        )
        self.deliver_hub_messages()

    def deliver_hub_messages(self):
        """Deliver the hub's questions and orders and the replies, until it sends no more. Return the order count."""
        order_count = 0
        while sent := [(topic, payload) for topic, payload in self.hub.pop_sent_messages() if payload]:
            for payload in [payload for topic, payload in sent if topic.endswith("/question")][-1:]:
                self.questions.append(question := decode_question(payload))
                with self.gateway.database.transaction():
                    assert self.answers.answer_question(question)
            for envelope in (payload for topic, payload in sent if "/orders/" in topic):
                supervisor = SimpleNamespace(worker=self.gateway.gateway)
                OrderExecutor(supervisor, self.operators, restore_data).execute_order(
                    supervisor.worker, envelope
                )
                order_count += 1
            self.deliver_messages()
        return order_count

    def synchronise(self):
        """Exchange heartbeats and execute `restore` orders until neither side has work left."""
        idle_rounds = 0
        while idle_rounds < 3:
            self.gateway.run_until_idle()
            self.exchange_heartbeat()
            self.hub.run_periodic_tasks()
            idle_rounds = 0 if self.deliver_hub_messages() else idle_rounds + 1

    def find_differences(self):
        """Return the categories of data that differ between the hub and the gateway."""
        return find_differences(self.hub.state, self.gateway.state)
