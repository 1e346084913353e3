"""Snapshots store a point's detectors by name, and those of format 2 are migrated."""

import msgspec
import pytest

from edge_runtime.scoring.anomaly_scorer import PointState
from edge_runtime.scoring.detectors.detector_set import DetectorSet
from edge_runtime.scoring.detectors.interface import AlarmLatch
from edge_runtime.scoring.monitor_state import FORMAT, MonitorState, decode_snapshot

# As release 0.2.0 wrote them: step, drift, surge, band, offset and stuck.
FORMAT_2_DETECTORS = [
    [None, [10.0, 1.0, 0.5, 4.0, 0.2, 2], [1.0, 2.1, 0]],
    [20.0, 30.0, True, [-1.0, 0.7, 1]],
    [2, 40.0, 50.0, 3.5],
    [1.0, [1.0, 2.5, 0]],
    [-1.0, 60.0],
    [7, 70.0, -0.1, 0.3],
]


def test_format_2_keeps_each_detectors_state():
    points = {"P1": [b"filter", FORMAT_2_DETECTORS, 1.5], "P2": [b"", None, 0.0]}
    state = decode_snapshot(msgspec.msgpack.encode({"format": 2, "last": {"P1": 80}, "points": points}))

    detector_set = state.points["P1"].detector_set
    assert (detector_set.step.step.size, detector_set.step.latch) == (4.0, AlarmLatch(1.0, 2.1, 0))
    assert (detector_set.drift.alarm_since, detector_set.drift.latch) == (30.0, AlarmLatch(-1.0, 0.7, 1))
    assert (detector_set.surge.count, detector_set.band.latch.release) == (2, 2.5)
    assert (detector_set.offset.since, detector_set.stuck.count) == (60.0, 7)
    assert (state.points["P1"].filter_record, state.last) == (b"filter", {"P1": 80})
    assert state.points["P2"] == PointState()
    assert state.format == FORMAT
    assert decode_snapshot(msgspec.msgpack.encode(state)) == state


def test_a_snapshot_from_before_a_detector_was_inserted_is_decoded():
    detector_set = DetectorSet()
    detector_set.band.latch = AlarmLatch(1.0, 2.5)
    fields = msgspec.to_builtins(
        MonitorState(points={"P1": PointState(b"", detector_set)}), builtin_types=[bytes]
    )
    del fields["points"]["P1"][1]["drift"]

    assert decode_snapshot(msgspec.msgpack.encode(fields)).points["P1"].detector_set == detector_set


@pytest.mark.parametrize("fields", [{"format": FORMAT + 1}, {"format": 2, "points": {"P1": [b"", 5, 0.0]}}])
def test_a_later_or_damaged_snapshot_is_rejected(fields):
    with pytest.raises(msgspec.DecodeError):
        decode_snapshot(msgspec.msgpack.encode(fields))
