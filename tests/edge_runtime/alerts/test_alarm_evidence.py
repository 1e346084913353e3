"""An alarm follows the stored record, and ends only on evidence or by a named person.

A real gateway and hub are compared with a reference model that shares no code with them. The model holds the values
that were sent and the rules that were set, and has no alert states.
"""

import copy
import re
import tempfile
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule, run_state_machine_as_test

from edge_runtime import clock
from edge_runtime.alerts.log import AlertLog
from edge_runtime.errors import DamsightError
from edge_runtime.readings import Reading
from edge_runtime.store.archive import Archive
from edge_runtime.times import DAY, to_iso
from tests.support.alerting import NOW, build_route_toml
from tests.support.gateway_harness import GatewayHarness
from tests.support.hub import HubHarness, SimulatedUplink

FAULT = -9999
NORMAL, HIGH, HIGHER, DROP = 48, 51, 53, 20  # against a limit of 50, and a rate limit of 5 a day
SIGNATURE = {"by": "ana", "note": "why"}
ROUTE = build_route_toml("duty", "json://127.0.0.1:9/", level="alarm", kinds=["behaviour"])  # never sent to
CHANNELS = st.sampled_from(["P1", "level"])
VALUES = st.sampled_from([NORMAL, NORMAL, HIGH, HIGHER, DROP, FAULT])
EDITS = {
    "calibration": {"offset": -10},
    "calibration upwards": {"offset": 4},
    "dead thermometer": {"has_dead_thermometer": True},
    "limit": {"high": 99},
    "rate": {"rate": 99},
    "range": {"range_top": 50.5},
    "present exclusion": {"exclusion": "present"},
    "past exclusion": {"exclusion": "past"},
    "undo": None,
}


@dataclass(frozen=True)
class Rules:
    high: float = 50
    rate: float = 5
    offset: float = 0
    range_top: float = 1000
    has_dead_thermometer: bool = False
    exclusion: str = ""
    excluded_until: int = 0

    def format_toml(self):
        thermal = ', thermometer = "T", thermal = 0.001' * self.has_dead_thermometer
        until = to_iso(NOW + 9000 * DAY if self.exclusion == "present" else self.excluded_until)
        return (
            f"limits = {{ high = {self.high}, rate = {self.rate} }}\nrange = [-1000, {self.range_top}]\n"
            f"calibration = [{{ offset = {self.offset}{thermal} }}]\n"
            + f"exclude = [{{ from = 2020-01-01, until = {until} }}]\n"
            * bool(self.exclusion)
        )


@dataclass
class ReferenceChannel:
    rules: Rules = Rules()
    raw: dict = field(default_factory=dict)  # by time
    used_times: set = field(default_factory=set)  # includes those of withdrawn readings
    limit_history: list = field(default_factory=list)  # (last time, rules): a limit is not retroactive
    alarm_rules: Rules | None = None  # those that raised the standing alarm, or that a person accepted
    is_edited: bool = False  # since that alarm was raised

    def list_measurements(self, rules):
        return [
            (time, value + rules.offset)
            for time, value in sorted(self.raw.items())
            if value != FAULT and value + rules.offset <= rules.range_top and time > rules.excluded_until
        ]

    def list_violations(self, rules=None):
        """Return (time, whether it is past a limit) for each measurement, under `rules` or else those in force."""
        measurements, violations = self.list_measurements(rules or self.rules), []
        for previous, (time, value) in pairwise([None, *measurements]):
            limits = rules or next((old for until, old in self.limit_history if time <= until), self.rules)
            is_fast = previous and abs(value - previous[1]) > limits.rate * (time - previous[0]) / DAY
            violations.append((time, bool(value > limits.high or is_fast)))
        return violations

    def has_evidence_of_normality(self):
        latest = self.list_measurements(self.alarm_rules)[-1:]
        is_within = bool(latest) and latest[0][1] <= self.alarm_rules.high
        return is_within and not self.rules.has_dead_thermometer and not self.list_violations()[-1][1]


class AlarmMachine(RuleBasedStateMachine):
    """Readings are two days apart, and a late one falls between two, so only neighbours matter for the rate."""

    def __init__(self):
        super().__init__()
        self.stack, self.time, self.backup = ExitStack(), NOW, None
        self.directory = Path(self.stack.enter_context(tempfile.TemporaryDirectory()))
        self.stack.enter_context(mock.patch.object(clock, "get_system_time", lambda: self.time))
        self.channels = {"P1": ReferenceChannel(), "level": ReferenceChannel()}
        (self.directory / "gateway").mkdir()
        self.gateway = self.stack.enter_context(
            GatewayHarness(self.directory / "gateway", self.format_site(), routes=True)
        )
        self.hub = self.stack.enter_context(HubHarness(self.directory / "hub"))

    def teardown(self):
        self.stack.close()

    def format_site(self):
        point, level = (channel.rules.format_toml() for channel in self.channels.values())
        return (
            f'name = "alto"\ntimezone = "UTC"\n[channels.P1]\nrole = "point"\n{point}'
            f'[channels.level]\nrole = "level"\n{level}[channels.T]\nrole = "auxiliary"\n{ROUTE}'
        )

    def get_alert(self, name, check="behaviour"):
        return self.gateway.open_alerts.get((check, name))

    def is_in_alarm(self, name):
        alert = self.get_alert(name)
        return bool(alert and alert.active and alert.condition.level == "alarm")

    def check_gateway(self, amended=None):
        """Let the gateway finish, compare it with the model, and return the channels whose alarms it announced."""
        bodies = "\n".join(message.body for message in self.gateway.pop_notifications())
        for name, channel in self.channels.items():
            violations = [is_past for _, is_past in channel.list_violations()]
            if violations and violations[-1]:
                assert self.is_in_alarm(name), "the latest valid reading is past a limit"
            if self.is_in_alarm(name):
                channel.alarm_rules = channel.alarm_rules or channel.rules
                is_quiet = not any(violations[-3:]) and (name == amended or len(violations) >= 3)
                if is_quiet and not channel.is_edited and not channel.rules.has_dead_thermometer:
                    assert self.get_alert(name).disputed, "the record shows no condition"
            elif channel.alarm_rules:
                is_by_person = name == amended and not channel.is_edited
                assert (
                    is_by_person or channel.has_evidence_of_normality() or self.was_closed_by_person(name)
                ), "it ended without evidence"
                assert self.read_log(name)[0].note, "the end has no logged justification"
                channel.alarm_rules, channel.is_edited = None, False
            if (
                name == amended
                and FAULT not in channel.raw.values()
                and channel.rules == Rules()
                and not channel.limit_history
            ):
                assert not self.get_alert(name, "invalid"), "the record shows no fault"
            alert, is_unedited = self.get_alert(name), not channel.limit_history
            if name == amended and is_unedited and not any(violations):
                assert not alert or alert.state == "out_of_service", "the record shows no alarm at all"
            events = [(entry.alert, entry.event) for entry in self.read_log(name)[:2]]
            assert len(set(events)) == len(events) or events[0][1] != "returned", "an end is logged twice"
        return set(re.findall(r"^ALARM (?:\(now \w+\) )?(\w+) at", bodies, re.M))

    def read_log(self, name):
        entries = (entry for _, entry in AlertLog(self.gateway.store.archive).iter_entries(name))
        return [e for e in entries if e.kind == "behaviour" and e.event not in ("repeated", "reminded")]

    def was_closed_by_person(self, name):
        channel = self.channels[name]
        return self.read_log(name)[0].by == "ana" and not any(
            past for _, past in channel.list_violations(channel.alarm_rules)[-1:]
        )

    def store_reading(self, name, time, value):
        channel, had_alert = self.channels[name], self.get_alert(name)
        channel.raw[time] = value
        channel.used_times.add(time)
        self.gateway.ingest_readings([Reading(name, time, value)])
        announced = self.check_gateway()
        if dict(channel.list_violations()).get(time) and not had_alert:
            assert name in announced, "a reading past a limit was not announced"

    @rule(name=CHANNELS, value=VALUES)
    def send_reading(self, name, value):
        self.time += 2 * DAY
        self.store_reading(name, self.time, value)

    @rule(name=CHANNELS)
    def send_normal_readings(self, name):
        for _ in range(3):
            self.time += 2 * DAY
            self.channels[name].raw[self.time] = NORMAL
            self.channels[name].used_times.add(self.time)
            self.gateway.ingest_readings([Reading(name, self.time, NORMAL)])
        self.check_gateway()
        alert = self.get_alert(name)
        if alert and not alert.active and self.channels[name].list_violations()[-1:] == [(self.time, False)]:
            is_expired = (
                self.time - alert.ended > 14 * DAY and not self.channels[name].rules.has_dead_thermometer
            )
            assert not (alert.state == "out_of_service" and is_expired), "a suspension outlasts its condition"

    @rule(name=CHANNELS, value=VALUES, age=st.integers(0, 2))
    def send_late_reading(self, name, value, age):
        times = sorted(self.channels[name].raw)
        if age < len(times) and (time := times[-1 - age] - DAY) not in self.channels[name].used_times:
            self.store_reading(name, time, value)

    @rule(
        name=CHANNELS,
        value=st.sampled_from([None, NORMAL, NORMAL + 0.01, HIGH + 0.1, FAULT]),
        age=st.integers(0, 3),
    )
    def amend_reading(self, name, value, age):
        raw = self.channels[name].raw
        if age >= len(raw) or raw[time := sorted(raw)[-1 - age]] == value:
            return
        if value is None:
            del raw[time]
            self.gateway.execute_request("withdraw", channel=name, time=time, **SIGNATURE)
        else:
            raw[time] = value
            self.gateway.execute_request("correct", channel=name, time=time, value=value, **SIGNATURE)
        self.check_gateway(amended=name)

    @rule(name=CHANNELS, edit=st.sampled_from(sorted(EDITS)))
    def edit_site_file(self, name, edit):
        channel, old_rules = self.channels[name], self.channels[name].rules
        channel.rules = replace(old_rules, **EDITS[edit]) if EDITS[edit] else Rules()
        if "exclusion" in edit:
            channel.rules = replace(channel.rules, excluded_until=self.time * (edit == "past exclusion"))
            self.time += 2 * DAY
        if (old_rules.high, old_rules.rate) != (
            channel.rules.high,
            channel.rules.rate,
        ) or not channel.limit_history:
            channel.limit_history.append((max(channel.raw, default=0), old_rules))
        channel.is_edited |= bool(channel.alarm_rules)
        self.gateway.restart_gateway(self.format_site())
        self.check_gateway()

    @rule(name=CHANNELS, verb=st.sampled_from(["acknowledge", "acknowledge", "suspend", "accept"]))
    def apply_action(self, name, verb):
        if alert := self.get_alert(name):
            with suppress(DamsightError):
                self.gateway.execute_request("act", verb=verb, ids=[alert.id], **SIGNATURE)
                if verb == "accept":
                    self.channels[name].alarm_rules = self.channels[name].rules
            self.check_gateway()

    @rule()
    def restart_gateway(self):
        self.gateway.restart_gateway()
        assert not self.check_gateway() or any(
            c.is_edited or c.limit_history for c in self.channels.values()
        ), "a restart announced an alarm"

    @rule()
    def lose_alerts_table(self):
        """As a repair leaves the database if that table's page was destroyed."""
        self.gateway.database.execute("DELETE FROM alerts")
        for channel in self.channels.values():
            channel.alarm_rules, channel.is_edited = None, False
        self.gateway.restart_gateway()
        self.check_gateway()

    @rule()
    def take_backup(self):
        (path := self.directory / "backup").unlink(missing_ok=True)
        self.gateway.database.write_copy(path)
        self.backup = copy.deepcopy(self.channels)

    @precondition(lambda self: self.backup)
    @rule()
    def restore_backup(self):
        alarms = self.synchronise_hub()
        self.channels, self.backup = self.backup, None
        self.gateway.replace_database(self.directory / "backup", self.format_site())
        self.check_gateway()
        assert {name for name in alarms if not self.is_in_alarm(name)} <= self.synchronise_hub(), (
            "the hub dropped an alarm"
        )

    @rule()
    def exchange_heartbeat(self):
        self.synchronise_hub()

    def synchronise_hub(self):
        SimulatedUplink(self.gateway, self.hub).exchange_heartbeat()
        alerts = AlertLog(Archive(self.hub.database, "alto")).list_open_alerts()
        alarms = {a.condition.channel for a in alerts if a.active and all(a.severity)}
        assert alarms >= set(filter(self.is_in_alarm, self.channels)), "the hub lacks an alarm"
        return alarms


def test_alarms_follow_the_reference_model():
    run_state_machine_as_test(
        AlarmMachine,
        settings=settings(max_examples=8, stateful_step_count=20, derandomize=True, deadline=None),
    )


def send(name, *values):
    return [("send_reading", name, value) for value in values]


SCENARIOS = {
    "a correction before a fault": [*send("P1", HIGH, HIGHER, FAULT), ("amend_reading", "P1", HIGH + 0.1, 2)],
    "a corrected load's rate alarm": [
        *send("level", DROP, NORMAL),
        ("amend_reading", "level", NORMAL + 0.01, 0),
    ],
    "a calibration": [*send("P1", HIGH), ("edit_site_file", "P1", "calibration")],
    "a load's calibration": [
        *send("level", HIGH),
        ("edit_site_file", "level", "calibration"),
        *send("level", HIGH, HIGH, HIGH),
    ],
    "a restore": [*send("P1", NORMAL), ("take_backup",), *send("P1", HIGH), ("restore_backup",)],
    "a lost alerts table": [*send("P1", HIGH), ("lose_alerts_table",)],
    "a rate after a correction": [
        *send("level", NORMAL),
        ("amend_reading", "level", NORMAL + 0.01, 0),
        *send("level", DROP),
    ],
    "a late load": [*send("level", NORMAL, NORMAL), ("send_late_reading", "level", DROP, 0)],
    "a dead thermometer": [("edit_site_file", "P1", "dead thermometer"), *send("P1", HIGH)],
    "a present exclusion": [("edit_site_file", "P1", "present exclusion"), *send("P1", HIGH)],
    "an endless suspension": [
        *send("P1", HIGH),
        ("apply_action", "P1", "suspend"),
        *[("send_normal_readings", "P1")] * 4,
    ],
    "two corrected slips": [
        *send("P1", NORMAL, DROP, DROP, NORMAL),
        *[("amend_reading", "P1", NORMAL, age) for age in (2, 1)],
    ],
    "one corrected slip": [*send("P1", NORMAL, HIGH), ("amend_reading", "P1", NORMAL, 0)],
}


@pytest.mark.parametrize("steps", SCENARIOS.values(), ids=SCENARIOS)
def test_known_scenarios_follow_the_reference_model(steps):
    machine = AlarmMachine()
    with machine.stack:
        for name, *arguments in steps:
            getattr(machine, name)(*arguments)
