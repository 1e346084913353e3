import pytest

from tests.support.proxy import Proxy


@pytest.fixture
def broker_proxy(broker):
    """A TCP proxy to the broker. With `up = False` the broker is unreachable, while the port stays reserved."""
    with Proxy(broker.port) as proxy:
        yield proxy
