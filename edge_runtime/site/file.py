"""Reads and validates the site file, which the trainer and the gateway share. Its values are trusted after that."""

import re
import tomllib
from datetime import UTC, tzinfo
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal
from zoneinfo import ZoneInfo

import msgspec
import numpy as np

from edge_runtime.errors import SiteError
from edge_runtime.readings import Mask, Times, Values
from edge_runtime.site.alerts import Alerts
from edge_runtime.site.channels import Channel, ChannelPeriod
from edge_runtime.site.events import EventModeSettings
from edge_runtime.site.formula import Formula, ProfileCall, parse_formula
from edge_runtime.site.gateway import GatewaySettings
from edge_runtime.site.history import History
from edge_runtime.site.page import PageSettings
from edge_runtime.site.profiles import MAX_PROFILES, Profile, ProfileFormula
from edge_runtime.site.sources import Source, check_sources
from edge_runtime.site.surveillance import (
    MAX_FAILURE_MODES,
    MAX_INSPECTION_ITEMS,
    FailureMode,
    InspectionItem,
)
from edge_runtime.site.values import Section, parse_value

FORMAT = 1
MAX_BYTES = 8 * 2**20
MAX_CHANNELS = 10_000
MAX_NAME = 200
# Python's TOML parser needs memory for the square of a dotted key's length, and a table for each dot.
MAX_KEY_PARTS = 32
MAX_DOTS = 500_000
_LONG_KEY = re.compile(
    rf"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){{{MAX_KEY_PARTS}}}"""
)
_NAMED_SECTIONS: dict[str, type[Section]] = {
    "channels": Channel,
    "inspection_items": InspectionItem,
    "failure_modes": FailureMode,
    "profiles": Profile,
}
Coordinates = Literal["east-north", "chainage-offset"]


class Site(Section, frozen=True, dict=True):
    """A validated site file."""

    name: str
    timezone: ZoneInfo
    channels: dict[str, Channel]
    format: int = FORMAT
    first_filling: ChannelPeriod | None = None
    history: History = msgspec.field(default_factory=History)
    sources: tuple[Source, ...] = ()
    gateway: GatewaySettings = msgspec.field(default_factory=GatewaySettings)
    alerts: Alerts = msgspec.field(default_factory=Alerts)
    page: PageSettings = msgspec.field(default_factory=PageSettings)
    event_mode: EventModeSettings = msgspec.field(default_factory=EventModeSettings)
    inspection_items: dict[str, InspectionItem] = msgspec.field(default_factory=dict)
    failure_modes: dict[str, FailureMode] = msgspec.field(default_factory=dict)
    profiles: dict[str, Profile] = msgspec.field(default_factory=dict)
    coordinates: Coordinates = "east-north"  # of each channel's `position`

    def __post_init__(self) -> None:
        if not _is_name(self.name) or set(self.name) & set("/+#"):
            raise ValueError(f"`name` goes into topics: use 1 to {MAX_NAME} characters, without / + or #")
        if len(self.channels) > MAX_CHANNELS:
            raise ValueError(f"`channels` has more than {MAX_CHANNELS} entries")
        if not self.points:
            raise ValueError('`channels` has no channel with role = "point"')
        if len(levels := self.get_channels_with_role("level")) > 1:
            raise ValueError(f'`channels` may have one role = "level", but has {", ".join(levels)}')
        if self.event_mode.flood_level is not None and not levels:
            raise ValueError('`event_mode.flood_level` needs a channel with role = "level"')
        for name, channel in self.channels.items():
            if not _is_name(name):
                raise ValueError(f"channels.{name!r}: a name needs 1 to {MAX_NAME} printable characters")
            for thermometer in channel.thermometers:
                source = self.channels.get(thermometer)
                if source is None or source.role == "point" or source.thermometers:
                    raise ValueError(
                        f"channels.{name}.calibration: the thermometer {thermometer!r} must be a "
                        "temperature or auxiliary channel with no thermometer of its own"
                    )
        for name, profile in self.profiles.items():
            try:
                profile.check_channels(self.channels)
            except ValueError as error:
                raise ValueError(f"profiles.{name}: {error}") from None
        for name, formula in self.formulas.items():
            for term in sorted(formula.inputs):
                if term not in self.channels or self.channels[term].formula:
                    raise ValueError(
                        f"channels.{name}.formula: {term!r} must be a channel with no formula of its own; "
                        "put a name in quotes if it has spaces or signs"
                    )
        check_sources(self.sources, self.channels)
        for key, names, max_count in (
            ("inspection_items", self.inspection_items, MAX_INSPECTION_ITEMS),
            ("failure_modes", self.failure_modes, MAX_FAILURE_MODES),
            ("profiles", self.profiles, MAX_PROFILES),
        ):
            if len(names) > max_count or not all(map(_is_name, names)):
                raise ValueError(
                    f"`{key}` may have {max_count} entries, each named by 1 to {MAX_NAME} printable characters"
                )

    def get_channels_with_role(self, role: str) -> list[str]:
        """Return the names of the channels that have `role`, in the file's order."""
        return [name for name, channel in self.channels.items() if channel.role == role]

    @cached_property
    def points(self) -> list[str]:
        """The names of the points, in the file's order."""
        return self.get_channels_with_role("point")

    @cached_property
    def derived(self) -> list[str]:
        """The names of the channels that have a formula."""
        return [name for name, channel in self.channels.items() if channel.formula]

    @cached_property
    def formulas(self) -> dict[str, Formula | ProfileFormula]:
        """The parsed formula of each derived channel, by name."""
        formulas: dict[str, Formula | ProfileFormula] = {}
        for name in self.derived:
            formula = parse_formula(self.channels[name].formula)
            try:
                formulas[name] = (
                    ProfileFormula(formula, self.profiles, self.channels)
                    if isinstance(formula, ProfileCall)
                    else formula
                )
            except ValueError as error:
                raise ValueError(f"channels.{name}.formula: {error}") from None
        return formulas

    def get_inputs(self, name: str) -> set[str]:
        """Return the channels that the formula of channel `name` reads, which are none unless it is derived."""
        return self.formulas[name].inputs if name in self.formulas else set()

    def get_formula_geometry(self, name: str) -> tuple[object, ...]:
        """Return the settings of the profile that the formula of channel `name` depends on, or () if there is none."""
        formula = self.formulas.get(name)
        return formula.geometry if isinstance(formula, ProfileFormula) else ()

    @cached_property
    def point_numbers(self) -> dict[str, int]:
        """Each point's index in `points`, by name."""
        return {name: number for number, name in enumerate(self.points)}

    @cached_property
    def sentinels(self) -> Values:
        """The error codes of all points, sorted."""
        return np.array(sorted({code for name in self.points for code in self.channels[name].sentinels}))

    def is_filling(self, times: Times) -> Mask:
        """Return which of `times` are within `first_filling`."""
        if not (period := self.first_filling):
            return np.zeros(len(times), bool)
        return (times >= period.since) & (times <= period.until)

    @cached_property
    def loads(self) -> list[str]:
        """The names of the loads, in the file's order."""
        return [name for name, channel in self.channels.items() if channel.is_load]

    @cached_property
    def load_inputs(self) -> frozenset[str]:
        """The loads, and the thermometers that their calibration reads."""
        return frozenset(self.loads).union(*(self.channels[name].thermometers for name in self.loads))


def read_site(path: Path) -> Site:
    """Read and validate the site file at `path`. Raises SiteError, which names the path and the key."""
    try:
        return _convert_site(read_toml(path), path.absolute().parent)
    except SiteError as error:
        raise SiteError(f"{path}: {error}") from None


def parse_site(text: str, directory: Path = Path()) -> Site:
    """Parse and validate a site file's `text`. Paths in it are relative to `directory`. Raises SiteError."""
    return _convert_site(parse_toml(text), directory)


def read_toml(path: Path) -> dict[str, Any]:
    """Read the tables of a settings file. Raises SiteError; the caller adds the file's name to its message."""
    with path.open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise SiteError(f"it is larger than {MAX_BYTES // 2**20} MiB: is it the right file?")
    try:
        return parse_toml(content.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise SiteError(f"line {line} is not UTF-8, as TOML must be: save it as UTF-8") from None


def parse_toml(text: str) -> dict[str, Any]:
    """Parse TOML `text`. Raises SiteError if it is invalid, and before parsing if it would exhaust the parser."""
    if text.count(".") > MAX_DOTS:
        raise SiteError(f"it has more than {MAX_DOTS:,} dots: is it the right file?")
    if long_key := _LONG_KEY.search(text):
        line = text.count("\n", 0, long_key.start()) + 1
        raise SiteError(f"line {line} has a key of more than {MAX_KEY_PARTS} parts")
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:  # a number with thousands of digits is a plain ValueError
        raise SiteError(f"not valid TOML: {error}") from None


def _convert_site(tables: dict[str, Any], directory: Path) -> Site:
    if tables.get("format", FORMAT) != FORMAT:
        raise SiteError(f"`format` is {tables['format']!r}, but this damsight reads format {FORMAT}")
    zone = convert_table(tables.get("timezone", "UTC"), ZoneInfo, "timezone", UTC, directory)
    for key, section_type in _NAMED_SECTIONS.items():
        if isinstance(sections := tables.get(key), dict):
            # One at a time, because msgspec leaves a dictionary's key out of its messages.
            tables[key] = {
                name: convert_table(table, section_type, f"{key}.{name}", zone, directory)
                for name, table in sections.items()
            }
    site = convert_table(tables, Site, "", zone, directory)
    route_names = {route.name for route in site.alerts.routes}
    for name, mode in site.failure_modes.items():
        # Not in `Site`, since a published description has no routes.
        try:
            mode.check_references(site.channels, site.inspection_items, route_names)
        except ValueError as error:
            raise SiteError(f"failure_modes.{name}: {error}") from None
    return site


def convert_table[T](value: Any, target_type: type[T], key: str, zone: tzinfo, directory: Path) -> T:
    """Convert the TOML `value` to `target_type`. Raises SiteError with the path of the invalid key, below `key`.

    Dates are taken in `zone`, and paths are relative to `directory`.
    """
    try:
        return msgspec.convert(
            value, target_type, dec_hook=partial(parse_value, zone=zone, directory=directory)
        )
    except msgspec.ValidationError as error:
        problem, _, inner = str(error).partition(" - at `$")
        key_path = (key + inner.rstrip("`")).lstrip(".")
        problem = problem.replace("Object contains unknown field", "unknown key")
        problem = problem.replace("Object missing required field", "missing key")
        problem = problem.replace("Invalid enum value", "unknown choice")
        raise SiteError(f"{key_path}: {problem}" if key_path else problem) from None


def _is_name(text: str) -> bool:
    return 0 < len(text) <= MAX_NAME and text.isprintable()
