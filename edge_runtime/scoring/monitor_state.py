"""The monitor's state, except its loads, as a gateway stores it in a checkpoint."""

from typing import Any

import msgspec
import numpy as np

from edge_runtime.scoring.acceleration.emergencies import EmergencyState
from edge_runtime.scoring.anomaly_scorer import PointState
from edge_runtime.scoring.detectors import drift, step
from edge_runtime.scoring.detectors.band import RELEASE, BandDetector
from edge_runtime.scoring.detectors.detector_set import DetectorSet
from edge_runtime.scoring.detectors.interface import AlarmLatch, get_sign
from edge_runtime.scoring.detectors.limits import LimitCheck
from edge_runtime.scoring.zones import ZoneState

FORMAT = 3
_FORMAT_2_DETECTORS = ("step", "drift", "surge", "band", "offset", "stuck")  # it stored them by position


class MonitorState(msgspec.Struct):
    """The content of a snapshot. `model` is the SHA-256 of the model that `points` was computed with."""

    format: int = FORMAT
    model: str = ""
    last: dict[str, int] = {}  # the time of each point's last score
    limits: dict[str, LimitCheck] = {}
    points: dict[str, PointState] = {}
    zones: ZoneState = msgspec.field(default_factory=ZoneState)
    emergencies: EmergencyState = msgspec.field(default_factory=EmergencyState)
    thermometers: dict[str, tuple[int, float]] = {}  # the last valid measurement of those that correct points


class _Format1(msgspec.Struct):
    """The parts of format 1 that later formats lack. Each detector's state is a list of its fields."""

    format: int = 1
    behaviour: dict[str, list[Any]] = {}
    zones: dict[str, Any] = {}


def decode_snapshot(snapshot: bytes | None) -> MonitorState:
    """Decode a snapshot of any format up to `FORMAT`. None gives the initial state.

    Raises msgspec.DecodeError for a snapshot that is damaged, or of a later format.
    """
    if not snapshot:
        return MonitorState()
    old = msgspec.msgpack.decode(snapshot, type=_Format1)
    if old.format > FORMAT:
        raise msgspec.DecodeError(f"unsupported snapshot: format={old.format}, expected 1 to {FORMAT}")
    if old.format == 2:
        snapshot = _migrate_format_2(snapshot)
    state = msgspec.msgpack.decode(snapshot, type=MonitorState)
    state.format = FORMAT
    if old.format < 3:  # the recent readings had four columns, without the drift
        state.zones.recent = {
            name: np.pad(np.frombuffer(rows).reshape(-1, 4), [(0, 0), (0, 1)]).tobytes()
            for name, rows in state.zones.recent.items()
        }
    if old.format == 1:
        filling = old.zones.get("filling", {})
        for name, point_state in old.behaviour.items():
            state.points[name] = PointState(
                detector_set=_convert_detector_set(point_state, filling.get(name))
            )
    return state


def _migrate_format_2(snapshot: bytes) -> bytes:
    """Return `snapshot` with each point's list of detectors converted to a map by name."""
    fields = msgspec.msgpack.decode(snapshot)
    points = msgspec.convert(fields.get("points", {}), dict[str, tuple[bytes, list[Any] | None, float]])
    fields["points"] = {
        name: (
            record,
            dict(zip(_FORMAT_2_DETECTORS, detectors, strict=False)) if detectors else None,
            residual,
        )
        for name, (record, detectors, residual) in points.items()
    }
    return msgspec.msgpack.encode(fields)


def _convert_detector_set(point_state: list[Any], filling: list[Any] | None) -> DetectorSet:
    """Convert the open alarms of format 1, keeping their release thresholds. The filter restarts."""
    _, time, _, _, (gross, _, sigma), (_, before, stepped), (smoothed, _, _, _, drifted), _ = point_state
    detector_set, residual = DetectorSet(), sum(point_state[0][:2])
    if filling and filling[3]:
        detector_set.step.step = step.Jump(time, get_sign(filling[3]), 0.0, abs(filling[3]), 0.0)
    elif stepped:
        side = get_sign(stepped)
        detector_set.step.step = step.Jump(time, side, before, abs(stepped), 0.0)
        detector_set.step.latch = AlarmLatch(side, max(side * before, 0) + step.RELEASE_SHARE * abs(stepped))
    if drifted:
        detector_set.drift.latch = AlarmLatch(get_sign(drifted), drift.RELEASE_SHARE * abs(drifted))
    if gross:
        side = get_sign(residual or smoothed[0])
        detector_set.band = BandDetector(
            side, AlarmLatch(side, RELEASE * sigma) if gross >= 2 else AlarmLatch()
        )
    return detector_set
