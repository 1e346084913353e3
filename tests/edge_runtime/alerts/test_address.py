import html
import json
import re
import time
from unittest import mock

import pytest

from edge_runtime.alerts.address import Address
from edge_runtime.alerts.alert import AlertError
from edge_runtime.alerts.notification import Notification
from tests.support.alerting import create_server_tls, run_mail_server, run_webhook_server

MESSAGE = Notification(
    "ALARM Lac Noir: <b>P1</b> 12 °C", "Why: <script>alert(1)</script>\nBand: 1 to 2", "failure"
)


def test_e_mail_arrives_as_plain_text():
    with run_mail_server() as mailbox:
        assert Address(mailbox.url).send_notification(MESSAGE) == ""
    (mail,) = mailbox.received
    assert (mail["To"], mail["Subject"]) == ("duty@dam.example", MESSAGE.headline)
    assert mail.get_content_type() == "text/plain"
    assert mail.get_content().splitlines() == MESSAGE.body.splitlines()


def test_a_webhook_gets_json_and_its_failure_is_explained_without_the_secret(caplog):
    with run_webhook_server() as hook, caplog.at_level("DEBUG"):
        address = Address(hook.url)
        assert address.send_notification(MESSAGE) == ""
        hook.status = 503
        failure_reason = address.send_notification(MESSAGE)
    assert [(body["title"], body["message"], body["type"]) for body in hook.received] == [MESSAGE[:3]]
    assert "503" in failure_reason
    assert "s3cret" not in failure_reason + caplog.text


def test_a_service_that_is_slow_to_confirm_is_not_taken_to_have_failed():
    with run_webhook_server() as hook:
        hook.status = lambda _: time.sleep(4.5) or 200
        assert Address(hook.url).send_notification(MESSAGE) == ""


def test_e_mail_with_a_login_requires_a_trusted_server_certificate(tmp_path, monkeypatch):
    tls, trust = create_server_tls(tmp_path)
    with run_mail_server(tls) as mailbox:
        certificate_error = Address(mailbox.url).send_notification(MESSAGE)
        monkeypatch.setenv(*trust.popitem())
        wrong_password_error = Address(mailbox.url.replace("s3cret", "another")).send_notification(MESSAGE)
        assert (
            "CertVerification" in certificate_error,
            "Authentication" in wrong_password_error,
            mailbox.received,
        ) == (True, True, [])
        assert Address(mailbox.url).send_notification(MESSAGE) == ""
    assert [mail["Subject"] for mail in mailbox.received] == [MESSAGE.headline]


def test_an_sms_is_the_headline_with_the_action_only_if_all_of_it_fits():
    with run_webhook_server() as modem:
        address = Address(f"smseagle://token@{modem.host}/+15555550100")
        for action in ("Read it\nby hand.", "Open the outlet " + "only if " * 20):
            assert address.send_notification(MESSAGE._replace(action=action)) == ""
    texts = [body["params"]["message"] for body in modem.received]
    assert texts == [f"{MESSAGE.headline}. Read it by hand.", MESSAGE.headline]


def test_a_chat_gets_the_whole_message():
    with run_webhook_server() as chat:
        assert Address(f"mmost://{chat.host}/token").send_notification(MESSAGE) == ""
    (payload,) = chat.received
    assert payload["text"].splitlines() == [MESSAGE.headline, *MESSAGE.body.splitlines()]


@pytest.mark.parametrize(
    ("url", "expected_error"),
    [
        ("duty@dam.example", "no service"),
        ("mialto://user:s3cret@127.0.0.1", "no service"),
        ("https://127.0.0.1/s3cret", "jsons://"),
        ("json://", "not a valid JSON address"),
        ("twilio://s3cret", "not a valid Twilio address"),
        ("mailto://127.0.0.1?pass=s3cret&from=a@dam.example&to=duty.dam.example", "not a valid E-Mail"),
        ("mailto://127.0.0.1?from=a@dam.example&to=b@dam.example,c@dam.example", "a URL of their own"),
    ],
)
def test_a_wrong_address_is_refused_without_quoting_it(url, expected_error):
    with pytest.raises(AlertError, match=expected_error) as refusal:
        Address(url)
    assert "s3cret" not in str(refusal.value)


@pytest.mark.parametrize("max_length", [100, 140, 500, 1024])
def test_no_service_gets_half_of_an_action(max_length):
    action = "Open the bottom outlet only if the level still rises."
    body = "\n".join([*(f"Line {number}: words" for number in range(200)), f"Action: {action}"])
    with (
        run_webhook_server() as hook,
        mock.patch("apprise.plugins.custom_json.NotifyJSON.body_maxlen", max_length),
    ):
        for length in range(60, 161, 20):
            assert Address(hook.url).send_notification(Notification("A" * length, body, action=action)) == ""
    for text in (payload["message"] for payload in hook.received):
        assert len(text) <= max_length and ("Open" in text) == (action in text)
        assert max_length < 500 or action in text


def test_common_plugins_match_apprise_scheme_lookup():
    import apprise

    from edge_runtime.alerts.address import _COMMON_PLUGINS, _find_plugin_class

    for scheme in (scheme for schemes in _COMMON_PLUGINS.values() for scheme in schemes):
        assert _find_plugin_class(scheme) is apprise.NotificationManager()[scheme]


def test_telegram_gets_markup_characters_as_text_and_the_whole_action():
    action = "If level <crest-2m do NOT open the gates; if >crest open them."
    body = "\n".join([*(f"P{number} < 1 & > 2" for number in range(600)), f"Action: {action}"])
    with mock.patch("requests.post", return_value=mock.Mock(status_code=200, content=b"{}")) as post:
        address = Address("tgram://123456789:abcdefg_hijklmnop/100")
        assert address.send_notification(Notification("ALARM <P1>", body, action=action)) == ""
    (payload,) = (json.loads(call.kwargs["data"]) for call in post.call_args_list)
    displayed_text = html.unescape(re.sub("<[^>]*>", "", payload["text"])).replace("\xa0", " ")
    assert payload["parse_mode"] == "HTML" and len(payload["text"]) <= 4096
    assert "ALARM <P1>" in displayed_text and action in displayed_text


@pytest.mark.parametrize("option", ["retry=2", "optional=yes"])
def test_apprise_delivery_options_are_accepted_and_hide_no_failure(option):
    with run_webhook_server() as hook:
        hook.status = 503
        assert "503" in Address(f"{hook.url}?{option}").send_notification(MESSAGE)
