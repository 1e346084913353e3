"""End to end: three simulated dams, their gateways, two brokers, the hub, and a Dask cluster."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

from distributed import Client

from edge_runtime.model.file import read_model
from edge_runtime.store.store import open_store
from edge_runtime.times import DAY
from tests.support.broker import PERSISTENT_SETTINGS, Peer, wait_until
from tests.support.gateway import as_messages
from tests.support.hub import HubProcess, read_stored_history
from tests.support.proxy import Proxy
from tests.support.releases import SigningKey, edit_model_file, flatten_readings, run_damsight
from tests.support.training import SMALL_ARGUMENTS
from trainer.broker import find_free_port
from trainer.retrain.workspace import Workspace

SITES = ("alto", "baixo", "cimo")


@contextmanager
def start_dask_cluster(directory):
    """Start a scheduler and two workers, and yield the scheduler's address and the processes by name."""
    address, processes = f"tcp://127.0.0.1:{find_free_port()}", {}
    common_options = ["--no-dashboard", "--dashboard-address", "127.0.0.1:0", "--host"]
    worker = [
        "distributed.cli.dask_worker",
        address,
        *common_options,
        "127.0.0.1",
        "--no-nanny",
        "--nthreads",
        "1",
    ]
    scheduler = ["distributed.cli.dask_scheduler", *common_options, address]
    commands = {"scheduler": scheduler, "first": worker, "second": worker}
    with ExitStack() as stack:
        for name, command in commands.items():
            log = stack.enter_context((directory / f"{name}.log").open("w"))
            processes[name] = subprocess.Popen(
                [sys.executable, "-m", *command], stdout=log, stderr=log, cwd=directory
            )
            stack.callback(processes[name].wait)
            stack.callback(processes[name].kill)
        yield address, processes


def run_command_and_kill_worker(directory, *arguments):
    with start_dask_cluster(directory) as (address, workers), Client(address, timeout=120) as client:
        client.wait_for_workers(2, 120)
        with ThreadPoolExecutor(1) as pool:
            future = pool.submit(run_damsight, *arguments, "--scheduler", address, status=1)
            wait_until(
                lambda: future.done() or all(client.processing().values()), "both workers to have a site"
            )
            assert not future.done(), future.result()
            workers["first"].kill()
            return future.result()


def test_fleet_is_monitored_retrained_and_updated(dam, mosquitto, start_gateway, tmp_path):
    local, central = mosquitto(PERSISTENT_SETTINGS), mosquitto(PERSISTENT_SETTINGS)
    key, workspace, gateways = SigningKey(tmp_path / "key"), Workspace(tmp_path / "work"), {}
    today, (header, *rows) = dam.trained_until + 180 * DAY, dam.history_file.read_text().splitlines()

    def feed_readings(first, last):
        sent = flatten_readings(dam.readings, first + 1, last)
        scored = gateways["alto"].get_status().scored + sum(
            reading.channel in dam.site.points for reading in sent
        )
        with Peer(local.port) as logger:
            for site, gateway in gateways.items():
                logger.publish_messages(as_messages(sent, site))
                gateway.wait_until_scored(scored)

    def wait_for_replication(site):
        with open_store(gateways[site].state) as store:
            wait_until(
                lambda: hub.read_site_history(site) == read_stored_history(store.database, site),
                f"all of {site}",
            )

    settings = '[sites.baixo]\nsilent_after = "3s"'
    with HubProcess(tmp_path, central.url, settings) as hub, Proxy(central.port) as proxy:
        hub.start()
        for site in SITES:
            (history := workspace.get_site_directory(site) / "history").mkdir(parents=True)
            early = [row for row in rows if row < "2021"] if site != "cimo" else ["no table"]
            (history / "early.csv").write_text("\n".join([header, *early]))
            (model := workspace.get_site_directory(site) / "first.model").write_bytes(
                edit_model_file(dam.model, site=site)
            )
            text = dam.site_file.read_text().replace(dam.site.name, site)
            text += '[gateway]\nheartbeat = "1s"\n[page]\nport = 0\n'
            links = "--broker", local.url, "--uplink", proxy.url if site == "baixo" else central.url
            options = *links, "--model", model, "--trust", key.public_file
            gateways[site] = start_gateway(*options, site=text, state=tmp_path / site)
        feed_readings(dam.trained_until, today)
        for site in SITES:
            wait_for_replication(site)
            wait_until(
                lambda site=site: hub.read_fleet_rows()[site]["state"] != "unrated",
                "a heartbeat with the scores",
            )

        due = "--after", "80d", "--drift-share", "3"
        retrain = "retrain", "--state", hub.state, "--work", workspace.root, *due, *SMALL_ARGUMENTS
        output = run_command_and_kill_worker(tmp_path, *retrain)
        assert "alto: ready" in output and "baixo: ready" in output, output
        assert "cimo: failed" in output and "early.csv" in output
        models = {site: workspace.get_candidate_path(site, "ready") for site in SITES}
        assert read_model(models["alto"]).trained_until > dam.trained_until + 80 * DAY
        assert "alto: ready" in run_damsight(*retrain, "alto", "--scheduler", "none://needed")

        proxy.accepting = False
        hub.wait_for_site("baixo", silent=True)
        models["cimo"].write_bytes(edit_model_file(read_model(models["alto"]), site="cimo"))
        publish = "publish", *models.values(), "--key", key.file, "--broker", central.url, "--first-wave", "3"
        assert "baixo" in run_damsight(*publish, "--timeout", "3s", status=3).splitlines()[-1]
        hashes = {site: read_model(path).sha256 for site, path in models.items()}
        for site in ("alto", "cimo"):
            hub.wait_for_site(site, model_sha256=hashes[site])

        feed_readings(today, today + 20 * DAY)
        assert gateways["baixo"].get_status().model_sha256 != hashes["baixo"]
        proxy.accepting = True
        hub.wait_for_site("baixo", model_sha256=hashes["baixo"], silent=False)
        for site in SITES:
            wait_for_replication(site)
        assert run_damsight(*retrain, "--after", "1y") == "No site is due.\n"
        assert not list(workspace.root.glob("ready/[ab]*")), "what has been published is offered no longer"
