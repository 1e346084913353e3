"""Re-baselines, and rescoring across model changes, on a real gateway with a real model."""

import pytest

from edge_runtime.errors import DamsightError
from edge_runtime.protocol.description import SITE, decode_site
from edge_runtime.readings import Reading
from edge_runtime.store.outbox import Priority
from edge_runtime.times import DAY
from tests.support.releases import SigningKey, flatten_readings, shift_model
from tests.support.updating import UpdateHarness
from trainer.simulate import inject_step

SIGNATURE = {"by": "ana", "note": "the plumb line was re-hung"}


def read_crest_statuses(gateway, first):
    return [score.status for score in gateway.store.archive.get_point_scores("crest", first)]


def test_a_rebaseline_moves_expected_from_then_on_and_can_be_undone(dam, tmp_path):
    start, size = dam.trained_until, 10 * dam.model.header.points[dam.model.columns["crest"]].noise.total
    first_step_series = inject_step(dam.readings["crest"], start + 60 * DAY, size)
    readings = dam.readings | {"crest": inject_step(first_step_series, start + 180 * DAY, size)}
    with UpdateHarness(tmp_path, dam.site, first=dam.model) as gateway:
        gateway.feed_readings(flatten_readings(readings, start, start + 90 * DAY))
        gateway.run_until_idle()
        (alert,), before = gateway.alerts, list(gateway.store.archive.iter_scores())
        with pytest.raises(DamsightError, match="changed meanwhile"):
            gateway.execute_request(
                "rebaseline", point="crest", seen={alert.id: alert.revision - 1}, **SIGNATURE
            )
        assert "expected moves by +" in gateway.execute_request("rebaseline", point="crest", **SIGNATURE)
        assert "that one stands" in gateway.execute_request("rebaseline", point="crest", **SIGNATURE)
        gateway.restart_gateway()
        gateway.run_until_idle()
        assert not gateway.open_alerts and list(gateway.store.archive.iter_scores()) == before
        (entry,) = (
            decode_site(gateway.pop_published_payloads(SITE, Priority.HEARTBEAT)[-1])
            .channels["crest"]
            .rebaseline
        )
        assert (entry.shift, entry.by) == (pytest.approx(size, rel=0.25), "ana")

        gateway.execute_request("undo_rebaseline", point="crest", **SIGNATURE)
        gateway.run_until_idle()
        assert [(restored.condition.level, restored.since) for restored in gateway.alerts] == [
            ("alarm", alert.since)
        ]
        gateway.execute_request("rebaseline", point="crest", **SIGNATURE)
        gateway.feed_readings(flatten_readings(readings, start + 90 * DAY + 1, start + 180 * DAY - 1))
        assert not gateway.alerts and set(read_crest_statuses(gateway, start + 90 * DAY + 1)) == {"normal"}

        gateway.feed_readings(flatten_readings(readings, start + 180 * DAY, start + 200 * DAY))
        first, second = (
            read_crest_statuses(gateway, start + days * DAY).index("alarm") for days in (60, 180)
        )
        assert second <= first  # detection is no slower after the re-baseline

        gateway.execute_request("undo_rebaseline", point="crest", **SIGNATURE)
        gateway.run_until_idle()
        assert set(read_crest_statuses(gateway, start + 90 * DAY)) == {"alarm"}
        assert "normal" in {score.status for score, _ in gateway.store.archive.get_superseded_scores("crest")}


def test_the_past_is_scored_again_by_the_model_that_was_then_in_force(dam, tmp_path):
    key, start = SigningKey(tmp_path / "key"), dam.trained_until
    with UpdateHarness(tmp_path, dam.site, key.public_key, first=dam.model) as gateway:
        for days, shift in ((0, 0.5), (40, 1), (80, None)):
            gateway.feed_readings(
                flatten_readings(dam.readings, start + days * DAY + 1, start + (days + 40) * DAY)
            )
            if shift:
                gateway.install_release(
                    key.sign_release(dam.site.name, shift_model(dam.model, crest=shift).content, now=True)
                )
        before = gateway.store.archive.get_point_scores("crest")
        correction = Reading("crest", before[2].time, before[2].measured + 0.01)
        gateway.execute_request("correct", **correction._asdict(), **SIGNATURE)
        gateway.ingest_readings([])
        gateway.restart_gateway()  # during rescoring
        gateway.run_until_idle()
        after = gateway.store.archive.get_point_scores("crest")
        assert after[2].measured == correction.value and after[3].forecast != before[3].forecast
        assert [score.expected for score in after] == pytest.approx([s.expected for s in before], abs=1e-4)
        assert [score.status for score in after] == [score.status for score in before]
        assert (
            gateway.gateway.scoring.scorer.monitor.model.sha256 == gateway.running_sha256 != dam.model.sha256
        )
