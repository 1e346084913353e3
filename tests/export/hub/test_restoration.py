"""A gateway that is restored from a backup, repaired or replaced, and a hub that has its record."""

import sqlite3
from contextlib import ExitStack, closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edge_runtime.actions.definitions.restoration import RestoreRequest
from edge_runtime.alerts.alert import Action, LogEntry
from edge_runtime.alerts.log import AlertLog
from edge_runtime.alerts.restored_data import RESTORED_EVENTS
from edge_runtime.errors import DamsightError
from edge_runtime.gateway.restoration import restore_data
from edge_runtime.photos import JPEG_SIGNATURE
from edge_runtime.readings import Reading
from edge_runtime.site.channels import Rebaseline
from edge_runtime.store.archive import Archive
from edge_runtime.store.database import PAGE_SIZE
from edge_runtime.store.effective_site import load_rebaselines, save_rebaselines
from edge_runtime.store.photos import PhotoTable
from edge_runtime.store.recovery import recover_database
from edge_runtime.store.store import DATABASE_FILENAME
from edge_runtime.times import DAY, HOUR
from export.hub import restoration
from export.hub.loss import Loss
from export.hub.settings import HubSettings
from tests.support.gateway import START, generate_scans
from tests.support.gateway_harness import GatewayHarness
from tests.support.hub import PLAIN_SITE, HubHarness, SimulatedUplink, drain_outbox
from tests.support.releases import SigningKey, flatten_readings
from tests.support.updating import UpdateHarness
from trainer.simulate import inject_step

SIGNATURE = {"by": "Ana", "note": "why"}
ALARM_READING = Reading("P1", START + 40 * HOUR, 101.0)
RECORD = {"readings", "amendments", "remarks", "scores", "alerts"}


class Scenario:
    """A hub and a gateway with 20 scans, of which `directory / "backup"` is a backup."""

    def __init__(self, stack, directory, has_key=True, **hub_settings):
        self.stack, self.directory, self.key = stack, directory, SigningKey(directory / "key")
        signer = self.key if has_key else None
        self.hub = stack.enter_context(HubHarness(directory / "hub", HubSettings(**hub_settings), signer))
        self.gateway_stack = stack.enter_context(ExitStack())
        self.start_gateway("state")
        self.feed_readings(generate_scans(20))
        self.make_backup()

    def make_backup(self, name="backup"):
        (self.directory / name).mkdir()
        self.gateway.database.write_copy(self.directory / name / DATABASE_FILENAME)

    def start_gateway(self, name):
        self.gateway_stack.close()
        (self.directory / name).mkdir(exist_ok=True)
        self.gateway = self.gateway_stack.enter_context(GatewayHarness(self.directory / name, PLAIN_SITE))
        self.uplink = SimulatedUplink(self.gateway, self.hub, [self.key.public_key])

    def feed_readings(self, readings):
        self.gateway.ingest_readings(readings)
        self.uplink.synchronise()

    def set_rebaselines(self, event, since, entries):
        """Change the re-baselines of P2 as the actions do, which need a model."""
        gateway = self.gateway.gateway
        with gateway.transaction():
            save_rebaselines(self.gateway.database, "P2", entries)
            entry = LogEntry(gateway.clock.now(), event, channel="P2", time=since, by="Ana")
            gateway.annunciator.alert_log.append_entries([entry])
            gateway.refresh_site()
        self.uplink.synchronise()

    def acknowledge_hub_alert(self):
        with self.hub.hub.transaction():
            action = {"verb": "acknowledge", "ids": [self.hub_alert.id], **SIGNATURE}
            self.hub.hub.annunciator.apply_action(Action(**action), 2**43)
        self.uplink.synchronise()

    @property
    def hub_alert(self):
        return self.hub.hub.active_alerts.open.get(("loss", "alto/record"))

    @property
    def row(self):
        return self.hub.read_fleet_rows()["alto"]

    def list_events(self, site="alto"):
        return [entry.event for entry in self.hub.read_log(site)]


@pytest.fixture
def create_scenario(tmp_path):
    with ExitStack() as stack:
        yield lambda **options: Scenario(stack, tmp_path, **options)


def add_later_record(scenario):
    scenario.feed_readings([*generate_scans(20, START + 20 * HOUR), ALARM_READING])
    scenario.gateway.execute_request("correct", channel="P2", time=START + HOUR, value=55.5, **SIGNATURE)
    scenario.gateway.execute_request("withdraw", channel="P2", time=START + 2 * HOUR, **SIGNATURE)
    scenario.gateway.execute_request("enter", channel="P2", time=START + 50 * HOUR, value=51.0, **SIGNATURE)
    scenario.set_rebaselines("rebaselined", START + DAY, [Rebaseline(START + DAY, 2.5, "Ana", "why")])
    return scenario.gateway.open_alerts["behaviour", "P1"]


@pytest.mark.parametrize("state", ["backup", "replacement"])
def test_with_a_key_the_gateway_gets_its_record_rebaseline_and_alarm_back(
    create_scenario, monkeypatch, state
):
    monkeypatch.setattr(restoration, "READINGS_PER_BATCH", 30)
    monkeypatch.setattr(restoration, "_MAX_CONTENT_BYTES", 500)
    alarm = add_later_record(scenario := create_scenario())
    scenario.start_gateway(state)
    scenario.uplink.exchange_heartbeat()
    scenario.hub.restart_hub()
    assert scenario.row.state == "alarm"
    scenario.uplink.synchronise()
    restored = scenario.gateway.open_alerts["behaviour", "P1"]
    assert (restored.id, restored.state, restored.active) == (alarm.id, "unacknowledged", True)
    assert load_rebaselines(scenario.gateway.database, "P2") == [Rebaseline(START + DAY, 2.5, "Ana", "why")]
    assert scenario.gateway.store.archive.get_stored_reading("P2", START + HOUR).value == 55.5
    assert not RECORD.intersection(scenario.uplink.find_differences())
    assert (scenario.row.alarms, scenario.row.complete, scenario.hub_alert) == (1, True, None)
    assert scenario.list_events("hub")[0] == "raised" and scenario.list_events()[-1] == "record restored"
    scenario.uplink.questions = []
    scenario.uplink.synchronise()
    assert not scenario.uplink.questions and not scenario.hub.hub.store.quarantine.refused_count


@pytest.mark.parametrize("has_key", [False, True], ids=["no key", "a key that the gateway lacks"])
def test_otherwise_the_hub_keeps_the_alarm_and_names_the_loss_until_a_person_accepts_it(
    create_scenario, has_key
):
    alarm = add_later_record(scenario := create_scenario(has_key=has_key))
    scenario.start_gateway("backup")
    scenario.uplink.operators = []
    scenario.feed_readings(generate_scans(3, START + 60 * HOUR))
    reason = scenario.hub_alert.condition.reason
    assert (scenario.row.state, scenario.hub_alert.condition.level) == ("alarm", "alarm")
    assert all(
        text in reason for text in ("the alarm “P1", "a re-baseline of P2 by Ana", "between 2020-01-01")
    )
    assert ("--operator" if has_key else "operator_key_file") in reason and reason in scenario.row.remarks
    scenario.acknowledge_hub_alert()
    assert (scenario.row.alarms, scenario.hub_alert) == (0, None)
    assert ("closed", alarm.id, "Ana") in [(e.event, e.alert, e.by) for e in scenario.hub.read_log()]
    assert "record restored" not in scenario.list_events()


@pytest.mark.parametrize("has_key", [False, True])
def test_a_new_alarm_on_the_same_point_continues_the_lost_one(create_scenario, has_key):
    (scenario := create_scenario(has_key=has_key)).feed_readings([ALARM_READING])
    scenario.start_gateway("backup")
    scenario.feed_readings([Reading("P1", START + 41 * HOUR, 102.0)])
    assert scenario.row.alarms == 1 and "alerts" not in scenario.uplink.find_differences()


def test_an_alarm_whose_closing_message_was_lost_is_no_loss(create_scenario):
    (scenario := create_scenario()).feed_readings([ALARM_READING])
    scenario.gateway.execute_request("withdraw", channel="P1", time=ALARM_READING.time, **SIGNATURE)
    scenario.gateway.run_until_idle()
    drain_outbox(scenario.gateway)
    scenario.uplink.synchronise()
    assert (scenario.row.alarms, scenario.list_events("hub")) == (0, [])


def test_an_undone_rebaseline_is_no_loss_and_is_undone_again_after_a_restore(create_scenario):
    (scenario := create_scenario()).set_rebaselines(
        "rebaselined", START, [Rebaseline(START, 1.0, "Ana", "why")]
    )
    scenario.make_backup("later backup")
    scenario.set_rebaselines("rebaseline undone", START, [])
    assert scenario.list_events("hub") == []
    scenario.start_gateway("later backup")
    scenario.uplink.synchronise()
    assert (load_rebaselines(scenario.gateway.database, "P2"), scenario.hub_alert) == ([], None)


def test_readings_wait_for_the_budget_and_the_alarm_does_not(create_scenario, monkeypatch):
    monkeypatch.setattr(restoration, "READINGS_PER_BATCH", 20)
    add_later_record(scenario := create_scenario(catch_up_megabytes=0.01))
    scenario.start_gateway("replacement")
    scenario.uplink.synchronise()
    assert (
        "behaviour",
        "P1",
    ) in scenario.gateway.open_alerts and "readings" in scenario.uplink.find_differences()
    assert "The hub is restoring it" in scenario.hub_alert.condition.reason
    scenario.hub.settings = HubSettings()
    scenario.hub.restart_hub()
    scenario.uplink.synchronise()
    assert "readings" not in scenario.uplink.find_differences()


def test_a_conflicting_value_is_reported_and_not_sent_for_ever(create_scenario):
    (scenario := create_scenario()).feed_readings([Reading("P2", START + 30 * HOUR, 50.0)])
    scenario.start_gateway("backup")
    scenario.feed_readings([Reading("P2", START + 30 * HOUR, 51.0)])
    assert "has other values there" in scenario.hub_alert.condition.reason

    scenario.acknowledge_hub_alert()
    assert (scenario.hub_alert, scenario.list_events().count("order sent")) == (None, 1)


def test_after_a_repair_the_alarm_stands_and_the_zeroed_readings_return(create_scenario):
    alarm, path = add_later_record(scenario := create_scenario()), scenario.gateway.database.path
    scenario.gateway_stack.close()
    with closing(sqlite3.connect(path)) as connection:
        query = "SELECT max(pageno) FROM dbstat WHERE name IN ('alerts', 'readings', 'scores') GROUP BY name"
        numbers = connection.execute(query).fetchall()
    with path.open("r+b") as file:
        for (number,) in numbers:
            file.seek((number - 1) * PAGE_SIZE)
            file.write(bytes(PAGE_SIZE))
    recover_database(path)
    scenario.start_gateway("state")
    assert AlertLog(scenario.gateway.store.archive).find_alert(alarm.id) == alarm
    assert "readings" in scenario.uplink.find_differences()
    scenario.uplink.synchronise()
    assert "readings" not in scenario.uplink.find_differences() and scenario.row.alarms == 1


@pytest.mark.parametrize("state", ["backup", "replacement"])
def test_inspections_findings_and_events_return_to_the_gateway(create_scenario, state):
    def inspect_channel(item, level):
        results = [{"item": item, "level": level, "note": "wet"}]
        scenario.gateway.execute_request("inspect", by="Ana", results=results)

    scenario = create_scenario()
    for item, level in (("P1", "watch"), ("P2", "watch"), ("P2", "normal")):
        inspect_channel(item, level)
    scenario.gateway.execute_request("declare_event", kind="flood", by="Ana")
    scenario.uplink.synchronise()
    entries = AlertLog(scenario.gateway.store.archive).list_entries_with_events(RESTORED_EVENTS)
    scenario.start_gateway(state)
    scenario.uplink.synchronise()
    restored = AlertLog(scenario.gateway.store.archive).list_entries_with_events(RESTORED_EVENTS)
    assert len(entries) == 4 and restored == entries and scenario.hub_alert is None
    assert [name for check, name in scenario.gateway.open_alerts if check == "inspection"] == ["P1"]


def test_the_hub_fetches_a_lost_photo_again_but_not_one_that_it_has_dropped(create_scenario):
    scenario, content = create_scenario(), JPEG_SIGNATURE + bytes(10_000)
    photos = PhotoTable(Archive(scenario.hub.database, "alto"))
    for time, is_delivered in ((START, True), (START + DAY, False)):
        with scenario.hub.hub.transaction():
            photos.delete_photos(START)
        scenario.gateway.execute_request("photo", by="Ana", item="P1", time=time, content=content)
        scenario.gateway.run_until_idle()
        scenario.hub.ingest_messages(drain_outbox(scenario.gateway)[: None if is_delivered else -1])
    assert photos.list_sent_photos() == []
    scenario.uplink.synchronise()
    assert [time for time, _ in photos.list_sent_photos()] == [START + DAY]
    scenario.uplink.questions = []
    scenario.uplink.synchronise()
    assert not scenario.uplink.questions and scenario.row.complete


def test_malformed_content_is_refused(tmp_path):
    with GatewayHarness(tmp_path) as harness, pytest.raises(DamsightError, match="malformed"):
        restore_data(RestoreRequest(by="hub", content=b"{}"), harness.gateway)


PERIODS = st.tuples(st.integers(0, 30), st.integers(0, 8)).map(lambda pair: (pair[0], sum(pair)))


@settings(max_examples=50, derandomize=True)
@given(st.lists(st.tuples(st.booleans(), PERIODS), max_size=8))
def test_the_periods_of_a_loss_behave_as_sets_of_blocks(steps):
    loss, pending, restored, rejected = Loss(), set(), set(), set()

    def to_blocks(periods):
        return {block for first, last in periods for block in range(first, last + 1)}

    for is_restored, period in steps:
        blocks = to_blocks([period])
        if is_restored:
            loss.mark_restored(period)
            pending, restored = pending - blocks, restored | blocks
        else:
            loss.add_periods([period], 0)
            pending, rejected = pending | blocks - restored, rejected | blocks & restored
    assert (to_blocks(loss.periods), to_blocks(loss.rejected_periods)) == (pending, rejected)


def test_with_a_model_a_restored_gateway_ends_with_the_same_scores_and_alarm(dam, tmp_path):
    start, size = dam.trained_until, 10 * dam.model.header.points[dam.model.columns["crest"]].noise.total
    crest = inject_step(inject_step(dam.readings["crest"], start + 30 * DAY, size), start + 80 * DAY, size)
    readings, key = dam.readings | {"crest": crest}, SigningKey(tmp_path / "key")
    for name in ("state", "backup"):
        (tmp_path / name).mkdir()
    with HubHarness(tmp_path / "hub", signer=key) as hub:
        with UpdateHarness(tmp_path / "state", dam.site, first=dam.model) as gateway:
            gateway.feed_readings(flatten_readings(readings, start, start + 20 * DAY))
            gateway.database.write_copy(tmp_path / "backup" / DATABASE_FILENAME)
            gateway.feed_readings(flatten_readings(readings, start + 20 * DAY + 1, start + 60 * DAY))
            gateway.run_until_idle()
            gateway.execute_request("rebaseline", point="crest", **SIGNATURE)
            gateway.feed_readings(flatten_readings(readings, start + 60 * DAY + 1, start + 110 * DAY))
            SimulatedUplink(gateway, hub).synchronise()
            (alarm,), scores = gateway.alerts, gateway.read_scores_csv()
        with UpdateHarness(tmp_path / "backup", dam.site, first=dam.model) as gateway:
            SimulatedUplink(gateway, hub, [key.public_key]).synchronise()
            assert [(alert.id, alert.state) for alert in gateway.alerts] == [(alarm.id, "unacknowledged")]
            assert gateway.read_scores_csv() == scores and not hub.hub.active_alerts.open
