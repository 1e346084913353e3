"""`damsight declare-event`."""

from export.commands._events import build_event_command

command = build_event_command("declare-event")
