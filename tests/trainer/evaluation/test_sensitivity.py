"""The trials of planted faults give the same result however their work is divided."""

from trainer.evaluation import sensitivity
from trainer.evaluation.alarms import FaultTrials
from trainer.simulate import inject_drift, inject_step


def test_scoring_from_a_checkpoint_gives_the_alarms_of_one_pass(dam):
    trials, origin = FaultTrials(dam.site, dam.model, dam.readings), dam.model.trained_until
    drifting = inject_drift(dam.readings["crest"].slice_period(origin + 1), origin, 12.0)
    variants = [("crest", inject_step(drifting, int(drifting.times[40]), size)) for size in (0, -8)]
    checkpoints = trials.create_checkpoints([("crest", drifting[:40])]) * 2
    expected, resumed = trials.detect_alarms(variants), trials.detect_alarms(variants, (), checkpoints)
    assert expected[0][40:].any() and expected[0].tolist() != expected[1].tolist()
    assert [mask[40:].tolist() for mask in resumed] == [mask[40:].tolist() for mask in expected]


def test_the_detection_limits_do_not_depend_on_the_number_of_workers(dam, monkeypatch):
    origin = dam.model.trained_until
    arguments = dam.site, dam.readings, {origin: dam.model}, {"crest": origin, "uplift": origin}
    sequential = sensitivity.measure_detection_limits(*arguments, progress=False)
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "2")
    monkeypatch.setattr(sensitivity, "POINTS_PER_TASK_BOUNDS", (1, 1))
    assert sensitivity.measure_detection_limits(*arguments, progress=False) == sequential
    assert all(limit.size > 0 for limit in sequential["crest"])
