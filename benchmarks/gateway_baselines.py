"""The baselines that the gateway is compared with. `benchmarks/gateway.py` runs each in a separate process."""

import json
import sqlite3
import sys
import time
from pathlib import Path

from paho.mqtt.client import CallbackAPIVersion, Client


def drain_queue(port, client_id, count, handler):
    """Pass `count` messages of a persistent session to `handler`, and print the wall-clock and CPU seconds."""
    client = Client(CallbackAPIVersion.VERSION2, client_id, clean_session=False)
    received_count, started = 0, None

    def on_message(client, _, message):
        nonlocal received_count, started
        started = started or (time.perf_counter(), time.process_time())
        handler(client, message)
        received_count += 1
        if received_count == count:
            print(time.perf_counter() - started[0], time.process_time() - started[1])
            client.disconnect()

    client.on_message = on_message
    client.connect("127.0.0.1", port)
    client.loop_forever()


def create_plain_handler(directory):
    """Return a message handler that uses pandas, and makes one call of the same ONNX graph and one commit per
    reading.

    It does less than the gateway: fewer and simpler factors, no detectors, and no handling of late readings.
    """
    import numpy as np
    import pandas as pd

    from edge_runtime.model.file import read_model

    model = read_model(directory / "model")
    graph, columns = model.graphs["expected"], {p.name: i for i, p in enumerate(model.header.points)}
    inputs = {
        name: values[:1] for name, values in model.read_arrays("vectors/expected").items() if name != "output"
    }
    loads = {
        name: pd.Series(series.values, pd.to_datetime(series.times, unit="ms", utc=True))
        for name, series in model.history.items()
        if name not in columns
    }
    database = sqlite3.connect(directory.with_name(f"baseline-{time.time_ns()}.sqlite"))
    database.executescript(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
        "CREATE TABLE readings (channel, time, value, expected, PRIMARY KEY (channel, time))"
    )

    def handle_message(client, message):
        content = json.loads(message.payload)
        values = content.get("values") or {message.topic.rsplit("/", 1)[1]: content["value"]}
        timestamp = pd.Timestamp(content["time"])
        for channel, value in values.items():
            expected = None
            if channel in columns:
                window_starts = [timestamp - pd.Timedelta(days=days) for days in (1, 10, 100)]
                lags = [
                    series[first:timestamp].mean() for series in loads.values() for first in window_starts
                ]
                inputs["factors"][0, : len(lags)] = np.nan_to_num(lags) / 1000
                expected = float(graph(**inputs)[0, 0, columns[channel]])
            else:
                loads[channel].loc[timestamp] = value
            with database:
                database.execute(
                    "INSERT INTO readings VALUES (?, ?, ?, ?)", (channel, timestamp.value, value, expected)
                )
            if expected is not None:
                client.publish(
                    f"plain/{channel}", json.dumps({"time": content["time"], "expected": expected}), 1
                )

    return handle_message


if __name__ == "__main__":
    kind, port, count, directory = sys.argv[1:]
    drain_queue(
        int(port),
        kind,
        int(count),
        create_plain_handler(Path(directory)) if kind == "plain" else lambda *_: None,
    )
