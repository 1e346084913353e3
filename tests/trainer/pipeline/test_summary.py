"""What `train` prints at the end."""

from dataclasses import replace
from datetime import date
from zoneinfo import ZoneInfo

from msgspec import structs

from edge_runtime.model.header import Shift
from edge_runtime.times import DAY, to_millis
from trainer.pipeline.summary import format_summary

PARIS = ZoneInfo("Europe/Paris")


def test_long_zone_names_and_many_shifts_do_not_widen_the_table(dam):
    zone, midnight = "the centre of a zone may have a very long name", to_millis(date(2018, 3, 1), PARIS)
    shifts = tuple(Shift(midnight + 100 * n * DAY, 1.5) for n in range(4))
    points = [structs.replace(point, zone=zone, shifts=shifts) for point in dam.model.header.points]
    header = structs.replace(dam.model.header, points=points, unmodelled=dict.fromkeys("AB", "no readings"))
    text = format_summary(replace(dam.model, header=header), PARIS)
    assert max(map(len, text.splitlines())) <= 100
    assert f"  1 ({zone}): crest, heel_joint, uplift\n" in text and text.endswith(
        "as each has no readings:\n  A\n  B"
    )
    assert "  crest: +1.5 on 2018-03-01, " in text  # the day at the dam, as a calibration would give it
