"""Cancel an order that waits for the gateway. `gateway.orders` has the handler, and `damsight cancel` sends it."""

from datetime import tzinfo
from typing import Annotated

from msgspec import Meta

from edge_runtime.actions.action import Action, Request
from edge_runtime.protocol.orders import OrderId

MAX_SUMMARY_LENGTH = 200


class CancelRequest(Request, frozen=True, kw_only=True, tag="cancel"):
    """Request never to execute the order with the id `order`. `summary` repeats what that order asks for."""

    order: OrderId
    summary: Annotated[str, Meta(max_length=MAX_SUMMARY_LENGTH)] = ""

    def format_summary(self, zone: tzinfo) -> str:
        """Return the cancelled order's summary, or else its id."""
        return f"cancel “{self.summary}”" if self.summary else f"cancel the order {self.order}"


ACTIONS = [Action(CancelRequest, None)]
