"""Vectorised text formatting, with no Python object per cell. Formatting is much of a long replay's work.

A cell is an array [quad, line], in which a quad is four bytes of UTF-8. Unused bytes hold `PADDING`, and are
dropped at the end. Text that is too rare or too long for such an array is represented by one `PLACEHOLDER`.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

from edge_runtime.readings import Integers, Mask, Values

type Cell = NDArray[np.uint32]

PADDING, PLACEHOLDER = b"\xff", b"\xfe"  # UTF-8 uses neither
SIGNIFICANT_DIGITS = 12
_DECADES = np.array([float(f"1e{n}") for n in range(-3, 12)])
_MANTISSA_BITS = 52
_BY_EXPONENT = _DECADES.searchsorted((np.arange(2**11 - 1) << _MANTISSA_BITS).view(np.float64), side="right")
_POWERS = 10 ** np.arange(SIGNIFICANT_DIGITS + 4)  # a number has 15 decimals at most


def encode_text_cell(texts: Sequence[bytes]) -> Cell:
    """Pack `texts`, one per line, into a cell."""
    width = -(-max(map(len, texts)) // 4) * 4
    padded = b"".join([text.ljust(width, PADDING) for text in texts])
    return np.ascontiguousarray(np.frombuffer(padded, np.uint32).reshape(len(texts), -1).T)


def encode_number_cell(numbers: Values) -> tuple[Cell, Mask]:
    """Encode a comma and each number as `format_number` writes it. Also return which became a `PLACEHOLDER`."""
    size = np.abs(numbers)
    plain = (size >= 1e-4) & (size < 1e11)  # outside this, `format` writes an exponent
    magnitude = np.where(plain, size, 0)
    decade = _count_decades(magnitude)
    power = _POWERS[::-1].take(decade)
    exact = magnitude * power
    rounded = np.rint(exact)
    plain &= np.abs(exact - rounded) < 0.499  # nearer a tie, the product's own rounding could decide
    rounded *= plain
    integer_part = (rounded / power).astype(np.int64)
    decimals = (rounded.astype(np.int64) - integer_part * power) * _POWERS.take(decade)

    is_deferred = ~plain & (size > 0)
    openings, units, thousands, first_decimals, later_decimals = _build_quad_tables()
    quads: list[Cell] = []
    while not quads or integer_part.any():
        higher = integer_part // 10_000
        quads.append((thousands if quads else units).take(integer_part - 10_000 * (higher - (higher == 0))))
        integer_part = higher
    quads[0][~plain & (size != 0)] = thousands[10_000]
    quads = [openings.take((plain & (numbers < 0)) + 2 * is_deferred), *reversed(quads)]
    for table, unit in zip((first_decimals, *[later_decimals] * 3), (10**12, 10**8, 10**4, 1), strict=True):
        if decimals.any():
            digits = decimals // unit
            decimals -= digits * unit
            quads.append(table.take(digits + len(table) // 2 * (decimals == 0)))
    return np.array(quads), is_deferred


def _count_decades(sizes: Values) -> Integers:
    """Return how many of `_DECADES` each size reaches. Its binary exponent gives that to within one."""
    lower_bound = _BY_EXPONENT.take(sizes.view(np.int64) >> _MANTISSA_BITS)
    return np.asarray(lower_bound + (sizes >= _DECADES.take(lower_bound)))


def format_number(number: float) -> str:
    """Format `number` to `SIGNIFICANT_DIGITS`. NaN is empty. Zero has no minus sign, which SQLite would not keep."""
    return f"{number:z.{SIGNIFICANT_DIGITS}g}".replace("nan", "")


def join_cells(cells: Sequence[Cell], substitutions: Sequence[str]) -> bytes:
    """Join `cells` into UTF-8. `substitutions` holds the text for each `PLACEHOLDER`, line by line."""
    text = np.concatenate(cells).T.tobytes().translate(None, PADDING)
    if substitutions:
        text = text.replace(b"%", b"%%").replace(PLACEHOLDER, b"%b") % tuple(map(str.encode, substitutions))
    return text


@cache
def _build_quad_tables() -> tuple[Cell, ...]:
    """Build lookup tables by value. The second half of each digit table drops leading or trailing zeros."""
    digits = (np.arange(10_000)[:, None] // _POWERS[3::-1] % 10 + ord("0")).astype(np.uint8)
    pointed = np.column_stack([np.full(1000, ord("."), np.uint8), digits[:1000, 1:]])
    leading = np.logical_and.accumulate(digits == ord("0"), axis=1)
    trailing = np.logical_and.accumulate(digits[:, ::-1] == ord("0"), axis=1)[:, ::-1]

    def build_table(quads: NDArray[np.uint8], dropped: Mask) -> Cell:
        return np.concatenate([quads, np.where(dropped, np.uint8(ord(PADDING)), quads)]).view(np.uint32)[:, 0]

    return (
        encode_text_cell([b",", b",-", b"," + PLACEHOLDER])[0],
        build_table(digits, leading & (np.arange(4) < 3)),
        build_table(digits, leading),
        build_table(pointed, trailing[:1000]),
        build_table(digits, trailing),
    )
