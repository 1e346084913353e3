"""`damsight configure`."""

from typing import Any

import click

from export.commands._orders import EXIT_STATUS_HELP, OrderDispatcher, add_order_options


@click.command(epilog=EXIT_STATUS_HELP)
@click.argument("site")
@click.argument("assign", nargs=-1, metavar="[SETTING]...")
@click.option(
    "--append", multiple=True, metavar="SETTING", help="Add an entry to a list, such as a calibration."
)
@click.option("--remove", multiple=True, metavar="KEY", help="Remove a key, a channel or a route.")
@click.option("--undo", is_flag=True, help="Take back the latest change that was made by order.")
@click.option("--yes", is_flag=True, help="Send it without asking.")
@add_order_options(needs_note=False)
def command(
    assign: tuple[str, ...],
    append: tuple[str, ...],
    remove: tuple[str, ...],
    undo: bool,
    yes: bool,
    **route: Any,
) -> None:
    """Change a site file's channels, limits, calibrations and routes, by a signed order.

    A SETTING is a line of TOML, like 'channels.P1.limits.high = 120'. The difference is shown before anything is
    sent. Without a change, it lists the settings that an order may change.
    """
    from edge_runtime.actions.definitions.settings import ConfigureRequest, UndoConfigureRequest
    from edge_runtime.protocol.release import replace_unprintable
    from edge_runtime.updates.site_file import describe_edit
    from export.release.site_changes import NOTHING_TO_UNDO, build_edits, decode_settings, format_settings
    from export.release.waiting_orders import apply_waiting_edits

    dispatcher, has_changes = OrderDispatcher(**route), any((assign, append, remove))
    if undo and has_changes:
        raise click.UsageError("--undo cannot be combined with other changes")
    if (undo or has_changes) and not dispatcher.note:
        raise click.UsageError("say why with --note")
    with dispatcher.open_sender() as sender:
        waiting = [entry for entry in sender.waiting_orders if entry.id != dispatcher.replaced_id]
        settings = apply_waiting_edits(decode_settings(dispatcher.site, sender.settings), waiting)
    if not (undo or has_changes):
        click.echo("\n".join(map(replace_unprintable, format_settings(settings))))
        for entry in waiting:
            if isinstance(entry.request, ConfigureRequest):
                click.echo(f"# Included above, but still waiting as the order {entry.id}: {entry.summary}")
        return
    if not (edits := settings.undo if undo else build_edits(settings, assign, append, remove)):
        raise click.ClickException(NOTHING_TO_UNDO)
    click.echo("\n".join(replace_unprintable(describe_edit(edit)) for edit in edits))
    if not yes:  # the prompt can outlast a connection, so reconnect afterwards
        click.confirm(f"Send this to {dispatcher.site}?", abort=True)
    with dispatcher.open_sender() as sender:
        request_type = UndoConfigureRequest if undo else ConfigureRequest
        dispatcher.send_order(sender, request_type(edits=edits, by=dispatcher.by, note=dispatcher.note or ""))
