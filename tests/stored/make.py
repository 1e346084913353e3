"""Write stored files in this version's formats: `python -m tests.stored.make DIRECTORY`. It needs Mosquitto.

The dam is simulated. Its gateway has activated a signed release, and has an acknowledged alarm, a manual reading
and a correction.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

from edge_runtime.times import DAY, YEAR, to_iso
from tests.support.broker import PERSISTENT_SETTINGS, Peer, run_mosquitto, wait_until
from tests.support.gateway import GatewayProcess, as_messages, run_edge_command
from tests.support.hub import HubProcess
from tests.support.releases import SigningKey, edit_model_file, flatten_readings, run_damsight
from tests.support.training import train_quick_model
from trainer.simulate import inject_step, simulate_dam
from trainer.simulate.dam import START

SETTINGS = """
[channels.weir]
role = "point"
limits = { high = 50, rate = 5, per = "12h" }
calibration = [{ from = 2018-01-01, scale = 2, offset = -1, note = "new plate" }]
exclude = [{ from = 2018-03-01, until = 2018-03-02 }]

[history]
dates = "day-first"

[[sources]]
topic = "plc/weir"
format = "number"
channel = "weir"

[gateway]
max_megabytes = 100

[alerts]
action = "Call the dam's engineer."

[page]
port = 0
"""


def write_stored_files(output_directory, scratch):
    """Run a gateway and a hub in `scratch`, and write their backups, model, scores and settings to
    `output_directory`.
    """
    dam, until = simulate_dam(years=4, seed=4), START + 3 * YEAR
    model, key = train_quick_model(dam.site, dam.readings, until), SigningKey(scratch / "key")
    (site := scratch / "site.toml").write_text(dam.site_text + SETTINGS)
    (first_model := scratch / "first.model").write_bytes(
        edit_model_file(model, unmodelled={"weir": "no readings"})
    )
    (output_directory / "dam.model").write_bytes(model.content)
    readings = dam.readings | {"crest": inject_step(dam.readings["crest"], until + 60 * DAY, 20)}
    options = "--model", first_model, "--trust", key.public_file
    with (
        run_mosquitto(PERSISTENT_SETTINGS) as broker,
        HubProcess(scratch, broker.url) as hub,
        GatewayProcess(site, state := scratch / "state", "--broker", broker.url, *options) as gateway,
        Peer(broker.port) as logger,
    ):
        hub.start(), gateway.start()
        run_damsight(
            "publish", output_directory / "dam.model", "--key", key.file, "--broker", broker.url, "--now"
        )
        logger.publish_messages(
            as_messages(sent := flatten_readings(readings, until + 1, until + 90 * DAY), dam.site.name)
        )
        run_edge_command(
            "enter", "weir", 3.5, "--time", to_iso(sent[-1].time), "--by", "engineer", "--state", state
        )
        uplift = next(reading for reading in sent if reading.channel == "uplift")
        gateway.wait_until_scored(1 + sum(reading.channel in dam.site.points for reading in sent))
        signature_options = "--by", "engineer", "--note", "misread", "--state", state
        run_edge_command(
            "correct", "uplift", round(uplift.value, 1), "--time", to_iso(uplift.time), *signature_options
        )
        score_count = gateway.wait_until_scored(
            1 + sum(reading.channel in dam.site.points for reading in sent)
        ).scored
        for alert in json.loads(run_edge_command("alerts", "--json", "--state", state).stdout):
            run_edge_command(
                "acknowledge", alert["id"], "--by", "engineer", "--note", "on my way", "--state", state
            )
        (output_directory / "scores.csv").write_text(run_edge_command("scores", "--state", state).stdout)
        gateway.stop()
        wait_until(lambda: len(hub.read_site_history(dam.site.name)[1]) == score_count)
        hub.wait_for_site(dam.site.name, alarms=1)
        hub.stop()
    for name, state_directory in (("gateway", state), ("hub", hub.state)):
        run_edge_command("backup", "--state", state_directory, "--out", output_directory / name)
    for path in (site, scratch / "hub.toml", key.public_file):
        shutil.copy(path, output_directory)


if __name__ == "__main__":
    (target := Path(sys.argv[1])).mkdir()
    with tempfile.TemporaryDirectory() as scratch_directory:
        write_stored_files(target, Path(scratch_directory))
