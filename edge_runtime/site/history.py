"""The site file's `[history]` table: what a history file cannot say about itself."""

from fnmatch import fnmatchcase
from typing import Annotated, Literal, get_args
from zoneinfo import ZoneInfo

from msgspec import Meta
from msgspec.structs import asdict

from edge_runtime.site.values import Section

HEAD_LINES = 200  # a table's titles, its header and some readings must be within these

DateOrder = Literal["day-first", "month-first", "year-first"]
Delimiter = Literal[",", ";", "\t", "|", " ", "  "]  # the last two: at least that many spaces
TimeUse = Literal["time", "year", "month", "day", "day-of-year", "clock", "minute", "second", "offset"]
TIME_USES = get_args(TimeUse)
Use = Literal["value", "name", "unit", "state", "remark", "reader", "skip", TimeUse]


class Conventions(Section, frozen=True):
    """How to parse a history file. An omitted setting is detected from the file, or rejected as ambiguous."""

    encoding: str | None = None  # of a text file that is not in UTF-8, UTF-16 or Windows-1252
    timezone: ZoneInfo | None = None  # of times without an offset
    summer_time: bool | None = None  # false for a logger that stays on the zone's standard time
    dates: DateOrder | None = None
    decimal: Literal[".", ","] | None = None
    time_column: str | None = None
    name_columns: tuple[str, ...] | None = None  # one reading to a row: these columns name the channel
    skip_columns: tuple[str, ...] | None = None  # these are not read, and name no sensor
    headings: tuple[str, ...] | None = None  # for a file that has no header
    repeats: Literal["first"] | None = None  # of a channel's values for one time, however many there are

    def __post_init__(self) -> None:
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            raise ValueError(
                f'{self.encoding!r} is not a known encoding: write it like "cp1251" or "gbk"'
            ) from None


class FileConventions(Conventions, frozen=True, kw_only=True):
    """Conventions for the files whose names `match`."""

    match: str  # a file's name, with * and ? as wildcards


class Column(Section, frozen=True):
    """How to interpret one column of a table."""

    heading: str = ""
    use: Use = "value"
    channel: str | None = None  # by default the heading; it follows the cells of any `name` columns
    unit: str | None = None  # by default the one in the heading
    only: str | None = None  # rows that hold something else in this column are left out


class Description(Section, frozen=True):
    """How to read one table. Rows count from the top of the sheet, or from the end of the table before."""

    columns: tuple[Column, ...]
    files: tuple[str, ...] = ("*",)
    sheet: str = "*"
    delimiter: Delimiter = ","
    header_row: Annotated[int, Meta(ge=0, le=HEAD_LINES)] = 1  # 0 if there is none
    first_row: Annotated[int, Meta(ge=1, le=HEAD_LINES)] | None = None  # by default the one after the header
    dates: DateOrder | None = None
    decimal: Literal[".", ","] | None = None

    def __post_init__(self) -> None:
        if self.rows_above < self.header_row:
            raise ValueError("`first_row` must be below `header_row`")
        for group in self.groups:
            uses = {self.columns[index].use for index in group}
            if not ("time" in uses or uses >= {"year", "month", "day"} or uses >= {"year", "day-of-year"}):
                raise ValueError(
                    '`columns` needs one with use = "time", or a "year" with "month" and "day" or "day-of-year"'
                )

    @property
    def rows_above(self) -> int:
        """The number of rows before the first data row."""
        return self.first_row - 1 if self.first_row else self.header_row

    @property
    def groups(self) -> list[range]:
        """The columns that share their times. Where series stand side by side, each "time" starts a group."""
        starts = [0, *self.find_columns("time")[1:]]
        return list(map(range, starts, [*starts[1:], len(self.columns)], strict=True))

    def find_columns(self, *uses: str, within: range | None = None) -> list[int]:
        """Return the indices of the columns whose `use` is one of `uses`, optionally only those in `within`."""
        return [index for index in within or range(len(self.columns)) if self.columns[index].use in uses]


class History(Conventions, frozen=True):
    """The `[history]` table: default conventions, overrides by file, and descriptions of tables."""

    files: tuple[FileConventions, ...] = ()
    tables: tuple[Description, ...] = ()

    def resolve_conventions(self, name: str, stated_zone: ZoneInfo | None = None) -> Conventions:
        """Return the conventions for the file `name`.

        The first matching entry of `files` takes precedence, then `stated_zone` from the file itself, then this
        table.
        """
        entries = [asdict(entry) for entry in self.files if _is_match(name, entry.match)]
        settings = {key: getattr(self, key) for key in Conventions.__struct_fields__}
        for layer in ({"timezone": stated_zone}, *reversed(entries)):
            settings |= {key: layer[key] for key in settings if layer.get(key) is not None}
        return Conventions(**settings)

    def find_descriptions(self, name: str, sheet: str) -> list[Description]:
        """Return the entries of `tables` that match the file `name` and its `sheet`."""
        return [
            table
            for table in self.tables
            if _is_match(sheet, table.sheet) and any(_is_match(name, pattern) for pattern in table.files)
        ]


def _is_match(name: str, pattern: str) -> bool:
    return fnmatchcase(name.casefold(), pattern.casefold())
