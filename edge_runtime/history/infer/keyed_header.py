"""Read the column names of a table that has no header row from numbered entries in the lines above it.

Loggers write either `01 : Level`, or a section such as `[Channel 1]` with `Name = LEVEL` and `Unit = m`.
"""

import re
from collections.abc import Sequence

from edge_runtime.history import vocabulary
from edge_runtime.site.history import Column

_SECTION = re.compile(r"\s*\[\D*(\d{0,4})\D*\]\s*")
_NUMBERED_KEY = re.compile(r"(?:(?:column|col|channel|ch) )?(\d{1,4})")
_NAME_KEY = vocabulary.compile_keyword_pattern("name identification parameter label")


def parse_keyed_columns(lines: Sequence[str], count: int) -> list[Column] | None:
    """Return the `count` value columns that `lines` number from 1, or None if one of them has no name."""
    names: dict[int, str] = {}
    units: dict[int, str] = {}
    section_number = 0
    for line in lines:
        if section := _SECTION.fullmatch(line):
            section_number = int(section[1] or 0)
        elif len(parts := re.split("[:=]", line, maxsplit=1)) == 2:
            key, value = vocabulary.normalize_text(parts[0]), vocabulary.sanitize_name(parts[1])
            if numbered_key := _NUMBERED_KEY.fullmatch(key):
                names.setdefault(int(numbered_key[1]), value)
            elif _NAME_KEY.search(key):
                names.setdefault(section_number, value)
            elif vocabulary.UNIT.search(key):
                units.setdefault(section_number, value)
    numbers = range(1, count + 1)
    # An entry beyond `count` means that the numbers include the time column, or belong to something else.
    if not count or count + 1 in names or not all(map(names.get, numbers)):
        return None
    return [Column(heading=names[number], unit=units.get(number) or None) for number in numbers]
