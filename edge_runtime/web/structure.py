"""The routes of the views that show several channels: comparison, response, profile and plan."""

from typing import Any, get_args

import numpy as np
from bottle import request

from edge_runtime.errors import DamsightError
from edge_runtime.site.file import Site
from edge_runtime.site.profiles import Accumulation, Component
from edge_runtime.store.archive import FOREVER, Archive
from edge_runtime.times import NEVER
from edge_runtime.views.comparison import build_comparison
from edge_runtime.views.plan import build_projections
from edge_runtime.views.profile import DEFAULT_AGES, build_profile_view
from edge_runtime.views.response import build_response
from edge_runtime.views.source import ArchiveSource
from edge_runtime.web.query import parse_integer, parse_period
from edge_runtime.web.source import PageSource
from edge_runtime.web.views import read_zones

MAX_PROFILE_DATES = 12
DECIMALS = 6  # a micrometre in metres; further digits only lengthen the response


def add_structure_routes(app: Any, source: PageSource) -> None:
    """Add to `app` the GET routes `/api/structure`, `/api/comparison`, `/api/response` and `/api/profile`."""
    for path, build_view in (
        ("structure", _describe_structure),
        ("comparison", _compare_channels),
        ("response", _get_response),
        ("profile", _get_profile),
    ):

        def handle_request(build_view: Any = build_view) -> object:
            with source.open_archive() as archive:
                return _to_builtins(build_view(source.site, archive))

        app.get(f"/api/{path}", callback=handle_request)


def _describe_structure(site: Site, archive: Archive) -> object:
    return {"projections": build_projections(site, site.points), **_list_groups(site, archive)}


def _list_groups(site: Site, archive: Archive) -> dict[str, dict[str, list[str]]]:
    """Return the channels of each zone, failure mode and profile, under the query parameter that selects it."""
    zones: dict[str, list[str]] = {}
    for point, zone in read_zones(site, archive).items():
        zones.setdefault(zone, []).append(point)
    modes = {name: list(mode.channels) for name, mode in site.failure_modes.items() if mode.channels}
    profiles = {name: [*profile.names, *profile.paired_names] for name, profile in site.profiles.items()}
    return {"zone": zones, "mode": modes, "profile": profiles}


def _compare_channels(site: Site, archive: Archive) -> object:
    query = request.query.decode()
    names = query.getall("channel")
    for key, groups in _list_groups(site, archive).items():
        for group in query.getall(key):
            names = [*names, *groups[_require_name(group, groups, key.replace("mode", "failure mode"))]]
    names = [_require_name(name, site.channels, "channel") for name in dict.fromkeys(names)]
    first, last = _clip_period(archive, names, *parse_period())
    first = max(first, last - max(0, parse_integer("duration", FOREVER)))
    comparison = build_comparison(ArchiveSource(site, archive), names, first, last)
    return comparison._asdict() | {"first": first, "last": last}


def _get_response(site: Site, archive: Archive) -> object:
    name = _require_name(request.query.channel, site.channels, "channel")
    return build_response(site, ArchiveSource(site, archive), name, *parse_period())


def _get_profile(site: Site, archive: Archive) -> object:
    name = _require_name(request.query.name, site.profiles, "profile")
    texts = request.query.getall("at")
    if len(texts) > MAX_PROFILE_DATES or not all(text.removeprefix("-").isdecimal() for text in texts):
        raise DamsightError(
            f"`at` must be a time in milliseconds, and may be given {MAX_PROFILE_DATES} times"
        )
    last = _clip_period(archive, site.profiles[name].names, NEVER, FOREVER)[1]
    return build_profile_view(
        site,
        ArchiveSource(site, archive),
        name,
        [max(NEVER, min(int(text[:20]), last)) for text in texts] or [last - age for age in DEFAULT_AGES],
        base=min(parse_integer("base", last), last) if "base" in request.query else None,
        accumulation=_require_name(
            request.query.accumulation or "cumulative", get_args(Accumulation), "accumulation"
        ),
        component=_require_name(request.query.component or "resultant", get_args(Component), "component"),
    )


def _clip_period(archive: Archive, names: list[str], first: int, last: int) -> tuple[int, int]:
    """Clip `first` and `last` to the times at which any of `names` can have rows, or return (0, -1)."""
    ranges = [archive.clip_time_range(name, first, last) for name in names]
    starts, ends = zip(*([(start, end) for start, end in ranges if start <= end] or [(0, -1)]), strict=True)
    return min(starts), max(ends)


def _require_name(name: str, known_names: Any, kind: str) -> Any:
    if name not in known_names:
        raise DamsightError(f"this site has no {kind} {name[:200]!r}")
    return name


def _to_builtins(value: Any) -> Any:
    """Convert named tuples to dictionaries, and arrays to lists, recursively."""
    if isinstance(value, np.ndarray):
        with np.errstate(over="ignore"):
            return value.round(DECIMALS).tolist()
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict):
        return {key: _to_builtins(item) for key, item in value.items()}
    return list(map(_to_builtins, value)) if isinstance(value, list) else value
