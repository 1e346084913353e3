from contextlib import closing

import pytest

from edge_runtime.alerts.notification import Notification
from edge_runtime.alerts.notifier import Notifier, build_recipients
from edge_runtime.store.database import Database
from edge_runtime.store.outbox import Outbox
from tests.support.alerting import NOW, build_route_toml, build_site, run_webhook_server
from tests.support.broker import wait_until

DUTY = "to duty/1"


@pytest.fixture
def outbox(tmp_path):
    with closing(Database(tmp_path / "db", write=True)) as database:
        yield Outbox(database)


def run_notifier_until(notifier, outbox, predicate):
    """Run deliveries until `predicate` is true, and return the logged events."""
    events = []

    def poll_notifier():
        notifier.start_deliveries(outbox)
        events.extend(entry.event for entry in notifier.collect_results(outbox, NOW))
        return predicate()

    wait_until(poll_notifier)
    return events


def test_messages_are_retried_in_order_after_a_service_failure(outbox):
    with run_webhook_server() as hook:
        notifier, hook.status = (
            Notifier(build_recipients(build_site(build_route_toml("duty", hook.url)).alerts), lambda: None),
            503,
        )
        for headline in "ABC":
            notifier.enqueue_message(outbox, DUTY, Notification(headline, "body"))
        assert run_notifier_until(notifier, outbox, lambda: hook.tries == 2 and not notifier.is_sending) == [
            "not sent"
        ]
        assert "503" in notifier.delivery_errors[DUTY]
        hook.status = 200
        assert run_notifier_until(notifier, outbox, lambda: not outbox.count_pending()) == ["sent"] * 3
    assert ([body["title"] for body in hook.received], notifier.delivery_errors) == (["A", "B", "C"], {})


def test_a_permanently_rejected_message_does_not_block_later_ones(outbox):
    with run_webhook_server() as hook:
        hook.status = lambda body: 400 if body["title"] == "odd" else 200
        notifier = Notifier(
            build_recipients(build_site(build_route_toml("duty", hook.url)).alerts), lambda: None
        )
        for headline in ("odd", "ALARM"):
            notifier.enqueue_message(outbox, DUTY, Notification(headline, "body"))
        run_notifier_until(notifier, outbox, lambda: outbox.count_pending() == {DUTY: 1})
    assert [body["title"] for body in hook.received] == ["ALARM"]
