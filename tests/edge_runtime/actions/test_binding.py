"""Requests that are bound to the reading which the operator saw."""

import pytest
from click.testing import CliRunner
from msgspec.structs import replace

from edge_runtime.actions import commands
from edge_runtime.actions.binding import (
    SeenReading,
    format_alert_reference,
    is_materially_worse,
    parse_alert_references,
)
from edge_runtime.actions.definitions.rebaselines import RebaselineRequest
from edge_runtime.actions.registry import preview_request
from edge_runtime.alerts.alert import Condition
from edge_runtime.cli import main
from edge_runtime.errors import DamsightError
from edge_runtime.readings import Reading
from edge_runtime.times import DAY
from tests.support.releases import flatten_readings
from tests.support.updating import UpdateHarness
from trainer.simulate import inject_step

SIGNATURE = {"by": "ana", "note": "why"}
CONDITION = Condition(
    check="behaviour", kind="behaviour", level="alarm", time=0, cause="band", reason="", margin=2.0
)


@pytest.mark.parametrize(
    ("figures", "is_worse"),
    [
        ({"measured": 33.0, "expected": 14.2}, True),
        ({"measured": 28.5, "expected": 14.2}, False),  # noise
        ({"measured": 20.0, "expected": 14.2}, False),
        ({"measured": 33.0, "expected": 20.2}, False),  # the loads explain it
        ({"measured": 27.0, "expected": 8.0}, True),
        ({"measured": 1.0, "expected": 14.2}, True),  # on the other side
        ({"measured": 33.0, "expected": 20.2, "limit": 25.0, "excess": 8.0}, True),
        ({"measured": 33.0, "limit": 40.0, "excess": 7.0}, False),  # towards a low limit
        ({"measured": 20.0, "change": -7.0}, True),
    ],
)
def test_a_reading_is_worse_only_beyond_its_noise_and_in_the_harmful_direction(figures, is_worse):
    assert is_materially_worse(replace(CONDITION, **figures), SeenReading(27.0, 14.2)) == is_worse


def test_an_unseen_jump_is_neither_shelved_nor_absorbed_by_a_rebaseline(dam, tmp_path, monkeypatch):
    start, size = dam.trained_until, 40 * dam.model.header.points[dam.model.columns["crest"]].noise.total
    readings = dam.readings | {"crest": inject_step(dam.readings["crest"], start + 10 * DAY, size)}
    with UpdateHarness(tmp_path, dam.site, first=dam.model) as gateway:
        gateway.feed_readings(flatten_readings(readings, start, start + 30 * DAY))
        gateway.run_until_idle()
        [seen_alert] = gateway.alerts
        seen, time = (
            parse_alert_references([format_alert_reference(seen_alert)]),
            seen_alert.condition.time + 1,
        )
        gateway.feed_readings([Reading("crest", time, seen_alert.condition.measured + 0.3 * size)])
        gateway.run_until_idle()
        [alert] = gateway.alerts
        seen["seen"] = {alert.id: alert.revision}  # the reading alone must suffice
        with pytest.raises(DamsightError, match=r"has become worse .* it is now crest"):
            gateway.execute_request("act", verb="shelve", duration=DAY, **seen, **SIGNATURE)
        del seen["ids"]
        with pytest.raises(DamsightError, match="has become worse"):
            gateway.execute_request("rebaseline", point="crest", **seen, **SIGNATURE)

        # The jump may also be a typing error, so the default shift does not rest on it.
        preview = preview_request(RebaselineRequest(point="crest", by="ana"), dam.site, gateway.store.archive)
        assert "expected moves by +" in preview.text and "no other confirms it" in preview.warning
        with pytest.raises(DamsightError, match="no other confirms it"):
            gateway.execute_request("rebaseline", point="crest", **SIGNATURE)
        mistyped = RebaselineRequest(point="crest", shift=10 * size, by="ana")
        assert "present departure is" in preview_request(mistyped, dam.site, gateway.store.archive).warning

        monkeypatch.setattr(commands, "is_interactive", lambda: True)
        arguments = ["rebaseline", "crest", "--state", str(tmp_path), "--by", "ana", "--note", "why"]
        output = CliRunner().invoke(main, arguments, input="n").output
        assert f"{preview.text}\n{preview.warning}\nGo ahead?" in output and "Aborted" in output

        current = parse_alert_references([format_alert_reference(alert)])
        [shelved] = gateway.execute_request("act", verb="shelve", duration=DAY, **current, **SIGNATURE)
        assert shelved["state"] == "shelved"
        assert "Re-baselined" in gateway.execute_request("rebaseline", point="crest", shift=size, **SIGNATURE)
