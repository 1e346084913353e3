"""Alarms that a model raised end only on evidence or by a named person, on a simulated dam with a real model."""

import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from edge_runtime.errors import DamsightError
from edge_runtime.times import DAY
from tests.support.releases import flatten_readings
from tests.support.updating import UpdateHarness

KEY = ("behaviour", "crest")
SIGNATURE = {"by": "ana", "note": "why"}
STEP = 30  # mm: far outside the band
EDITS = ["", "smallest = 300", 'danger = "down"', f"calibration = [{{ offset = -{STEP} }}]"]


class ModelAlarmMachine(RuleBasedStateMachine):
    """The reference model holds the true offset of `crest`, the offsets declared benign, and the edit in force."""

    def __init__(self, dam):
        super().__init__()
        self.dam, self.time, self.stack = dam, dam.trained_until, ExitStack()
        directory = Path(self.stack.enter_context(tempfile.TemporaryDirectory()))
        self.gateway = self.stack.enter_context(UpdateHarness(directory, dam.site, first=dam.model))
        self.offset, self.baselines, self.edit = 0, [0], ""
        self.raising_edit = None  # the edit under which the standing alarm was raised or accepted

    def teardown(self):
        self.stack.close()

    def check_gateway(self, is_by_person=False):
        self.gateway.run_until_idle()
        alert = self.gateway.open_alerts.get(KEY)
        is_in_alarm = bool(alert and alert.active and alert.condition.level == "alarm")
        has_departed = abs(self.offset - self.baselines[-1]) > STEP / 2
        if is_in_alarm and self.raising_edit is None:
            self.raising_edit = self.edit
        elif not is_in_alarm and self.raising_edit is not None:
            is_evidence = self.edit == self.raising_edit and (self.edit or not has_departed)
            assert is_by_person or is_evidence, "it ended without evidence"
            self.raising_edit = None
        return is_in_alarm, has_departed

    @initialize()
    def send_first_readings(self):
        self.send_readings(0)

    @rule(offset=st.sampled_from([0, STEP, STEP, 2 * STEP]))
    def send_readings(self, offset):
        readings = flatten_readings(self.dam.readings, self.time + 1, self.time + 28 * DAY)
        self.offset, self.time = offset, self.time + 28 * DAY
        self.gateway.feed_readings(
            [r._replace(value=r.value + offset * (r.channel == "crest")) for r in readings]
        )
        is_in_alarm, has_departed = self.check_gateway()
        assert is_in_alarm or self.edit or not has_departed, "a large step raised no alarm"

    @rule(edit=st.sampled_from(EDITS))
    def reload_site_file(self, edit):
        self.edit, table = edit, "[channels.crest]\n"
        self.gateway.restart_gateway(self.dam.site_file.read_text().replace(table, f"{table}{edit}\n"))
        self.check_gateway()

    @rule()
    def rebaseline_point(self):
        shift = self.offset - self.baselines[-1]
        if shift and "Re-baselined" in str(
            self.gateway.execute_request("rebaseline", point="crest", shift=shift, **SIGNATURE)
        ):
            self.baselines.append(self.offset)
            assert not self.check_gateway(is_by_person=True)[0]

    @rule()
    def undo_rebaseline(self):
        if len(self.baselines) > 1:
            self.gateway.execute_request("undo_rebaseline", point="crest", **SIGNATURE)
            self.baselines.pop()
            is_in_alarm, has_departed = self.check_gateway(is_by_person=True)
            assert is_in_alarm or self.edit or not has_departed, "the departure is back, but not its alarm"

    @rule()
    def accept_dispute(self):
        if alert := self.gateway.open_alerts.get(KEY):
            with suppress(DamsightError):
                self.gateway.execute_request("act", verb="accept", ids=[alert.id], **SIGNATURE)
                self.raising_edit = self.edit if alert.disputed else self.raising_edit


def test_model_alarms_follow_the_reference_model(dam):
    run_state_machine_as_test(
        lambda: ModelAlarmMachine(dam),
        settings=settings(
            max_examples=2,
            stateful_step_count=8,
            derandomize=True,
            deadline=None,
        ),
    )


@pytest.fixture
def machine(dam):
    machine = ModelAlarmMachine(dam)
    with machine.stack:
        machine.send_readings(0)
        yield machine


@pytest.mark.parametrize("edit", [EDITS[1], EDITS[3]])
def test_an_edit_disputes_an_alarm_until_someone_accepts(machine, edit):
    machine.send_readings(STEP)
    machine.reload_site_file(edit)
    machine.send_readings(STEP)
    assert machine.gateway.open_alerts[KEY].disputed
    machine.accept_dispute()
    machine.send_readings(STEP)
    assert machine.raising_edit is None


def test_an_undone_rebaseline_restores_the_start_of_the_alarm(machine):
    machine.send_readings(STEP)
    since = machine.gateway.open_alerts[KEY].since
    machine.rebaseline_point()
    machine.undo_rebaseline()
    assert machine.gateway.open_alerts[KEY].since == since


def test_a_rebaseline_in_the_site_file_closes_the_alarm_in_its_authors_name(machine):
    machine.send_readings(STEP)
    entry = f'rebaseline = [{{ from = 2021-01-29, shift = {STEP}, by = "rui", note = "re-hung" }}]'
    machine.raising_edit = None
    machine.reload_site_file(entry)
    assert KEY not in machine.gateway.open_alerts
    assert [e.by for e in machine.gateway.read_log() if e.event == "returned" and e.channel == "crest"] == [
        "rui"
    ]


def test_correcting_a_mistyped_level_closes_the_watches_that_it_raised(machine, dam):
    gateway, time = machine.gateway, machine.time + DAY
    level, crest = (
        dam.readings[name].slice_period(last=time).values[-1].item() for name in ("level", "crest")
    )
    gateway.execute_request("enter", channel="level", time=time, value=10 * level, by="bob")
    gateway.execute_request("enter", channel="crest", time=time, value=crest, by="bob")
    for _ in range(2):
        gateway.run_until_idle()
    assert ("gauge", "level") in gateway.open_alerts
    gateway.execute_request("correct", channel="level", time=time, value=level + 0.05, **SIGNATURE)
    gateway.run_until_idle()
    assert [alert.condition.reason for alert in gateway.open_alerts.values()] == []
