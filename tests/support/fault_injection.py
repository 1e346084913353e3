"""Runs a gateway, a hub and their brokers under injected faults, and checks that nothing is lost."""

import json
import random
import shutil
import time
from collections import Counter

from edge_runtime.model.file import read_model
from edge_runtime.readings import Reading
from edge_runtime.site.file import read_site
from edge_runtime.store.store import open_store
from edge_runtime.times import DAY
from tests.support.broker import PERSISTENT_SETTINGS, Peer, run_mosquitto, wait_until
from tests.support.gateway import GatewayProcess, as_messages, replay_to_csv, run_edge_command
from tests.support.hub import HubProcess, find_differences
from tests.support.proxy import Proxy


def run_fault_injection(directory, site_file, model_file, readings, kills, seed):
    """Send `readings` while killing the gateway `kills` times and injecting other faults.

    Return the fault counts.

    Raises AssertionError if any data is lost, duplicated or different.
    """
    rng, fault_counts = random.Random(seed), Counter()
    site, model = read_site(site_file), read_model(model_file)
    send_order = [*range(len(readings)), *rng.sample(range(len(readings)), len(readings) // 20)]
    send_order.sort(key=lambda position: position + (rng.uniform(0, 500) if rng.random() < 0.02 else 0))
    outgoing = as_messages([readings[position] for position in send_order], site.name)
    with (
        run_mosquitto(PERSISTENT_SETTINGS) as broker,
        run_mosquitto(PERSISTENT_SETTINGS) as central_broker,
        Proxy(broker.port) as site_proxy,
        Proxy(central_broker.port) as uplink_proxy,
        Peer(broker.port) as logger,
        HubProcess(directory, central_broker.url, "catch_up_megabytes = 1000") as hub,
        GatewayProcess(directory / "quick.toml", directory / "state") as gateway,
    ):
        gateway.site_file.write_text(f'{site_file.read_text()}[gateway]\nheartbeat = "1s"\n')
        hub.start()
        run_edge_command("backup", "--state", hub.state, "--out", directory / "backup")

        def kill_central_broker():
            """Kill the broker while the hub is down, so that the messages queued for the hub are lost."""
            hub.kill()
            time.sleep(rng.random())
            central_broker.kill()
            central_broker.start()
            hub.start(wait=False)

        def restore_hub():
            hub.kill()
            hub.state.rename(directory / "newer")
            (directory / "backup").rename(hub.state)
            run_edge_command("backup", "--state", directory / "newer", "--out", directory / "backup")
            shutil.rmtree(directory / "newer")
            hub.start(wait=False)

        faults = {
            "restarts of the site's broker": lambda: (broker.stop(), broker.start()),
            "restarts of the central broker": lambda: (central_broker.stop(), central_broker.start()),
            "kills of the central broker and the hub": kill_central_broker,
            "restores of the hub": restore_hub,
            "cut lines": lambda: rng.choice([site_proxy, uplink_proxy]).drop_connections(),
            "lines that swallowed bytes": lambda: setattr(
                rng.choice([site_proxy, uplink_proxy]), "discarding", True
            ),
        }

        def start_gateway(wait):
            version = rng.choice(["5", "3.1.1"])
            gateway.options = [
                "--broker",
                f"{site_proxy.url}?mqtt={version}",
                "--uplink",
                f"{uplink_proxy.url}?mqtt={version}",
            ]
            gateway.options += ["--model", model_file]
            gateway.start(wait)

        for number in range(kills):
            start_gateway(wait=number % 5 != 4)  # every fifth kill can occur during startup
            batch = outgoing[number * len(outgoing) // kills : (number + 1) * len(outgoing) // kills]
            fault_index, name = rng.randrange(len(batch)), list(faults)[number % len(faults)]
            for index, (topic, payload) in enumerate(batch):
                logger.client.publish(topic, payload, 1)
                if index == fault_index:
                    faults[name]()
                    fault_counts[name] += 1
                time.sleep(rng.choice([0] * 9 + [0.005]))
            time.sleep(rng.random() ** 3)
            gateway.kill()
            site_proxy.discarding = uplink_proxy.discarding = False
            fault_counts["kills"] += 1
        start_gateway(wait=True)

        expected_lines = replay_to_csv(site, readings, model)
        status = gateway.wait_until_scored(len(expected_lines) - 1, len(readings))
        assert not status.refused, gateway.read_refusals()[:5]
        assert (status.stored, status.scored) == (len(readings), len(expected_lines) - 1), status
        with open_store(gateway.state) as store:
            assert sorted(reading for reading, _ in store.archive.iter_raw_readings()) == sorted(readings)
            assert store.database.query_scalar("PRAGMA integrity_check") == "ok"
        assert gateway.read_scores_csv() == expected_lines

        # Create an open alarm and an operator's log entry, so that those are compared too.
        newest_time = max(reading.time for reading in readings)
        too_high = [Reading(site.points[0], newest_time + days * DAY, 1e6 + days) for days in (1, 2, 3)]
        hub.kill()
        logger.publish_messages(as_messages(too_high, site.name))
        gateway.wait_for_status(lambda status: status.alerts.get("alarm"))
        top_alert = json.loads(run_edge_command("alerts", "--state", gateway.state, "--json").stdout)[0]
        run_edge_command("acknowledge", top_alert["id"], "--state", gateway.state, "--by", "duty")
        gateway.wait_for_status(lambda status: not status.outbox)
        central_broker.kill()
        central_broker.start()
        hub.start()
        wait_until(
            lambda: not find_differences(hub.state, gateway.state), "the hub to agree with the gateway", 300
        )
        hub.wait_for_site(site.name, complete=True)
        assert not hub.get_status().refused, hub.read_refusals()[:5]
    return fault_counts
