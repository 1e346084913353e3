import pytest

from edge_runtime.errors import HistoryError
from edge_runtime.model.file import parse_model
from edge_runtime.readings import slice_readings
from edge_runtime.site.channels import ChannelPeriod
from edge_runtime.store.archive import FOREVER
from edge_runtime.times import DAY, YEAR
from export.release.orders import RETRAINING_KEY
from tests.support.releases import SigningKey, run_damsight
from tests.support.scoring import score_after_training
from tests.support.training import MINIMAL_SETTINGS
from trainer.pipeline.train import Options
from trainer.retrain.candidate import Job, make_candidate
from trainer.settings import Settings
from trainer.simulate import inject_drift, inject_step


def test_a_slow_drift_is_reported_and_needs_acceptance_and_an_alarm_is_not_learnt(dam, tmp_path):
    noise_std, start = {point.name: point.noise.total for point in dam.model.header.points}, dam.trained_until
    readings = slice_readings(dam.readings, last=start + YEAR + 90 * DAY)
    readings["crest"] = inject_drift(readings["crest"], start, 3 * noise_std["crest"])
    readings["uplift"] = inject_step(readings["uplift"], start + 200 * DAY, 30 * noise_std["uplift"])
    job = Job(
        site=dam.site,
        readings=readings,
        episodes={"uplift": [ChannelPeriod(start + 200 * DAY, FOREVER)]},
        current=dam.model.content,
        options=Options(settings=Settings(**MINIMAL_SETTINGS)),
        hold_out=90 * DAY,
        drift_share=0.5,
    )
    outcome = make_candidate(job)
    assert outcome.verdict == "review" and "crest" in outcome.reason, outcome.report
    assert any("crest" in line and "DRIFT" in line for line in outcome.report.splitlines())
    assert "uplift: from 2021-07-19, still open" in outcome.report
    header = parse_model(outcome.model).header
    uplift = next(point for point in header.points if point.name == "uplift")
    assert uplift.last < start + 200 * DAY and not uplift.shifts
    assert header.provenance[RETRAINING_KEY]["replaces"] == dam.model.sha256

    (model := tmp_path / "candidate.model").write_bytes(outcome.model)
    publish = (
        "publish",
        model,
        "--key",
        SigningKey(tmp_path / "key").file,
        "--out",
        tmp_path / "stick",
        "--now",
    )
    assert "takes a drift of crest" in run_damsight(*publish, status=1)
    assert "--by" in run_damsight(*publish, "--accept-drift", status=1)
    run_damsight(*publish, "--accept-drift", "--by", "dam engineer", "--note", "creep, as designed")
    [release] = (tmp_path / "stick").iterdir()
    assert (
        b'"by":"dam engineer","note":"creep, as designed","alarms":[],"drift":["crest"'
        in release.read_bytes()
    )


def make_learn_job(dam, step_age_days):
    last = dam.trained_until + 200 * DAY
    readings = slice_readings(dam.readings, last=last)
    readings["uplift"] = inject_step(readings["uplift"], last - step_age_days * DAY, 4.0)
    options = Options(settings=Settings(**MINIMAL_SETTINGS))
    return Job(
        site=dam.site, readings=readings, episodes={}, current=dam.model.content, options=options,
        hold_out=90 * DAY, drift_share=0.5, learn=["uplift"],
    )  # fmt: skip


def test_a_shift_in_the_held_out_days_is_learnt(dam):
    outcome = make_candidate(job := make_learn_job(dam, 60))
    assert outcome.verdict == "review" and "uplift" in outcome.reason, outcome.reason
    scores = score_after_training(dam.site, parse_model(outcome.model), job.readings).query(
        "point == 'uplift'"
    )
    assert len(scores) >= 5 and abs((scores.measured - scores.expected).mean()) < 0.3


def test_a_shift_with_too_few_readings_says_why_it_is_not_learnt(dam):
    with pytest.raises(HistoryError, match=r"uplift cannot be learnt yet: it has \d readings"):
        make_candidate(make_learn_job(dam, 15))
