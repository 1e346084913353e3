import shutil

import pytest

from edge_runtime.times import DAY
from tests.support.releases import SigningKey, flatten_readings
from tests.support.updating import UpdateHarness


@pytest.fixture(scope="module")
def key(tmp_path_factory):
    return SigningKey(tmp_path_factory.mktemp("key"))


@pytest.fixture(scope="module")
def today(dam):
    return dam.trained_until + 90 * DAY


@pytest.fixture(scope="module")
def populated_state_directory(dam, key, today, tmp_path_factory):
    """The state directory of a gateway that has run its initial model until `today`."""
    state = tmp_path_factory.mktemp("seasoned")
    with UpdateHarness(state, dam.site, key.public_key, first=dam.model) as gateway_harness:
        gateway_harness.feed_readings(flatten_readings(dam.readings, dam.trained_until, today))
    return state


@pytest.fixture
def gateway(dam, key, populated_state_directory, tmp_path):
    with UpdateHarness(
        shutil.copytree(populated_state_directory, tmp_path / "state"), dam.site, key.public_key
    ) as gateway_harness:
        yield gateway_harness
