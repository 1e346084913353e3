"""Change the site file, or undo the last change. Only a signed order can, so `gateway.configure` has the handler."""

from datetime import tzinfo
from typing import Annotated, Self

from msgspec import Meta

from edge_runtime.actions.action import Action, Request
from edge_runtime.protocol.orders import MAX_EDITS, Edit


class ConfigureRequest(Request, frozen=True, kw_only=True, tag="configure"):
    """Request to apply `edits` to the site file."""

    edits: Annotated[list[Edit], Meta(min_length=1, max_length=MAX_EDITS)]

    def list_subjects(self) -> list[str]:
        """Return the channels whose settings change."""
        return list(dict.fromkeys(edit.key[1] for edit in self.edits if edit.key[0] == "channels"))

    def format_summary(self, zone: tzinfo) -> str:
        """Return each edit's key and values, with the routes' addresses masked."""
        from edge_runtime.updates.site_file import describe_edit  # imports tomlkit

        return f"change {'; '.join(map(describe_edit, self.edits))}"

    def build_on(self, earlier: Request) -> Self | None:
        """Return this request if `earlier` changes one of its keys. Its edits were made from the waiting values."""
        earlier_keys = (
            {edit.key for edit in earlier.edits} if isinstance(earlier, ConfigureRequest) else set()
        )
        return self if any(edit.key in earlier_keys for edit in self.edits) else None


class UndoConfigureRequest(ConfigureRequest, frozen=True, kw_only=True, tag="undo_configure"):
    """Request to undo the last change. `edits` are those that revert it, as the operator saw them."""


ACTIONS = [Action(ConfigureRequest, None), Action(UndoConfigureRequest, None)]
