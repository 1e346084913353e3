"""Runs all of a point's detectors in their order of precedence, and formats the resulting reason."""

from collections.abc import Iterator, Sequence

import msgspec
import numpy as np

from edge_runtime.model.header import Point
from edge_runtime.scoring.detectors.band import BandDetector
from edge_runtime.scoring.detectors.drift import DriftDetector
from edge_runtime.scoring.detectors.interface import BatchEvidence, Detector, Evidence, ReadingEvidence
from edge_runtime.scoring.detectors.offset import OffsetDetector
from edge_runtime.scoring.detectors.outage import OutageDetector
from edge_runtime.scoring.detectors.ramp import RampDetector
from edge_runtime.scoring.detectors.step import StepDetector
from edge_runtime.scoring.detectors.stuck import StuckDetector
from edge_runtime.scoring.detectors.surge import SurgeDetector
from edge_runtime.scoring.grouped_series import GroupedSeries
from edge_runtime.scoring.noise import BAND, Columns
from edge_runtime.scoring.score import Finding, select_most_severe
from edge_runtime.site.channels import Channel
from edge_runtime.times import DAY


class DetectorSet(msgspec.Struct):
    """One point's detectors. The most severe finding is used; on a tie, that of the earlier detector.

    A snapshot stores them by field name, so a detector may be added at any position, but not renamed.
    """

    step: StepDetector = msgspec.field(default_factory=StepDetector)
    drift: DriftDetector = msgspec.field(default_factory=DriftDetector)
    ramp: RampDetector = msgspec.field(default_factory=RampDetector)
    surge: SurgeDetector = msgspec.field(default_factory=SurgeDetector)
    band: BandDetector = msgspec.field(default_factory=BandDetector)
    outage: OutageDetector = msgspec.field(default_factory=OutageDetector)
    offset: OffsetDetector = msgspec.field(default_factory=OffsetDetector)
    stuck: StuckDetector = msgspec.field(default_factory=StuckDetector)

    @property
    def detectors(self) -> tuple[Detector, ...]:
        """The detectors that take one reading at a time, in their order of precedence."""
        return tuple(item for item in msgspec.structs.astuple(self) if item is not self.stuck)


def run_detectors(
    readings: BatchEvidence,
    thresholds: Columns,
    groups: GroupedSeries,
    subjects: Sequence[tuple[Point, Channel]],
    detector_sets: dict[int, DetectorSet],
) -> Iterator[tuple[int, Finding]]:
    """Yield (row, finding) for each reading that has a finding.

    `subjects` and `detector_sets` are indexed by group. `detector_sets` holds only the sets that are not idle, and
    is updated in place.
    """
    screened = [item.screen_readings(readings, thresholds) for item in DetectorSet().detectors]
    is_screened = np.logical_or.reduce(screened)
    flat_groups = set(groups.list_groups(readings.is_flat))
    active_groups = detector_sets.keys() | flat_groups | set(groups.list_groups(is_screened))
    # `bytes.find` gives the next flagged row. The last flag ends each search.
    screened_flags, screened_or_daily_flags = (
        flags.tobytes() + b"\1" for flags in (is_screened, is_screened | (readings.time % DAY < readings.gap))
    )
    # A memoryview yields Python scalars, several times as fast as an array does.
    columns, selections = [array.data for array in readings], [array.data for array in screened]
    for group in active_groups:
        (point, channel), row, end = subjects[group], int(groups.starts[group]), int(groups.ends[group])
        detector_set = detector_sets.pop(group, None) or DetectorSet()
        detectors, stuck = detector_set.detectors, detector_set.stuck
        has_run = stuck.count or group in flat_groups
        faults = stuck.check_readings(readings, slice(row, end), point, channel) if has_run else {}
        is_active = [not item.is_idle for item in detectors]
        is_continuous = [item.needs_every_reading for item in detectors]
        while True:
            if not any(is_continuous):
                row = (screened_or_daily_flags if any(is_active) else screened_flags).find(True, row)
            if row >= end:
                break
            reading: ReadingEvidence = Evidence._make([column[row] for column in columns])
            findings = []
            for detector_index, detector in enumerate(detectors):
                if is_active[detector_index] or selections[detector_index][row]:
                    if finding := detector.check_reading(reading, point, channel):
                        findings.append(finding)
                    is_active[detector_index] = not detector.is_idle
                    is_continuous[detector_index] = detector.needs_every_reading
            if findings and (finding := select_most_severe(*findings, faults.pop(row, None))):
                yield row, _format_reason(finding, reading, channel)
            row += 1
        yield from faults.items()
        if not stuck.count:
            detector_set.stuck = StuckDetector()
        if stuck.count or any(is_active):
            detector_sets[group] = detector_set


def _format_reason(finding: Finding, reading: ReadingEvidence, channel: Channel) -> Finding:
    """Prefix the reason with the latest residual, so that it stays true however the point has moved since."""
    status, cause, clause = finding
    if status not in ("watch", "alarm") or (reading.filling and cause != "band"):
        return finding
    size = abs(reading.residual)
    now = f"{size:.3g}{channel.suffix} {'above' if reading.residual > 0 else 'below'} expected"
    inside = size <= BAND * reading.sigma
    return Finding(
        status, cause, f"{now}, which is inside the band, but {clause}" if inside else f"{now}: {clause}"
    )
