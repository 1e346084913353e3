from pathlib import Path

from tests.support.broker import Peer, wait_until

SETTINGS = (Path(__file__).parents[2] / "systemd" / "mosquitto.conf").read_text()


def queue_gateway_messages(broker, count):
    with Peer(broker.port, "in", client_id="gateway"):
        pass
    with Peer(broker.port) as logger:
        logger.publish_messages([("in", "at QoS 0")], qos=0)
        logger.publish_messages(("in", str(number)) for number in range(count))
    return [b"at QoS 0", *(b"%d" % number for number in range(count))]


def collect_payloads(broker, last_payload):
    with Peer(broker.port, "in", client_id="gateway") as gateway:
        wait_until(lambda: ("in", last_payload) in gateway.messages, "the queue")
    return [payload for _, payload in gateway.messages]


def test_it_queues_beyond_the_default_and_through_a_restart(mosquitto):
    broker = mosquitto(SETTINGS)
    sent = queue_gateway_messages(broker, 2500)
    broker.stop()
    broker.start()
    assert collect_payloads(broker, sent[-1]) == sent


def test_what_was_saved_outlives_a_kill(mosquitto):
    broker = mosquitto(SETTINGS.replace("autosave_interval 60", "autosave_interval 1"))
    sent = queue_gateway_messages(broker, 10)
    # Once a second save has begun, the first is complete.
    saves = broker.log.read_text().count("Saving")
    wait_until(lambda: broker.log.read_text().count("Saving") >= saves + 2, "two saves")
    broker._process.kill()
    broker.stop()
    broker.start()
    assert collect_payloads(broker, sent[-1]) == sent
