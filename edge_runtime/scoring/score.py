"""The verdict on one reading of a point, and its CSV form."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from datetime import tzinfo
from functools import lru_cache
from itertools import batched
from typing import Any, Literal, NamedTuple, TextIO

import numpy as np
from numpy.typing import NDArray

from edge_runtime.readings import Indices, Times, Values
from edge_runtime.scoring.grouped_series import rank_values
from edge_runtime.scoring.text_table import (
    PLACEHOLDER,
    encode_number_cell,
    encode_text_cell,
    format_number,
    join_cells,
)
from edge_runtime.times import DAY, SECOND, to_datetime, to_iso

CSV_ROWS = 8000  # rows written at once; a power of two would cause CPU cache conflicts

Status = Literal["normal", "watch", "alarm", "fault", "unrated"]
Cause = Literal[
    "",
    # The dam's behaviour
    "limit",
    "rate",
    "band",
    "step",
    "drift",
    "acceleration",  # an emergency
    # The instrument
    "sentinel",
    "range",
    "excluded",
    "uncalibrated",
    "spike",
    "stuck",
    "silent",
    # The model
    "no_model",
    "loads_missing",
    "loads_unfamiliar",
    "model_old",
]
Company = Literal["", "alone", "zone"]


class Finding(NamedTuple):
    """One detector's result for one reading."""

    status: Status
    cause: Cause
    reason: str


NORMAL = Finding("normal", "", "")
SPIKE = Finding("normal", "spike", "the reading before this one was a spike: check the instrument")
# A departure is an alarm even if the instrument is its likely cause, and `unrated` suppresses no other finding.
_SEVERITY = {"normal": 0, "unrated": 1, "watch": 2, "fault": 3, "alarm": 4}


def select_most_severe(*findings: Finding | None) -> Finding | None:
    """Return the most severe of `findings`, the first on a tie, or None if there is none."""
    if not any(findings):
        return None
    return max(filter(None, findings), key=lambda finding: _SEVERITY[finding.status])


class Score(NamedTuple):
    """The verdict on one reading. Numbers are in the point's calibrated unit, and NaN where they are unknown."""

    time: int
    point: str
    measured: float
    expected: float
    lower: float
    upper: float
    forecast: float
    status: Status
    reason: str = ""
    cause: Cause = ""
    company: Company = ""  # for a watch or alarm: whether the point moved alone or with its zone

    @property
    def is_emergency(self) -> bool:
        """Whether the score is an alarm for sustained acceleration."""
        return self.status == "alarm" and self.cause == "acceleration"


CSV_HEADER = ",".join(Score._fields) + "\n"

type Verdict = tuple[Status, str, Cause, Company]  # the last four fields of a score
_NORMAL_VERDICT: Verdict = ("normal", "", "", "")


class ScoreColumns(NamedTuple):
    """Many scores in columnar form, without a Python object for each."""

    times: Times
    names: Sequence[str]
    points: Indices  # indices into `names`
    numbers: Values  # [(measured, expected, lower, upper, forecast), score]
    verdicts: dict[int, Verdict]  # by index; omits those equal to `_NORMAL_VERDICT`

    @classmethod
    def from_scores(cls, scores: Sequence[Score]) -> ScoreColumns:
        """Convert `scores`, which must not be empty, to columns."""
        times, points, *numbers = list(zip(*scores, strict=True))[:7]
        point_indices = {name: index for index, name in enumerate(dict.fromkeys(points))}
        verdicts = {index: s[7:] for index, s in enumerate(scores) if s[7:] != _NORMAL_VERDICT}
        return cls(
            np.array(times),
            list(point_indices),
            np.array([point_indices[p] for p in points]),
            np.array(numbers, float),
            verdicts,
        )

    def to_arrays(self) -> list[NDArray[Any]]:
        """Return one array for each field of `Score`. Those of text hold Python strings."""
        texts = np.array([_NORMAL_VERDICT, *self.verdicts.values()], object)
        text_indices = np.zeros(len(self.times), np.intp)
        text_indices[list(self.verdicts)] = np.arange(1, len(texts))
        names = np.array(self.names, object)[self.points]
        return [self.times, names, *self.numbers, *texts.T[:, text_indices]]

    def to_scores(self) -> list[Score]:
        """Convert the columns to a list of scores."""
        return list(map(Score._make, zip(*(array.tolist() for array in self.to_arrays()), strict=True)))


def escape_formula(cell: str) -> str:
    """Prefix `cell` with an apostrophe if a spreadsheet would run it as a formula."""
    return f"'{cell}" if cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell


def write_csv(scores: Iterable[Score], zone: tzinfo, file: TextIO) -> None:
    """Write `scores` to `file` as CSV with a header, with times in `zone`."""
    file.write(CSV_HEADER)
    for part in batched(scores, CSV_ROWS, strict=False):
        file.writelines(map(bytes.decode, iter_csv_rows(ScoreColumns.from_scores(part), zone)))


def iter_csv_rows(scores: ScoreColumns, zone: tzinfo) -> Iterator[bytes]:
    """Yield the lines of `scores` as UTF-8, `CSV_ROWS` at a time, with times in `zone`."""
    times, names, points, numbers, verdicts = scores
    endings = encode_text_cell([b",normal,,,\n", PLACEHOLDER])
    unique_times, time_indices = rank_values(times)
    time_cells = encode_text_cell([stamp.encode() for stamp in _format_time_cells(unique_times, zone)])
    labels = encode_text_cell([_format_text_cell(name).encode() for name in names])
    has_verdict = np.zeros(len(times), np.int64)
    has_verdict[list(verdicts)] = 1
    for start in range(0, len(times), CSV_ROWS):
        rows = slice(start, start + CSV_ROWS)
        number_cells, is_deferred = zip(*map(encode_number_cell, numbers[:, rows]), strict=True)
        cells = time_cells.take(time_indices[rows], 1), labels.take(points[rows], 1), *number_cells
        is_placeholder = np.array([*is_deferred, has_verdict[rows] > 0])
        lines, columns = np.divmod(np.flatnonzero(is_placeholder.T), len(is_placeholder))
        lines += start
        is_number, substitutions = columns < len(numbers), np.empty(len(lines), object)
        substitutions[is_number] = list(
            map(format_number, numbers[columns[is_number], lines[is_number]].tolist())
        )
        substitutions[~is_number] = list(
            map(_format_verdict_cells, map(verdicts.__getitem__, lines[~is_number].tolist()))
        )
        yield join_cells([*cells, endings.take(has_verdict[rows], 1)], substitutions.tolist())


@lru_cache(maxsize=2**11)
def _format_verdict_cells(verdict: Verdict) -> str:
    status, reason, cause, company = verdict
    return f",{status},{_format_text_cell(reason)},{cause},{company}\n"


def _format_time_cells(times: Times, zone: tzinfo) -> list[str]:
    """Format ascending `times` as ISO 8601, each with a comma.

    The offset is looked up only at both ends of each week.
    """
    cells = []
    for week in np.split(times, np.flatnonzero(np.diff(times // (7 * DAY))) + 1):
        first, last = (to_datetime(int(time), zone) for time in week[[0, -1]])
        if (offset := first.utcoffset()) != last.utcoffset() or (week % SECOND).any():
            cells += [f"{to_iso(time, zone)}," for time in week.tolist()]
        else:
            local = week.astype("M8[ms]") + np.timedelta64(offset)
            ending = first.isoformat()[len("2000-01-01T00:00:00") :]
            cells += [f"{text}{ending}," for text in np.datetime_as_string(local, "s").tolist()]
    return cells


def _format_text_cell(text: str) -> str:
    csv.writer(line := io.StringIO()).writerow([escape_formula(text), ""])
    return line.getvalue().removesuffix(",\r\n")
