"""The order of a rollout, over a real broker, with stub gateways that report preset outcomes."""

import json
from contextlib import contextmanager

import pytest

from edge_runtime.protocol.release import Release, Report, UpdateStatus, compute_envelope_id
from edge_runtime.protocol.status import Status
from export.release.orders import ReleaseError, select_rollback_target
from tests.support.broker import Peer, wait_until
from tests.support.hub import build_heartbeat
from tests.support.releases import SigningKey, edit_model_file, run_damsight

SITES = [f"dam{number}" for number in range(7)]


@pytest.fixture
def key(tmp_path):
    return SigningKey(tmp_path / "key")


@pytest.fixture(scope="module")
def models(dam, tmp_path_factory):
    directory = tmp_path_factory.mktemp("models")
    for site in SITES:
        (directory / site).write_bytes(edit_model_file(dam.model, site=site))
    return [directory / site for site in SITES]


@contextmanager
def run_stub_gateways(broker, **outcomes):
    """Report `outcomes[site]`, by default `activated`, for each release. Yield the sites in order of delivery."""
    reached = []

    def answer_release(client, _, message):
        site = message.topic.split("/")[1]
        if message.payload:
            reached.append(site)
            if outcome := outcomes.get(site, "activated"):
                update_state = UpdateStatus(
                    release=Report(compute_envelope_id(message.payload), outcome, "for its reason")
                )
                client.publish(*build_heartbeat(site, updates=update_state), retain=True)

    with Peer(broker.port, "damsight/+/release/model") as peer:
        peer.client.on_message = answer_release
        peer.publish_messages(
            [build_heartbeat(site) for site in SITES if outcomes.get(site, True)], retain=True
        )
        yield reached


def read_retained_messages(broker):
    with Peer(broker.port, "damsight/+/release/#", "end") as peer:
        peer.publish_messages([("end", b"1")])
        wait_until(lambda: peer.get_json_payloads("end"))
    return {topic: payload for topic, payload in peer.messages if topic != "end"}


def test_waves_grow_and_an_offline_site_goes_last(broker, key, models):
    with run_stub_gateways(broker, dam0=None) as reached:
        output = run_damsight(
            "publish", *models, "--key", key.file, "--broker", broker.url, "--timeout", "2s", status=3
        )
    assert reached == [*SITES[1:], "dam0"]
    assert [line[:11] for line in output.splitlines() if "wave" in line] == [
        f"A wave of {n}" for n in (1, 4, 2)
    ]
    assert "Activated at 6 of 7 sites" in output and "no verdict yet from dam0" in output


@pytest.mark.parametrize("outcome", ["refused", "rolled_back"])
def test_a_failure_stops_the_roll_out(mosquitto, key, models, outcome):
    broker = mosquitto()
    with run_stub_gateways(broker, dam2=outcome) as reached:
        output = run_damsight("publish", *models, "--key", key.file, "--broker", broker.url, status=1)
    assert reached[:3] == SITES[:3] and len(reached) <= 5
    assert f"dam2: {outcome.replace('_', ' ')}: for its reason" in output
    assert "nothing was sent to" in output and output.endswith("dam5, dam6\n")
    assert any("/dam2/" in topic for topic in read_retained_messages(broker)) == (outcome != "refused")


def test_an_unanswered_wave_stops_the_rollout(broker, key, models):
    output = run_damsight(
        "publish", *models, "--key", key.file, "--broker", broker.url, "--timeout", "1s", status=3
    )
    assert "nothing was sent to dam1, dam2" in output
    assert {topic.split("/")[1] for topic in read_retained_messages(broker)} == {"dam0"}


def test_a_wave_in_which_no_present_site_finishes_stops_it_too(broker, key, models):
    with run_stub_gateways(broker, **dict.fromkeys(SITES[1:5], "checking")) as reached:
        run_damsight(
            "publish", *models, "--key", key.file, "--broker", broker.url, "--timeout", "2s", status=3
        )
    assert reached == SITES[:5]


def test_a_release_clears_away_the_one_that_it_replaces(broker, dam, key, models, tmp_path):
    (other := tmp_path / "other").write_bytes(edit_model_file(dam.model, {"more": b""}, site="dam0"))
    for model in (models[0], other):
        run_damsight("publish", model, "--key", key.file, "--broker", broker.url, "--no-wait")
    retained_messages = read_retained_messages(broker)
    statement = json.loads(retained_messages.pop("damsight/dam0/release/model"))["statement"]
    parts = [
        retained_messages.pop(f"damsight/dam0/release/parts/{statement['sha256']}/{n}")
        for n in range(len(retained_messages))
    ]
    assert b"".join(parts) == other.read_bytes()


@pytest.mark.parametrize(
    ("options", "status", "expected_message"),
    [
        ([], 2, "say where to send it"),
        (["--broker", "mqtt://0.0.0.0:{}"], 1, "needs TLS"),
        (["--broker", "mqtt://127.0.0.1:{}", "--no-wait"], 2, "cannot stop the roll-out"),
        (["--out", "unused", "--accept", "abc"], 1, "give your name with --by"),
    ],
)
def test_invalid_options_are_refused_before_anything_is_signed(
    broker, key, models, options, status, expected_message
):
    options = [option.format(broker.port) for option in options]
    assert expected_message in run_damsight(
        "publish", *models[:2], "--key", key.file, *options, status=status
    )
    assert not key.file.with_name("signing.key.counter").exists()


@pytest.mark.parametrize(("refused", "target"), [("an earlier one", "a" * 64), ("this one", "b" * 64)])
def test_a_roll_back_tells_an_unheard_release_from_a_refused_one(broker, key, models, refused, target):
    delivery_arguments, topic = (
        ("--key", key.file, "--broker", broker.url, "--no-wait"),
        "damsight/dam0/release/model",
    )
    run_damsight("publish", models[0], *delivery_arguments)
    release_id = compute_envelope_id(read_retained_messages(broker)[topic]) if refused == "this one" else "0"
    update_state = UpdateStatus(earlier=("b" * 64,), refusal=Report(release_id, "refused", "unknown key"))
    with Peer(broker.port) as gateway:
        gateway.publish_messages(
            [build_heartbeat("dam0", model_sha256="a" * 64, updates=update_state)], retain=True
        )
    run_damsight("rollback", "dam0", *delivery_arguments)
    assert json.loads(read_retained_messages(broker)[topic])["statement"]["sha256"] == target


def test_a_roll_back_first_undoes_what_has_yet_to_take_effect():
    def build_status(**update_state):
        return Status(site="alto", model_sha256="running", updates=UpdateStatus(counter=5, **update_state))

    def build_release(counter, size=10):
        return Release(site="alto", counter=counter, sha256="named", size=size)

    assert select_rollback_target("alto", build_status(earlier=("before",)), build_release(5)) == "before"
    assert select_rollback_target("alto", build_status(earlier=("before",)), build_release(6)) == "running"
    assert (
        select_rollback_target("alto", build_status(release=Report("1", "waiting")), build_release(5))
        == "running"
    )
    assert (
        select_rollback_target("alto", build_status(earlier=("before",)), build_release(6, size=0)) == "named"
    )
    for unknown, expected_message in ((None, "knows no gateway"), (build_status(), "no earlier model")):
        with pytest.raises(ReleaseError, match=expected_message):
            select_rollback_target("alto", unknown, None)
