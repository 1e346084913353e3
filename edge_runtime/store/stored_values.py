"""Named, typed values in the database's key-value table, `facts`.

Every key is defined in this package: here, unless only one other module of the package uses it.
"""

from dataclasses import dataclass
from typing import Any

import msgspec

from edge_runtime.protocol.orders import Edit
from edge_runtime.store.database import Database, compress_blob, decompress_blob


@dataclass(frozen=True)
class StoredValue[T]:
    """The key of one stored value. `value_type` is its msgspec type, and `default` applies while none is stored."""

    name: str
    value_type: Any
    default: T

    def read_value(self, database: Database) -> T:
        """Return the value stored in `database`, or a copy of `default`."""
        stored = database.query_scalar("SELECT value FROM facts WHERE name = ?", self.name)
        # The default is decoded too, so that the caller gets a copy that it may change.
        content = msgspec.msgpack.encode(self.default) if stored is None else decompress_blob(stored)
        value: T = msgspec.msgpack.decode(content, type=self.value_type)
        return value

    def write_value(self, database: Database, value: T) -> None:
        """Store `value` in `database`, without a disk write if it is unchanged. None deletes it."""
        if value is None:
            database.execute("DELETE FROM facts WHERE name = ?", [self.name])
            return
        database.execute(
            "INSERT INTO facts VALUES (?, ?) ON CONFLICT DO UPDATE SET value = excluded.value "
            "WHERE value != excluded.value",
            (self.name, compress_blob(msgspec.msgpack.encode(value))),
        )


@dataclass(frozen=True)
class StoredStruct:
    """The key of an optional struct whose class is defined in a layer above the store."""

    name: str

    def read_struct[T: msgspec.Struct](self, database: Database, struct_type: type[T]) -> T | None:
        """Return the struct stored in `database`, decoded as `struct_type`, or None."""
        return StoredValue[T | None](self.name, struct_type | None, None).read_value(database)

    def write_struct(self, database: Database, struct: msgspec.Struct | None) -> None:
        """Store `struct` in `database`. None deletes it."""
        StoredValue[object](self.name, object, None).write_value(database, struct)


class ModelStatus(msgspec.Struct, frozen=True):
    """The fields of `Status` that describe the running model."""

    model: str
    model_sha256: str
    model_trained_until: int
    model_due: int


TIMEZONE = StoredValue[str]("timezone", str, "UTC")
BROKERS = StoredValue[list[str]]("brokers", list[str], [])  # the outbox's destinations for MQTT
ZONES = StoredValue[dict[str, str]]("zones", dict[str, str], {})  # by point
# Descriptions, by point.
TRENDS = StoredValue[dict[str, dict[str, str]]]("trends", dict[str, dict[str, str]], {})
MODEL = StoredValue[ModelStatus | None]("model", ModelStatus | None, None)
DROPPED = StoredValue[int]("dropped", int, 0)  # how many readings retention has dropped

# Alerting
ARRIVAL_STATISTICS = StoredValue[bytes | None]("habits", bytes | None, None)
MODELLED_POINTS = StoredValue[list[str]]("modelled", list[str], [])  # covered by any model so far
FIRST_START_TIME = StoredValue[int | None]("started", int | None, None)
SCHEDULED_SINCE = StoredValue[dict[str, int]]("scheduled_since", dict[str, int], {})  # by item or channel
LEVEL_RECORD = StoredStruct("level_record")
SEEDING = StoredStruct("seeding")
WITHOUT_MODEL_SINCE = StoredValue[int | None]("without_model_since", int | None, None)

# Ingestion and forwarding
SUBSCRIBED_TOPICS = StoredValue[list[str]]("topics", list[str], [])  # of the persistent broker session
BROKER_SESSION = StoredValue[str]("broker_session", str, "")  # its broker and client id
# The start of the period that a lost session may lack.
SESSION_GAP_START = StoredValue[int]("session_gap_start", int, 0)
# From the last stored message to the reconnection, until the backlog of that period has been checked.
UNCHECKED_OUTAGE = StoredValue[tuple[int, int] | None]("unchecked_outage", tuple[int, int] | None, None)
DECODER_STATE = StoredValue[bytes | None]("unread", bytes | None, None)  # input that cannot be decoded yet
PENDING_DERIVATIONS = StoredValue[dict[str, int]]("underived", dict[str, int], {})  # start time by channel
LAST_FORWARDED_ENTRY = StoredValue[int | None]("log_forwarded", int | None, None)  # its number

# Operators' changes
ChannelChange = tuple[str, int | None, str, str]  # (channel, reading time or None, operator, note)
FlatSettings = dict[tuple[str, str], str]  # (channel or "", key) -> formatted value
PENDING_REEVALUATIONS = StoredValue[list[ChannelChange]]("to_reconsider", list[ChannelChange], [])
ValueChange = tuple[str, int, float | None, float | None]  # (channel, reading time, old value, new value)
# Made while the gateway was stopped, to channels that have no scores.
UNSEEN_CHANGES = StoredValue[list[ValueChange]]("unseen_changes", list[ValueChange], [])
SITE_FILE_KEYS = StoredValue[FlatSettings | None]("site_file_keys", FlatSettings | None, None)
EDITOR = StoredValue[tuple[str, str] | None]("editor", tuple[str, str] | None, None)  # (operator, note)
UNDO_STACK = StoredValue[list[list[Edit]]]("undo_site_file", list[list[Edit]], [])  # newest last


def get_order_history_key(operator_key: str) -> StoredStruct:
    """Return the key of the outcomes of the orders that `operator_key` signed."""
    return StoredStruct(f"orders of {operator_key}")


def get_logged_report_key(report_name: str) -> StoredValue[str]:
    """Return the key of the id and outcome that were last logged for the update report `report_name`."""
    return StoredValue(f"logged {report_name}", str, "")
