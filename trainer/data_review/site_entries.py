"""Turns findings into `exclude`, `calibration` and `shifts` entries, and writes chosen ones into a site file."""

import shutil
from collections import defaultdict
from collections.abc import Collection, Sequence
from datetime import datetime, tzinfo
from pathlib import Path
from typing import Any, get_args

from msgspec.structs import fields, replace

from edge_runtime.errors import SiteError
from edge_runtime.files import replace_atomically
from edge_runtime.protocol.orders import Edit
from edge_runtime.site.channels import Calibration
from edge_runtime.site.file import Site, parse_site, parse_toml
from edge_runtime.times import to_datetime
from edge_runtime.updates.site_file import apply_edits, format_toml_value
from trainer.data_review.finding import DataFinding, FindingKind
from trainer.data_review.review import SHIFT_KINDS


def format_site_lines(site: Site, findings: Sequence[DataFinding]) -> list[str]:
    """Return, for each of `findings`, the line for its channel's table, or "" for a gap.

    A `shifts` line lists all the point's shifts, since it stops training from searching for others. A `calibration`
    line has only the entries that are new or changed.
    """
    shift_times = _collect_shift_times(site, findings)
    lines = []
    for finding in findings:
        entries: list[Any]
        if finding.kind in SHIFT_KINDS:
            key, entries = "shifts", shift_times[finding.channel]
        elif finding.kind == "unit":
            key, entries = "calibration", list(_rescale_calibration(site, finding).values())
        else:
            key, entries = "exclude", [_build_exclusion(finding, site.timezone)]
        lines.append("" if finding.kind == "gap" else f"{key} = {format_toml_value(entries)}")
    return lines


def select_findings(findings: Sequence[DataFinding], choices: Collection[str]) -> list[DataFinding]:
    """Return the `findings` whose id or kind is in `choices`, without the gaps, which have no entry.

    Raise `SiteError` for a choice that is neither a kind nor the id of one of `findings`.
    """
    editable = [finding for finding in findings if finding.kind != "gap"]
    kinds = [kind for kind in get_args(FindingKind) if kind != "gap"]
    if unknown := set(choices) - {*kinds, *(finding.id for finding in editable)}:
        raise SiteError(
            f"{min(unknown)!r} is neither a kind ({', '.join(kinds)}) nor the id of a finding with a site file "
            "entry. A finding that the site file already explains is no longer found."
        )
    return [finding for finding in editable if finding.id in choices or finding.kind in choices]


def write_findings(
    path: Path, findings: Sequence[DataFinding], choices: Collection[str]
) -> list[DataFinding]:
    """Write the entries of the `findings` that `choices` names into the site file at `path`, and return those findings.

    The file's comments and other entries are kept. Raise `SiteError`, and change nothing, for an unknown choice or
    if the result would be invalid.
    """
    chosen, text = select_findings(findings, choices), path.read_bytes().decode("utf-8-sig")
    shifted_names = {finding.channel for finding in chosen if finding.kind in SHIFT_KINDS}
    # Each conversion is composed with the calibration that the one before has written.
    for finding in (finding for finding in chosen if finding.kind == "unit"):
        site = parse_site(text, path.parent)
        written = parse_toml(text)["channels"][finding.channel].get("calibration", [])
        starts = [int(entry.since) for entry in site.channels[finding.channel].calibration]
        entries = dict(zip(starts, written, strict=True)) | _rescale_calibration(site, finding)
        text = _set_keys(
            text, {(finding.channel, "calibration"): [entries[start] for start in sorted(entries)]}
        )
    site, channel_tables = parse_site(text, path.parent), parse_toml(text)["channels"]
    values: dict[tuple[str, str], list[Any]] = {
        (name, "shifts"): times
        for name, times in _collect_shift_times(site, findings).items()
        if name in shifted_names
    }
    for finding in chosen:
        if finding.kind not in (*SHIFT_KINDS, "unit"):
            exclusions = values.setdefault(
                (finding.channel, "exclude"), list(channel_tables[finding.channel].get("exclude", []))
            )
            exclusions.append(_build_exclusion(finding, site.timezone))
    text = _set_keys(text, values)
    parse_site(text, path.parent)
    if chosen:
        with replace_atomically(path.resolve()) as temporary_path:
            temporary_path.write_bytes(text.encode())
            shutil.copymode(path, temporary_path)
    chosen_ids = {finding.id for finding in chosen}
    return [
        f for f in findings if f.id in chosen_ids or (f.kind in SHIFT_KINDS and f.channel in shifted_names)
    ]


def _set_keys(text: str, values: dict[tuple[str, str], list[Any]]) -> str:
    """Return the site file `text` with `values` set, by channel and key."""
    channel_tables = parse_toml(text)["channels"]
    edits = [
        Edit(
            ("channels", name, key),
            format_toml_value(channel_tables[name][key]) if key in channel_tables[name] else None,
            format_toml_value(entries),
        )
        for (name, key), entries in values.items()
    ]
    return apply_edits(text, edits)[0]


def _collect_shift_times(site: Site, findings: Sequence[DataFinding]) -> dict[str, list[datetime]]:
    """Return the declared and the found shifts of each point that has a found one."""
    times: defaultdict[str, set[int]] = defaultdict(set)
    for finding in findings:
        if finding.kind in SHIFT_KINDS:
            times[finding.channel] |= {finding.since, *(site.channels[finding.channel].shifts or ())}
    return {name: [to_datetime(time, site.timezone) for time in sorted(times[name])] for name in times}


def _build_exclusion(finding: DataFinding, zone: tzinfo) -> dict[str, Any]:
    since, until = to_datetime(finding.since, zone), to_datetime(finding.until, zone)
    return {"from": since, "until": until, "note": f"{finding.kind}: {finding.description}"}


def _rescale_calibration(site: Site, finding: DataFinding) -> dict[int, dict[str, Any]]:
    """Return, by start time, the calibration entries that divide the period of a "unit" `finding` by its factor.

    If readings follow that period, the last entry restores the calibration that applies to them.
    """
    calibration, end = site.channels[finding.channel].calibration, finding.until + 1
    starts = {
        finding.since,
        *(int(entry.since) for entry in calibration if finding.since < entry.since < end),
    }
    entries = {}
    for start in sorted(starts if finding.is_ongoing else {*starts, end}):
        entry = next((entry for entry in reversed(calibration) if entry.since <= start), Calibration())
        if start < end:
            entry = replace(
                entry,
                **{
                    key: float(f"{getattr(entry, key) / finding.size:.8g}")
                    for key in ("scale", "offset", "thermal")
                },
                note=entry.note or "logged in another unit",
            )
        entries[start] = {"from": to_datetime(start, site.timezone)} | {
            field.name: list(value) if isinstance(value, tuple) else value
            for field in fields(entry)
            if field.name != "since" and (value := getattr(entry, field.name)) != field.default
        }
    return entries
