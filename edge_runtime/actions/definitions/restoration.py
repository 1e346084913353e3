"""Return to a gateway what it has lost. Only a hub sends this order, and `gateway.restoration` has the handler."""

from datetime import tzinfo

from edge_runtime.actions.action import Action, Request


class RestoreRequest(Request, frozen=True, kw_only=True, tag="restore"):
    """Request to add `content`, an encoded `alerts.restored_data.RestoredData` that `note` describes."""

    content: bytes

    def format_summary(self, zone: tzinfo) -> str:
        """Return the description of the content."""
        return f"restore {self.note}"


ACTIONS = [Action(RestoreRequest, None, has_page_route=False)]
