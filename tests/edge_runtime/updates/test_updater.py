"""Releases processed by a real gateway, with real models."""

import errno
import io
import os
import zipfile
from dataclasses import replace
from types import SimpleNamespace
from unittest import mock

import msgspec
import numpy as np
import pytest

from edge_runtime.model.header import Shift
from edge_runtime.protocol.release import Acceptance
from edge_runtime.readings import Series, slice_readings
from edge_runtime.scoring.monitor import Monitor
from edge_runtime.times import DAY, MINUTE
from edge_runtime.updates import model_repository, recent, updater
from tests.support.releases import (
    SigningKey,
    clone_model,
    edit_model_file,
    flatten_readings,
    make_model_fail_at,
    shift_model,
)
from tests.support.updating import UpdateHarness
from trainer.simulate import inject_step


@pytest.fixture
def sign(dam, key):
    return lambda model, **options: key.sign_release(
        dam.site.name, getattr(model, "content", model), **options
    )


def test_equivalent_model_is_activated_and_survives_a_restart(dam, gateway, sign):
    new_model, before = clone_model(dam.model), gateway.read_scores_csv()
    report = gateway.install_release(signed := sign(new_model))
    assert report.outcome == "activated" and "its error is 1.00 times" in report.reason
    gateway.restart_gateway()
    assert (gateway.running_sha256, gateway.update_state.earlier) == (new_model.sha256, (dam.model.sha256,))
    assert gateway.offer_release(signed) == [] and gateway.update_state.reports == [report]
    assert [entry.event for entry in gateway.read_log()].count("release activated") == 1
    assert gateway.read_scores_csv() == before


def test_the_switch_drops_no_reading_and_rewrites_no_score(dam, gateway, sign, today):
    new_model, later_readings = (
        shift_model(dam.model, crest=0.1),
        flatten_readings(dam.readings, today + 1, today + 120 * DAY),
    )
    arrivals = iter(later_readings)
    assert gateway.install_release(sign(new_model), concurrent_readings=arrivals).outcome == "activated"
    remaining = list(arrivals)
    assert 0 < len(remaining) < len(later_readings)
    gateway.feed_readings(remaining)
    readings = slice_readings(dam.readings, dam.trained_until, today + 120 * DAY)
    old_scores, new_scores = (
        Monitor(dam.site, model).score_readings(readings) for model in (dam.model, new_model)
    )
    stored = list(gateway.store.archive.iter_scores())
    assert [score[:3] for score in stored] == [score[:3] for score in old_scores]
    crest = [
        (s.expected, a.expected, b.expected)
        for s, a, b in zip(stored, old_scores, new_scores, strict=True)
        if s.point == "crest"
    ]
    model_indices = [0 if value == a else 1 if value == b else None for value, a, b in crest]
    assert set(model_indices) == {0, 1} and model_indices == sorted(model_indices)


def test_worse_model_is_refused_unless_now_is_set(dam, gateway, sign):
    worse = shift_model(dam.model, crest=5, uplift=5)
    report = gateway.install_release(sign(worse))
    assert report.outcome == "refused" and "worse than the running model" in report.reason
    assert gateway.running_sha256 == dam.model.sha256
    assert not gateway.alerts, "the shadow run must raise no alerts"
    assert not list(gateway.state.glob("models/*"))
    assert gateway.install_release(sign(worse, now=True)).outcome == "activated"
    assert gateway.running_sha256 == worse.sha256


def test_without_readings_to_compare_on_it_waits_for_them(dam, key, sign, tmp_path, today):
    with (
        UpdateHarness(tmp_path, dam.site, key.public_key, first=dam.model) as gateway,
        mock.patch.object(updater, "_INITIAL_WAIT_SECONDS", 0),
    ):
        report = gateway.install_release(signed := sign(new_model := clone_model(dam.model)))
        assert report.outcome == "waiting" and "--now" in report.reason
        gateway.feed_readings(flatten_readings(dam.readings, dam.trained_until, today))
        for _ in range(200):
            gateway.ingest_readings([], seconds=10)
        assert gateway.update_state.find_report(signed.id).outcome == "activated"
        assert gateway.running_sha256 == new_model.sha256


def test_a_first_model_can_come_as_a_release_and_scores_what_was_unrated(dam, key, sign, tmp_path, today):
    with UpdateHarness(tmp_path, dam.site, key.public_key) as gateway:
        gateway.feed_readings(flatten_readings(dam.readings, dam.trained_until, today))
        assert gateway.install_release(sign(dam.model)).outcome == "activated"
        gateway.run_until_idle()
        assert "no_model" not in {score.cause for score in gateway.store.archive.iter_scores()}


def corrupt_test_vectors(model):
    np.save(buffer := io.BytesIO(), model.read_arrays("vectors/expected")["output"] + 0.01)
    return edit_model_file(model, {"vectors/expected/output.npy": buffer.getvalue()})


def inflate_declared_size(model):
    """Return a small model file whose ZIP directory declares an entry of 2 GiB."""
    with zipfile.ZipFile(buffer := io.BytesIO(model.content), "a") as archive:
        archive.writestr("filler", b"")
        archive.getinfo("filler").file_size = 2**31 - 1
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda model: edit_model_file(model, site="elsewhere"), "for the site 'elsewhere'"),
        (
            lambda m: edit_model_file(m, channels=m.header.channels | {"snow": ("rain", "mm")}),
            "needs a channel 'snow'",
        ),
        (
            lambda m: edit_model_file(m, channels=m.header.channels | {"level": ("level", "ft")}),
            "level in ft",
        ),
        (lambda model: edit_model_file(model, format=99), "format 99"),
        (lambda model: edit_model_file(model, {"expected.onnx": b"\x08\x63"}), "cannot load the model"),
        (corrupt_test_vectors, "does not give what torch gave"),
        (inflate_declared_size, "MiB at most"),
        (lambda model: model.content[:-100], "damaged"),
        (lambda model: b"not a model", "not a damsight model"),
    ],
)
def test_incompatible_or_broken_model_is_refused_even_with_now(dam, gateway, sign, make, reason):
    report = gateway.install_release(sign(make(dam.model), now=True))
    assert report.outcome == "refused" and reason in report.reason
    gateway.restart_gateway()
    assert gateway.running_sha256 == dam.model.sha256
    assert (gateway.read_log()[-1].event, gateway.read_log()[-1].note) == ("release refused", report.reason)


def test_rejected_envelope_fetches_no_parts_and_its_refusal_persists(dam, gateway, sign, tmp_path):
    older, new_model = sign(clone_model(dam.model, "older")), clone_model(dam.model)
    gateway.install_release(sign(new_model))
    record = model_repository.ModelRepository(gateway.state).record
    untrusted_release = SigningKey(tmp_path / "stranger").sign_release(dam.site.name, dam.model.content)
    for signed, reason in [
        (untrusted_release, "unknown key"),
        (older, "older than one that was already taken"),
    ]:
        assert gateway.offer_release(signed) == []
        gateway.restart_gateway()
        assert (
            reason in gateway.update_state.latest_report.reason
            and gateway.update_state.latest_report.id == signed.id
        )
        assert gateway.read_log()[-1].event == "release refused" and reason in gateway.read_log()[-1].note
    record_after = msgspec.structs.replace(
        model_repository.ModelRepository(gateway.state).record, refusal=None
    )
    assert (gateway.running_sha256, record_after) == (new_model.sha256, record)
    entry_count = len(gateway.read_log())
    for number in range(20):
        with gateway.gateway.transaction():
            gateway.gateway.updater.submit_envelope(b"%d" % number)
    assert len(gateway.read_log()) == entry_count + 1, "logging of refusals must be rate-limited"


@pytest.mark.parametrize("corrupt", [lambda content: content[:-1] + b"!", lambda content: content[:-1]])
def test_corrupt_model_is_never_unpacked_and_can_be_resent(dam, gateway, sign, corrupt):
    signed = sign(new_model := clone_model(dam.model))
    with mock.patch("zipfile.ZipFile") as unpack:
        report = gateway.install_release(replace(signed, model=corrupt(new_model.content)))
    assert report.outcome == "refused" and "that was signed" in report.reason and not unpack.called
    assert gateway.install_release(signed).outcome == "activated"


def test_interrupted_transfer_resumes(dam, gateway, sign):
    signed = sign(new_model := clone_model(dam.model, megabytes=0.3))
    assert gateway.offer_release(signed, parts=2) == [0, 1]
    with next(gateway.state.glob("models/*.incoming")).open("ab") as file:
        file.write(b"half a part")
    gateway.restart_gateway()
    assert gateway.offer_release(signed) == list(signed.statement.part_indices[2:])
    assert (
        gateway.install_release(signed).outcome == "activated" and gateway.running_sha256 == new_model.sha256
    )


def test_later_release_replaces_one_in_progress(dam, gateway, sign):
    gateway.offer_release(sign(clone_model(dam.model, megabytes=0.3)), parts=2)
    gateway.install_release(sign(later := clone_model(dam.model, "later")))
    assert {path.stem for path in gateway.state.glob("models/*")} == {later.sha256, dam.model.sha256}


def test_revoking_a_key_cancels_its_pending_release(dam, gateway, key, sign, tmp_path):
    spare = SigningKey(tmp_path / "spare")
    gateway.install_release(key.sign_key_list(dam.site.name, [spare.public_key]))
    gateway.offer_release(signed := sign(clone_model(dam.model)))
    assert gateway.install_release(spare.sign_key_list(dam.site.name, [])).outcome == "activated"
    gateway.restart_gateway()
    assert "revoked" in gateway.install_release(signed).reason
    assert gateway.running_sha256 == dam.model.sha256


def test_a_full_disk_refuses_the_release_and_stops_nothing(dam, gateway, sign):
    new_model, full = clone_model(dam.model), OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    with mock.patch("shutil.disk_usage", lambda _: SimpleNamespace(free=2**20, total=2**40)):
        assert "no room" in gateway.install_release(sign(new_model)).reason
    gateway.offer_release(signed := sign(new_model))
    with mock.patch("os.fsync", side_effect=full):
        assert "No space left" in gateway.install_release(signed).reason
    assert gateway.running_sha256 == dam.model.sha256
    assert gateway.install_release(sign(new_model)).outcome == "activated"


def test_a_damaged_record_leaves_the_first_model_and_takes_no_release(dam, gateway, sign):
    gateway.install_release(signed := sign(clone_model(dam.model)))
    (gateway.state / model_repository.RECORD_FILENAME).write_text("{")
    gateway.restart_gateway()
    assert (
        gateway.running_sha256 == dam.model.sha256 and "damaged" in gateway.gateway.get_problems()["updates"]
    )
    assert gateway.install_release(signed).outcome == "refused"


def test_a_model_that_fails_at_run_time_is_rolled_back_by_itself(dam, gateway, sign, today):
    fatal = int(dam.readings["crest"].slice_period(today + 10 * DAY).times[0])
    signed = sign(
        make_model_fail_at(dam.model, dam.site, slice_readings(dam.readings, dam.trained_until), fatal)
    )
    assert gateway.install_release(signed).outcome == "activated"
    gateway.feed_readings(flatten_readings(dam.readings, today + 1, fatal + 10 * DAY))
    assert "not a finite number" in gateway.gateway.get_problems()["updates"]
    gateway.restart_gateway()
    assert (gateway.running_sha256, gateway.install_release(signed).outcome) == (
        dam.model.sha256,
        "rolled_back",
    )
    expected = Monitor(dam.site, dam.model).score_readings(
        slice_readings(dam.readings, dam.trained_until, fatal + 10 * DAY)
    )
    assert [score[:4] for score in gateway.store.archive.iter_scores()] == [score[:4] for score in expected]
    gateway.install_release(sign(clone_model(dam.model)))
    assert not gateway.gateway.get_problems()


@pytest.mark.parametrize("damage_file", [os.unlink, lambda path: os.truncate(path, 1000)])
def test_a_model_that_is_lost_from_the_disk_is_rolled_back(dam, gateway, sign, damage_file):
    gateway.install_release(sign(new_model := clone_model(dam.model)))
    damage_file(gateway.state / "models" / f"{new_model.sha256}.model")
    gateway.restart_gateway()
    assert (gateway.running_sha256, gateway.update_state.release.outcome) == (dam.model.sha256, "rolled_back")


def test_each_requested_roll_back_goes_further_back(dam, gateway, key, sign):
    models = [clone_model(dam.model, label) for label in "abcd"]
    for model in models:
        gateway.install_release(sign(model, now=True))
    for model in models[-2::-1]:
        signed = key.sign_rollback(dam.site.name, gateway.update_state.earlier[0])
        assert gateway.offer_release(signed) == []
        assert (
            gateway.install_release(signed).outcome == "activated" and gateway.running_sha256 == model.sha256
        )
    assert (
        "does not have model"
        in gateway.install_release(key.sign_rollback(dam.site.name, dam.model.sha256)).reason
    )


@pytest.fixture
def alarm_readings(dam, gateway, today):
    """The crest has stepped by eight standard deviations, and is in alarm. Returns the dam's readings."""
    crest = next(point for point in dam.model.header.points if point.name == "crest")
    readings = dam.readings | {"crest": inject_step(dam.readings["crest"], today, 8 * crest.noise.total)}
    gateway.feed_readings(flatten_readings(readings, today + 1, today + 30 * DAY))
    assert [(a.condition.channel, a.condition.level) for a in gateway.alerts] == [("crest", "alarm")]
    return readings


def make_model_with_step(model, today):
    """Return a copy of `model` that expects the crest's step at `today`, as if it had been trained on it."""
    points = [
        msgspec.structs.replace(p, shifts=(Shift(today, 8 * p.noise.total),)) if p.name == "crest" else p
        for p in model.header.points
    ]
    return clone_model(model, points=tuple(points))


def test_model_that_ends_an_open_alarm_requires_a_named_acceptance(dam, gateway, sign, today, alarm_readings):
    new_model, [alarm] = make_model_with_step(dam.model, today), gateway.alerts
    for options in (
        {},
        {"now": True},
        {"acceptance": Acceptance("duty engineer", "seen", alarms=("another",))},
    ):
        report = gateway.install_release(sign(new_model, **options))
        assert report.outcome == "refused" and f"would end open alarms: {alarm.id} on crest" in report.reason
    accepted = Acceptance("duty engineer", "the anchor was moved", alarms=(alarm.id,), drift=("uplift",))
    assert gateway.install_release(sign(new_model, acceptance=accepted)).outcome == "activated"
    gateway.feed_readings(flatten_readings(alarm_readings, today + 30 * DAY + 1, today + 40 * DAY))
    assert gateway.alerts == []
    signed = [
        (entry.event, entry.channel, entry.note) for entry in gateway.read_log() if entry.by == accepted.by
    ]
    assert signed == [("drift accepted", "uplift", accepted.note), ("accepted", "crest", accepted.note)]


def test_alarm_continues_undisputed_if_the_new_model_detects_it(dam, gateway, sign, today, alarm_readings):
    [before] = gateway.alerts
    assert gateway.install_release(sign(clone_model(dam.model))).outcome == "activated"
    gateway.restart_gateway()
    gateway.feed_readings(flatten_readings(alarm_readings, today + 30 * DAY + 1, today + 50 * DAY))
    assert [alert.id for alert in gateway.alerts] == [before.id]
    assert "disputed" not in [entry.event for entry in gateway.read_log()]
    assert {score.status for score in gateway.store.archive.get_point_scores("crest", today + 30 * DAY)} == {
        "alarm"
    }


def test_subsampling_keeps_the_alarm_and_rarely_read_points(dam, gateway, sign, today, alarm_readings):
    start = today + 30 * DAY
    times, crest = np.arange(start, start + 20 * DAY, 10 * MINUTE), alarm_readings["crest"]
    dense_series = Series(times, np.interp(times, crest.times, crest.values))
    gateway.feed_readings(
        flatten_readings(alarm_readings | {"crest": dense_series}, start + 1, int(times[-1]))
    )
    with mock.patch.multiple(recent, READINGS_PER_INTERVAL=0, INTERVAL_COUNT=60):
        parts = list(recent.iter_recent_readings(dam.site, gateway.store.archive, int(times[-1])))
        assert gateway.install_release(sign(clone_model(dam.model))).outcome == "activated"
    counts = {point: sum(len(part.get(point, ())) for part in parts) for point in dam.site.points}
    assert counts["crest"] < len(dense_series) / 4
    assert counts["uplift"] == len(alarm_readings["uplift"].slice_period(dam.trained_until, int(times[-1])))
    assert [alert.condition.level for alert in gateway.alerts if alert.condition.channel == "crest"] == [
        "alarm"
    ]
