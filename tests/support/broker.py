"""Real brokers on loopback, and a plain client to talk to them."""

import getpass
import json
import os
import shutil
import tempfile
import threading
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from paho.mqtt.client import CallbackAPIVersion, Client

from trainer.broker import LocalBroker, find_free_port, run_local_broker

# What a site's broker needs so that it loses nothing when it is restarted.
PERSISTENT_SETTINGS = "persistence true\nmax_queued_messages 0"
MAX_POLL_INTERVAL_SECONDS = 0.2  # a poll takes CPU time from the process that it waits for


def wait_until(condition, description="the condition", timeout_seconds=90):
    """Poll `condition` and return its first truthy result. Fail after `timeout_seconds`, naming `description`."""
    deadline, interval_seconds = time.monotonic() + timeout_seconds, 0.01
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {description}"
        time.sleep(interval_seconds)
        interval_seconds = min(1.5 * interval_seconds, MAX_POLL_INTERVAL_SECONDS)
    return result


def require_dependency(available, reason):
    """Unless `available`, skip the test with `reason`, or fail it in CI."""
    if not available:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def find_mosquitto():
    """Return the path of the Mosquitto executable, or None if it is not installed."""
    return shutil.which("mosquitto") or shutil.which("mosquitto", path="/usr/sbin:/usr/local/sbin")


class MosquittoBroker(LocalBroker):
    """Mosquitto with its files in `directory`, and the extra configuration lines `settings`. It can be restarted."""

    def __init__(self, directory, settings):
        port, config = find_free_port(), directory / "mosquitto.conf"
        config.write_text(
            f"user {getpass.getuser()}\nlistener {port} 127.0.0.1\n"
            + ("" if "allow_anonymous" in settings else "allow_anonymous true\n")
            + f"persistence_location {directory}/\n{settings}\n"
        )
        super().__init__([find_mosquitto(), "-c", str(config)], port, directory / "broker.log")

    def kill(self, delete_database=False):
        """Send SIGKILL, so that unsaved messages are lost. With `delete_database`, also delete the persisted ones."""
        self._process.kill()
        self._process.wait()
        if delete_database:
            self.log.with_name("mosquitto.db").unlink(missing_ok=True)


@contextmanager
def run_mosquitto(settings=""):
    """Yield a running `MosquittoBroker`, or skip the test if Mosquitto is not installed."""
    require_dependency(find_mosquitto(), "this test needs Mosquitto itself, which is not installed")
    with tempfile.TemporaryDirectory(prefix="damsight-broker-") as directory:
        running = MosquittoBroker(Path(directory), settings)
        try:
            running.start()
            yield running
        finally:
            running.stop()


@pytest.fixture
def broker():
    """Mosquitto with its default settings where it is installed, else amqtt."""
    with run_mosquitto() if find_mosquitto() else run_local_broker() as running:
        yield running


@pytest.fixture
def mosquitto():
    """A function that starts Mosquitto with the given settings, until the end of the test."""
    with ExitStack() as stack:
        yield lambda settings="": stack.enter_context(run_mosquitto(settings))


class Peer:
    """An MQTT client that acts as a logger or as a subscriber to `topics`. It shares no code with the gateway."""

    def __init__(self, port, *topics, client_id=""):
        self.messages = []
        subscribed = threading.Event()
        self.client = client = Client(CallbackAPIVersion.VERSION2, client_id, clean_session=not client_id)
        client.on_connect = lambda *_: client.subscribe([(topic, 1) for topic in topics or ["nothing"]])
        client.on_subscribe = lambda *_: subscribed.set()
        client.on_message = lambda _, __, message: self.messages.append((message.topic, message.payload))
        client.reconnect_delay_set(0.1, 0.5)
        client.connect("127.0.0.1", port)
        client.loop_start()
        assert subscribed.wait(60)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.client.disconnect()
        self.client.loop_stop()

    def publish_messages(self, messages, qos=1, retain=False):
        """Publish (topic, payload) pairs, and wait until the broker has them."""
        for message_info in [self.client.publish(topic, payload, qos, retain) for topic, payload in messages]:
            wait_until(message_info.is_published, "the broker to take a message")

    def get_json_payloads(self, topic_suffix):
        """Return the decoded JSON payloads received so far on topics that end with `topic_suffix`."""
        return [json.loads(payload) for topic, payload in list(self.messages) if topic.endswith(topic_suffix)]
