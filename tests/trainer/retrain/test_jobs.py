"""Which sites are retrained, and what a second run does. The scenario of the fleet has the real training."""

import operator
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from unittest import mock

import psutil
import pytest
from distributed import Client

from edge_runtime.times import DAY, YEAR
from tests.support.hub import HubHarness, build_heartbeat, drain_outbox
from tests.support.releases import flatten_readings, run_damsight
from tests.support.updating import UpdateHarness
from trainer.retrain import cluster, jobs
from trainer.retrain.candidate import Outcome
from trainer.retrain.workspace import Workspace


def test_the_default_cluster_is_local_and_isolates_task_failures():
    def prepare_job(name):
        return {"sound": 2, "failing": "two", "last": 3}[name]

    with cluster.connect_to_cluster(None, 1, tasks=4) as client:
        assert client.scheduler.address.startswith("tls://127.0.0.1:")
        processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
        listening = {c.laddr.ip for p in processes for c in p.net_connections() if c.status == "LISTEN"}
        assert listening == {"127.0.0.1"}
        ports = client.run(lambda dask_worker: dask_worker.http_server.port)
        for port in (client.cluster.scheduler.http_server.port, *ports.values()):
            assert port != 8787
            for page in ("health", "metrics", "info/main/workers.html", "json/identity.json"):
                with closing(HTTPConnection("127.0.0.1", port, timeout=10)) as connection:
                    connection.request("GET", f"/{page}")
                    assert connection.getresponse().status == 404
        results = dict(
            cluster.run_in_parallel(
                client, operator.neg, ["sound", "unready", "failing", "last"], prepare_job
            )
        )
    assert (results["sound"], results["last"]) == (-2, -3)
    assert (type(results["unready"]), type(results["failing"])) == (KeyError, TypeError)


def make_stub_candidate(job):
    """Replace `make_candidate`: report the reading count and do no training."""
    return Outcome("ready", f"the crest has {len(job.readings['crest'])} readings", model=b"candidate")


@pytest.fixture
def hub(dam, tmp_path):
    with UpdateHarness(tmp_path, dam.site) as gateway, HubHarness(tmp_path / "hub") as hub:
        gateway.feed_readings(flatten_readings(dam.readings, dam.trained_until, dam.trained_until + 30 * DAY))
        hub.ingest_messages(drain_outbox(gateway))
        yield hub


@pytest.fixture
def retrain(hub, tmp_path):
    @contextmanager
    def yield_test_client(*_):
        run_retrain.clusters += 1
        yield client

    def run_retrain(*arguments, status=0):
        return run_damsight(
            "retrain", *arguments, "--state", hub.state, "--work", tmp_path / "work", status=status
        )

    run_retrain.clusters = 0
    with (
        Client(
            processes=False, n_workers=1, host="127.0.0.1", protocol="tcp", dashboard_address=None
        ) as client,
        mock.patch.object(cluster, "connect_to_cluster", yield_test_client),
        mock.patch.object(jobs, "make_candidate", make_stub_candidate),
    ):
        yield run_retrain


def test_a_due_site_is_retrained_once_and_a_stale_candidate_is_removed(dam, hub, retrain, tmp_path):
    def send_heartbeat(age, sha256=dam.model.sha256):
        model = {"model_sha256": sha256, "model_trained_until": dam.trained_until, "model_due": dam.model.due}
        hub.ingest_messages([build_heartbeat(dam.site.name, newest_reading=dam.trained_until + age, **model)])

    workspace = Workspace(tmp_path / "work")
    site_directory, candidate_path = (
        workspace.get_site_directory(dam.site.name),
        workspace.get_candidate_path(dam.site.name, "ready"),
    )
    send_heartbeat(YEAR)
    assert retrain() == "No site is due.\n"
    assert "no gateway status for the site 'typo'" in retrain("typo", status=1)

    send_heartbeat(YEAR + 90 * DAY)
    assert f"copy that model's file to {site_directory}" in retrain(status=1)
    (site_directory / "first.model").write_bytes(dam.model.content)
    assert f"put the earlier history files in {site_directory}/history" in retrain(status=1)
    (site_directory / "history").mkdir()
    (site_directory / "history" / "all.csv").symlink_to(dam.history_file)
    output, retrain.clusters = retrain(), 0
    assert f"ready: the crest has {len(dam.readings['crest'])} readings" in output and candidate_path.exists()
    assert (retrain(), retrain.clusters) == (output, 0)
    assert (retrain("--again"), retrain.clusters) == (output, 1)

    send_heartbeat(DAY, sha256="another")
    assert retrain() == "No site is due.\n" and not candidate_path.exists()
    send_heartbeat(YEAR + 90 * DAY)  # a roll-back
    assert retrain() == output and candidate_path.exists()


def test_a_site_name_cannot_escape_the_workspace_directory(tmp_path):
    assert Workspace(tmp_path).get_site_directory("..").resolve().parent == tmp_path / "sites"
