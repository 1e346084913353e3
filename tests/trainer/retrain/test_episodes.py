import numpy as np
import pytest

from edge_runtime.store.archive import FOREVER, Archive
from edge_runtime.times import DAY
from tests.support.hub import HubHarness, drain_outbox
from tests.support.releases import flatten_readings
from tests.support.updating import UpdateHarness
from trainer.retrain.episodes import find_episodes, find_onset
from trainer.simulate import inject_drift, inject_step


@pytest.mark.parametrize("side", [1, -1])
def test_the_onset_is_where_the_departure_began(side):
    assert find_onset(side * np.array([0.1, 2.5, -1.5, -0.4, -0.2, 0.9, 0.3, 1.4, 2.0, 3.5])) == 5


@pytest.fixture
def episodes(dam, tmp_path):
    """Return a function that forwards `days` of readings, with some points replaced, to a hub and finds the
    episodes there.
    """

    def find_forwarded_episodes(days, learn=(), **changed):
        last = dam.trained_until + days * DAY
        with (
            UpdateHarness(tmp_path, dam.site, first=dam.model) as gateway,
            HubHarness(tmp_path / "hub") as hub,
        ):
            gateway.feed_readings(flatten_readings(dam.readings | changed, dam.trained_until, last))
            hub.ingest_messages(drain_outbox(gateway))
            find_forwarded_episodes.scores, find_forwarded_episodes.alerts = (
                list(gateway.store.archive.iter_scores()),
                gateway.alerts,
            )
            return find_episodes(dam.site, Archive(hub.database, dam.site.name), learn)

    return find_forwarded_episodes


@pytest.fixture
def noise_std(dam):
    return next(point.noise.total for point in dam.model.header.points if point.name == "crest")


def test_a_drift_is_left_out_from_long_before_its_alarm(dam, episodes, noise_std):
    began = dam.trained_until + 100 * DAY
    drifting = inject_drift(dam.readings["crest"], began, 6 * noise_std)
    [episode] = episodes(500, crest=drifting)["crest"]
    alarm = next(s.time for s in episodes.scores if s.point == "crest" and s.status == "alarm")
    assert episode.until == FOREVER and abs(episode.since - began) < abs(alarm - began) / 2
    assert "crest" not in episodes(500, learn=["crest"], crest=drifting)


def test_an_alarm_that_is_over_is_left_out_and_what_follows_is_not(dam, episodes, noise_std):
    began, ended = dam.trained_until + 100 * DAY, dam.trained_until + 130 * DAY
    bump = inject_step(inject_step(dam.readings["crest"], began, 10 * noise_std), ended, -10 * noise_std)
    [episode] = episodes(400, crest=bump)["crest"]
    first_moved = bump.slice_period(began).times[0]
    assert began - 60 * DAY < episode.since <= first_moved and ended - 3 * DAY <= episode.until < FOREVER


def test_an_open_watch_is_left_out(dam, episodes, noise_std):
    step_time = int(dam.readings["crest"].slice_period(dam.trained_until + 100 * DAY).times[0])
    episodes_by_point = episodes(
        (step_time - dam.trained_until) // DAY + 1,
        crest=inject_step(dam.readings["crest"], step_time, 6 * noise_std),
    )
    assert [a.condition.level for a in episodes.alerts if a.condition.channel == "crest"] == ["watch"]
    assert (
        episodes_by_point["crest"][-1].since <= step_time and episodes_by_point["crest"][-1].until == FOREVER
    )
