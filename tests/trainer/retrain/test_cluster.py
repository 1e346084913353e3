from distributed import Client

from tests.support.broker import wait_until
from trainer.retrain import cluster
from trainer.retrain.workspace import RetrainError


def test_the_remaining_jobs_fail_when_the_last_worker_dies(monkeypatch):
    monkeypatch.setattr(cluster, "_WORKER_TIMEOUT_SECONDS", 0.3)
    options = {
        "processes": False,
        "dashboard_address": "127.0.0.1:0",
        "protocol": "tcp://",
        "host": "127.0.0.1",
        "set_as_default": False,
    }
    with Client(n_workers=1, threads_per_worker=1, **options) as client:
        assert dict(cluster.run_in_parallel(client, abs, ["-1", "-2"], int)) == {"-1": 1, "-2": 2}

        def prepare_and_lose_worker(name):
            client.cluster.scale(0)
            wait_until(lambda: not client.nthreads(), "the worker to exit")
            return int(name)

        results = dict(cluster.run_in_parallel(client, abs, ["-3", "-4"], prepare_and_lose_worker))
    assert results.keys() == {"-3", "-4"} and all(
        isinstance(error, RetrainError) for error in results.values()
    )
