"""Which orders a gateway admits."""

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_runtime.protocol.orders import ORDER_VALIDITY_PERIOD, Order
from edge_runtime.protocol.release import RejectedError
from edge_runtime.updates import orders, trust
from edge_runtime.updates.orders import OrderHistory, OrderOutcome, admit_order
from tests.support.releases import SigningKey


def test_only_an_operators_unchanged_order_for_this_site_is_admitted(tmp_path):
    operator, other = SigningKey(tmp_path / "operator"), SigningKey(tmp_path / "other")
    valid_envelope = operator.sign_order("alto", "duty", "act", {"verb": "acknowledge"})
    assert admit_order([operator.public_key], "alto", valid_envelope)[1].by == "duty"
    for operators, site, envelope, expected_message in [
        ([], "alto", valid_envelope, "start it with --operator"),
        ([other.public_key], "alto", valid_envelope, "is not one that this gateway was given"),
        ([operator.public_key], "baixo", valid_envelope, "for the site 'alto'"),
        (
            [operator.public_key],
            "alto",
            valid_envelope.replace(b"duty", b"boss"),
            "changed after it was signed",
        ),
        ([operator.public_key], "alto", operator.sign_release("alto", b"model").envelope, "no order"),
    ]:
        with pytest.raises(RejectedError, match=expected_message):
            admit_order(operators, site, envelope)
    with pytest.raises(RejectedError, match="does not understand it"):
        trust.admit_statement(
            trust.apply_trust_anchor(trust.Trust(), [operator.public_key]), "alto", valid_envelope
        )


@given(st.lists(st.tuples(st.integers(1, 12), st.sampled_from("ab")), max_size=40))
def test_no_order_is_executed_twice_in_any_arrival_order(arrivals):
    history, executed = OrderHistory(), []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(orders, "MAX_HISTORY_LENGTH", 3)
        for counter, id_ in arrivals:
            order = Order(site="alto", counter=counter, by="duty", request="act", arguments={})
            if history.get_outcome(order, id_):
                continue
            try:
                history.check_order_age(order, now=5)
                executed.append((counter, id_))
            except RejectedError:
                assert len({later for later, _ in executed if later > counter}) >= 3
            stored = msgspec.msgpack.encode(history.copy_with_outcome(order, id_, OrderOutcome(True, "")))
            history = msgspec.msgpack.decode(stored, type=OrderHistory)
    assert len(executed) == len(set(executed))


def test_order_expires_after_its_validity_period():
    order = Order(site="alto", counter=1, by="duty", request="act", arguments={})
    OrderHistory().check_order_age(order, now=ORDER_VALIDITY_PERIOD)
    with pytest.raises(RejectedError, match="more than 14 days"):
        OrderHistory().check_order_age(order, now=ORDER_VALIDITY_PERIOD + 2)
