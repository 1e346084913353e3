"""Multilingual patterns that classify column headings. They match the output of `normalize_text`."""

import re
import unicodedata
from collections.abc import Collection

from edge_runtime.readings import State
from edge_runtime.site.file import MAX_NAME
from edge_runtime.site.history import TimeUse, Use

_FULL_WIDTH = str.maketrans("\uff08\uff09", "()")
# No language has four accented letters or signs in a row, or a sign after Â or Ã.
MOJIBAKE = re.compile("[\xa1-\xff]{4}|[\xc2\xc3][\xa1-\xbf]|\ufffd")
INTEGER_ID = re.compile(r"\s*(\d+)(?:[.,]0)?\s*")  # pandas writes 11 as 11.0 in a column with a gap
_EQUIVALENT_CHARACTERS = str.maketrans("_\u2010\u2011\u2013", " ---")


def normalize_text(text: str) -> str:
    """Split `text` into lower-case words without accents: "AirTemp_Máx2" becomes "air temp max 2"."""
    text = "".join(c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))
    text = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", " ", text)
    return " ".join(re.findall(r"[^\W\d_]+|\d+", text.casefold()))


def sanitize_name(cell: str) -> str:
    """Return `cell` as a channel name: stripped, without unprintable characters, and truncated to the maximum
    length.
    """
    text = unicodedata.normalize("NFC", cell.replace("\ufeff", ""))
    return "".join(c if c.isprintable() else " " for c in text).strip()[:MAX_NAME].strip()


def fold_name(name: str) -> str:
    """Return a comparison key that ignores letter case, hyphen variants, and spaces versus underscores."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().translate(_EQUIVALENT_CHARACTERS).split())


def contains_name(heading: str, names: Collection[str] | None) -> bool:
    """Return whether `heading` equals one of `names` under `fold_name`."""
    return fold_name(heading) in map(fold_name, names or ())


def compile_keyword_pattern(keywords: str) -> re.Pattern[str]:
    """Compile a pattern that finds any of the space-separated `keywords`.

    Each keyword is a regex in which `_` is an optional space. CJK keywords match without word boundaries.
    """
    choices = [keyword.replace("_", " ?") for keyword in keywords.split()]
    spaced = "|".join(keyword for keyword in choices if keyword[0] < "\u2e80")
    return re.compile(
        "|".join([rf"\b(?:{spaced})\b", *(keyword for keyword in choices if keyword[0] >= "\u2e80")])
    )


def _compile_heading_pattern(keywords: str) -> re.Pattern[str]:
    """Compile a pattern for a whole heading that is one of `keywords`, optionally with "name", "id" or similar."""
    filler = "(?:name|id|no|nr|number|code|label|nome|nom|nombre|codigo|de|do|du|del|名称|编号"
    filler += "|observation|monitoring)"
    return re.compile(rf"^(?:{filler} ?)*(?:{'|'.join(keywords.split()).replace('_', ' ?')})(?: ?{filler})*$")


TIME = compile_keyword_pattern(
    "date time read_on read_at timestamp datetime tmstamp ts epoch unix_time utc day hour data datahora "
    "hora horario dia fecha datum zeit zeitstempel zeitpunkt uhrzeit heure jour horodatage ora giorno "
    "tijd tid dato tarih saat czas дата время 日期 时间 日付 時刻 日時"
)
ADMINISTRATIVE_DATE = compile_keyword_pattern(
    "export[a-z]* import[a-z]* entered entry created updated modified received uploaded checked approved "
    "calibrat[a-z]* install[a-z]* surveyed"
)
CALENDAR: dict[TimeUse, re.Pattern[str]] = {
    "year": _compile_heading_pattern("year yr yyyy ano annee anno jahr 年"),
    "month": _compile_heading_pattern("month mon mes mois mese monat 月"),
    "day": _compile_heading_pattern("day dd dia jour giorno tag 日"),
    "day-of-year": _compile_heading_pattern("day_of_(?:the_)?year doy julian_day j_day day"),
    "clock": _compile_heading_pattern("hour hr hh hhmm hour_minute time hora heure ora stunde 时"),
    "minute": _compile_heading_pattern("minute min minuto 分"),
    "second": _compile_heading_pattern("second sec segundo seconde sekunde 秒"),
}
SENSOR = _compile_heading_pattern(
    "sensor channel instrument inclinometer tag point gauge series capteur instrumento strumento sensore canal "
    "canale kanal messstelle messpunkt ponto punto piezometer piezometro датчик 测点 仪器"
)
LOCATION = _compile_heading_pattern(
    "location station site device node well bore_hole bore hole standpipe weir filter screen local estacao "
    "estacion ort standort brunnen puits forage pozo poco pozzo locatie filternummer"
)
NAME = _compile_heading_pattern("name nome nom nombre")  # of a sensor, or of the person who read it
COORDINATES = (
    _compile_heading_pattern("e x east easting este leste est rechtswert"),
    _compile_heading_pattern("n y north northing norte nord hochwert"),
    _compile_heading_pattern("z h elev elevation height altitude altura cota cote quota hohe"),
)
CHAINAGE_COORDINATES = (
    _compile_heading_pattern("chainage ch station sta stationing estaca progressiva pk 桩号"),
    _compile_heading_pattern("offset off afastamento deport abstand 轴距 坝轴距"),
    COORDINATES[2],
)
_DEPTH = _compile_heading_pattern("depth profundidade profundidad profondeur profondita tiefe глубина 深度")
QUANTITY = _compile_heading_pattern(
    "quantity parameter variable measurand metric field component direction axis grandeur grandeza "
    "parametre parametro variavel magnitud messgrosse direcao direcao_saida параметр 监测项目 分量"
)
UNIT = _compile_heading_pattern("units? uom unidade unidad unite unita einheit единица 单位")
_VALUE = _compile_heading_pattern(
    "values? val readings? measurement measured result valor valeur valore wert messwert leitura lectura "
    "mesure misura medicao значение 测值 数值 值"
)
_COUNTER = _compile_heading_pattern(
    r"record recnbr rec row index idx id no nr n count counter seq sequence unnamed_\d+ registro linha 序号 "
    "(?:work_)?order job ticket batch array"
)
_ANNOTATION_PATTERNS: dict[Use, re.Pattern[str]] = {
    "reader": compile_keyword_pattern(
        "observer operator reader technician user by$ who initials leiturista observador operateur beobachter 观测人"
    ),
    "remark": compile_keyword_pattern(
        "comments? remarks? notes? observa[a-z]+ remarques? commentaires? bemerkung[a-z]* kommentar 备注 "
        "^weather$ ^meteo$ ^wetter$ 天气"
    ),
    "state": compile_keyword_pattern(
        "status state condition flags? quality qc estado etat stato qualidade calidad qualite 状态"
    ),
}
_QUALITY = compile_keyword_pattern(
    "(?:quality|qual|qc|qa|status|validity)_(?:code|flag)s? ^quality$ ^qc$ ^flags?$ qualifiers? kwaliteit[a-z]* "
    "qualitats[a-z]* code_qualite"
)
_QUALITY_SUFFIXES = ("cd", "code", "q", "qc", "qf", "qual", "quality", "flag")
_MISSING = compile_keyword_pattern(
    "^(?:missing|gap|no_data|no_value|manquante?|lacune|fehlt|fehlend|lucke|hiaat|ausente|faltante|mancante|缺测)$"
)
_STATE_KEYWORDS: dict[State, str] = {
    "dry": "dry sec seco seca secco asciutto trocken droog 干 无水",
    "blocked": "blocked obstructed clogged bouche obstruido entupido ostruito verstopft 堵塞",
    "overflowing": "overflowing overflow flowing artesian debordant transbordando jorrante uberlauf 溢出",
    "turbid": "turbid muddy turbide turbio turbia turvo turva torbido torbida trub troebel 浑浊",
}
_STATE_BY_KEYWORD = {
    word: state for state, spellings in _STATE_KEYWORDS.items() for word in spellings.split()
}

_UNIT = re.compile(
    r"[kcmµμu]?m|m ?a\.?s\.?l\.?|m\.c\.a\.?|mca|mh2o|m ?ngf|m ?[üu]\.? ?m\.?|msnm|ft|in|inch"
    r"|[°ºo]? ?[cf]|k|deg ?[cf]?|degrees? ?[cf]?|celsius|℃|°|%|m?v|volts?|ma|hz|digits?|ohms?|[µμu]ε|[km]?n"
    r"|deg(?:rees?)?[ _](?:celsius|fahrenheit)|(?:kilo|hecto|mega)?pascals?|millibars?"
    r"|(?:milli|centi)?met(?:er|re)s?|feet"
    r"|m?rad|[khm]?pa|m?bar|psi"
    r"|(?:l|m3|m³|mm|m|gal)/(?:s|sec|min|h|d|day)|cfs|gpm|mm/m|ts|rn|-",
    re.IGNORECASE,
)
# Headings are often typed in capitals. A unit whose meaning depends on its case, as MPa's does, is not here.
_CANONICAL_UNITS = [
    "m",
    "mm",
    "cm",
    "ft",
    "kPa",
    "hPa",
    "psi",
    "bar",
    "mbar",
    "Hz",
    "l/s",
    "l/min",
    "m3/s",
    "°C",
]
_BRACKETED = re.compile(r"[(\[]\s*([^()\[\]]+?)\s*[)\]]$")
_UNIT_SUFFIX_PATTERNS = [
    _BRACKETED,
    re.compile(r", ?([^,()]+?)(?: ?\(.*\))?$"),  # HOBO loggers add their serial number in brackets
    re.compile(r"(?:-in-| in | / )(\S+)$", re.IGNORECASE),
    re.compile(r"[ _]((?!in$)[^\s_]{2,}|m)$"),  # any other single letter may as well be a label
    re.compile(r"/(\S{2,}|m|℃)$"),
    # Joined to the name. A length after a digit is a depth, as in "T10cm", and "mm" after a vowel is part of a word.
    re.compile(r"([°º][CF]|℃|[khM]Pa|mbar|Hz)$"),
    re.compile(r"(?<=[^\W\d_aeiouAEIOU])(mm)$"),
    re.compile(r"(?:(?<=[a-z]{4})(?=[A-Z])|(?<=[\u2e80-\u9fff]))(M|[MCmc]m|m|Ft)$"),
    re.compile(r"(?<=[Tt]emp)_?([CF])$"),
    re.compile("In(Hz)"),
]


def is_unit(cell: str) -> bool:
    """Return whether `cell` is a recognized unit or any bracketed text."""
    return bool(_UNIT.fullmatch(cell) or _BRACKETED.fullmatch(cell))


def is_generic_value_heading(heading: str) -> bool:
    """Return whether `heading` is generic, such as "Value (m)", and so does not name the measured quantity."""
    return bool(_VALUE.search(remove_bracketed_unit(heading)))


def is_depth_heading(heading: str) -> bool:
    """Return whether `heading` is just "Depth", in any language and with any unit."""
    return bool(_DEPTH.search(remove_bracketed_unit(heading).removesuffix(f" {extract_unit(heading)}")))


def extract_unit(heading: str) -> str:
    """Return the unit in "Level (m)", "Abs Pres, psi", "Level_mm", "Level in m", "Level/m", "PZ1kPa" or
    "Pressure-1-in-mbar", or else "".
    """
    matches = (pattern.search(heading.translate(_FULL_WIDTH)) for pattern in _UNIT_SUFFIX_PATTERNS)
    return normalize_unit(next((match[1] for match in matches if match and _UNIT.fullmatch(match[1])), ""))


def normalize_unit(unit: str) -> str:
    """Return `unit` in its canonical letter case, or unchanged if it has none."""
    return next((canonical for canonical in _CANONICAL_UNITS if canonical.lower() == unit.lower()), unit)


def remove_bracketed_unit(heading: str) -> str:
    """Return the normalized `heading` without a trailing bracketed unit."""
    return normalize_text(_BRACKETED.sub("", heading))


def classify_annotation_heading(heading: str) -> Use | None:
    """Return "reader", "remark" or "state" if `heading` names such an annotation column, or else None."""
    text = normalize_text(heading)
    if SENSOR.search(text) or LOCATION.search(text):  # such as "Observation well"
        return None
    return next((use for use, pattern in _ANNOTATION_PATTERNS.items() if pattern.search(text)), None)


def is_quality_heading(heading: str, left_heading: str) -> bool:
    """Return whether `heading` names quality codes, by itself or as `left_heading` with a suffix such as "_cd"."""
    text = normalize_text(heading)
    stem, _, suffix = text.rpartition(" ")
    is_suffixed = suffix in _QUALITY_SUFFIXES and stem == normalize_text(left_heading) and bool(stem)
    # "Sensor", then "Sensor code".
    is_key = any(pattern.search(text) for pattern in (SENSOR, LOCATION, QUANTITY))
    return bool(_QUALITY.search(text)) or (is_suffixed and not is_key)


def is_missing_word(cell: str) -> bool:
    """Return whether the quality code `cell` is a word for a missing reading."""
    return len(cell) < 20 and bool(_MISSING.search(normalize_text(cell)))


def parse_state(cell: str) -> State:
    """Return the instrument state that `cell` names, such as "dry", or else ""."""
    return _STATE_BY_KEYWORD.get(normalize_text(cell), "") if len(cell) < 20 else ""


def is_metadata_heading(heading: str) -> bool:
    """Return whether `heading` names a metadata column, such as a record number or a quality flag."""
    text = normalize_text(heading)
    return bool(
        heading == "#" or _COUNTER.search(text) or classify_annotation_heading(text.rpartition(" ")[2])
    )


def is_time_heading(cell: str) -> bool:
    """Return whether `cell` names a measurement time, as opposed to a date such as "Export date"."""
    if len(cell) > 60 or cell[:1].isdigit():
        return False
    text = normalize_text(cell)
    return bool(TIME.search(text)) and not ADMINISTRATIVE_DATE.search(text)
