"""Infer a channel's role from its name (in several languages), its unit and its readings."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from edge_runtime.history import vocabulary
from edge_runtime.history.vocabulary import compile_keyword_pattern
from edge_runtime.readings import Series, Values
from edge_runtime.scoring.running_total import RESTART_FALL
from edge_runtime.site.channels import SENTINELS, Role
from edge_runtime.times import DAY, HOUR

# Amounts rise and fall equally often, so this many rises with hardly a fall are no chance.
MIN_SPELL_RISES = 15

_HOUSEKEEPING = compile_keyword_pattern(
    r"batt[a-z]* bat bateria v_bat[a-z]* ^bv$ supply rssi snr lqi diag diagnostic checksum signature p_temp "
    r"satellites hdop fan panel_temp[a-z]* logger_temp[a-z]* temp[a-z]*_logger cpu gps[a-z]* "
    r"latitude longitude julian doy ^year$ ^month$ ^(?:ms|msec|milli_?sec(?:ond)?s?)$ "
    r"^(?:input_|system_)?(?:volts?|voltage)$ minutes_in_year 电压 电池"
)
_POSITION = compile_keyword_pattern(
    "(?:easting|northing|east|north|lat|lon|lng|x|y|z|coord[a-z]*|rechtswert|hochwert|^elevation|altitude|"
    "chainage)(?:_m|_ft)?$ 坐标"
)
_WEATHER = compile_keyword_pattern(
    "humid[a-z]* ^rh$ umidade humedad umidita [a-z]*feuchte wind[a-z]* vento viento radiation solar "
    "snow[a-z]* neige schnee[a-z]* 湿度 风速"
)
_OPERATION = compile_keyword_pattern("inflow gate_(?:hgt|height|opening|position) turbin[a-z]* power storage")
_LOADS = {
    "tailwater": compile_keyword_pattern("tail_?water tail_?race twl unterwasser[a-z]* 下游水位"),
    "a barometer": compile_keyword_pattern(
        "baro[a-z]* atm[a-z]* air_pressure luftdruck 气压 ^bp(?:_(?:mbar|mb|[hk]_pa|mm_hg|in_hg|avg))*$"
    ),
    "evaporation": compile_keyword_pattern("evap[a-z]* etp verdunstung verdamping 蒸发"),
    "a pump": compile_keyword_pattern("pump[a-z]* pompe[a-z]* pompage bomba bombeo pompa 抽水"),
}
PIEZOMETER = compile_keyword_pattern(
    "pz[a-z]* pie?zo[a-z]* pore standpipe well[a-z]* borehole head ground_?water grundwasser[a-z]* 测压 渗压"
)
_RAIN = compile_keyword_pattern(
    "rain[a-z]* precip[a-z]* prcp pluies? pluvio[a-z]* chuvas? lluvias? piogg[a-z]* regen[a-z]* "
    "niederschlag[a-z]* neerslag opady? осадки 雨 降水"
)
_TEMPERATURE = compile_keyword_pattern(
    r"[a-z]*temp(?:erat[a-z]*)? therm thermistor thermometer termometro температура 温 air_t "
    r"^t(?:_[a-z\d]|_air|_amb|_avg|_mean|_min|_max|_ext|_moy|_med|_water|_concrete)?$ "
    "t(?:air|amb|avg|mean|min|max)"
)
_AIR = compile_keyword_pattern(
    "air[a-z]* ar aire aria luft[a-z]* amb[a-z]* ext[a-z]* outside outdoor воздуха 气温"
)
_TEMPERATURE_ROLE_KEYWORDS: dict[Role, str] = {
    "water_temperature": "water[a-z]* reservoir lake eau agua acqua wasser[a-z]* воды 水温",
    "foundation_temperature": "foundation rock bedrock fondation rocher fundacao fels[a-z]* 基岩 坝基",
    "dam_temperature": "dam concrete body beton[a-z]* concreto hormigon calcestruzzo mauer[a-z]* 坝体 混凝土",
}
_POINT = compile_keyword_pattern(
    "pz[a-z]* pie?zo[a-z]* pore standpipe well borehole uplift weir seep[a-z]* leak[a-z]* drain[a-z]* "
    "pend[a-z]* plumb[a-z]* crack[a-z]* joint settle[a-z]* displac[a-z]* deform[a-z]* tilt[a-z]* strain "
    "extenso[a-z]* inclin[a-z]* desloca[a-z]* desplaza[a-z]* deplace[a-z]* recalque vazao fuites? "
    "sicker[a-z]* ground_?water grundwasser[a-z]* vw[a-z]? 渗 位移 测压 沉降 缝"
)
_RESERVOIR = compile_keyword_pattern(
    "reservoir reservatorio res lake pool forebay head_?water upstream retenue lac amont embalse montante "
    "albufeira invaso lago stau[a-z]* see oberwasser[a-z]* водохранилища 库 上游"
)
_LEVEL = compile_keyword_pattern(
    "[a-z]*level lvl lev elev[a-z]* stage height hgt nivel niveau livello cota cote quota poziom "
    "[a-z]*pegel [a-z]*spiegel [a-z]*stand stau(?:hohe|kote) water_depth peil уровень 水位"
)
_WATER = compile_keyword_pattern("water[a-z]* agua dagua eau acqua wasser[a-z]* wody воды 水位")
_SHORT_LEVEL = compile_keyword_pattern("^(?:h|wl|uwl|hwl|rl|na|nar|увб)(?:_m|_ft|_avg)?$ rwl")
_DOWNSTREAM = compile_keyword_pattern("down_?stream aval jusante abajo valle 下游")
_DEGREES = compile_keyword_pattern("^(?:deg|degrees?|o)?_[cf]$ celsius")
_LENGTH = compile_keyword_pattern("^(?:m|mm|cm|ft|feet|met(?:er|re)s?|masl|msnm|mca|mngf|mh)")


class InferredRole(NamedTuple):
    """A channel's role, with the reason that `init` prints."""

    role: Role | None  # None if the column is not a measurement of the dam
    reason: str = ""


def infer_role(name: str, unit: str, series: Series) -> InferredRole:
    """Infer a channel's role. It is never "level": `find_level_candidates` selects that from the points."""
    text, values = (
        vocabulary.normalize_text(name),
        drop_invalid_values(series[:: 1 + len(series) // 5000]).values,
    )
    is_instrument, is_level = bool(_POINT.search(text)), bool(_LEVEL.search(text))
    if (
        vocabulary.is_metadata_heading(name)
        or unit == "RN"
        or (_is_row_counter(series) and not is_instrument and not is_level)
    ):
        return InferredRole(None, "a record number or flag")
    if not is_instrument and _HOUSEKEEPING.search(text):
        return InferredRole(None, "about the logger")
    # A survey mark's coordinates vary, and so they are points.
    if _POSITION.search(text) and len(values) > 2 and not np.ptp(values) and values[0]:
        return InferredRole(None, "a constant coordinate")
    # A name as short as "T1" may as well be a tiltmeter's, so its unit or its readings must agree.
    in_degrees = bool(_DEGREES.search(vocabulary.normalize_text(unit)))
    is_named = _TEMPERATURE.search(text) or text == "air"
    if in_degrees or (is_named and (len(text) > 3 or (not unit and _is_air_temperature_range(text, values)))):
        return _infer_temperature_role(text, is_instrument)
    if _RAIN.search(text):
        return InferredRole("rain")
    if is_instrument:
        return InferredRole("point")
    if is_level and _DOWNSTREAM.search(text) and not any(map(str.isdigit, text)):
        return InferredRole("load", "tailwater")
    if load := next((load for load, pattern in _LOADS.items() if pattern.search(text)), None):
        return InferredRole("load", load)
    if _WEATHER.search(text):
        return InferredRole("auxiliary", "weather that the model does not use")
    if _OPERATION.search(text):
        return InferredRole("auxiliary", "operation, not a response of the dam")
    return InferredRole("point")


def is_running_total(series: Series) -> bool:
    """Return whether a rain series is cumulative.

    Per-interval rain decreases about as often as it increases. A total decreases rarely, at a fixed time of day,
    or only to zero, after each wet spell.
    """
    series = drop_invalid_values(series)
    before, after = series.values[:-1], series.values[1:]
    falls, nonzero_count = after < (1 - RESTART_FALL) * before, np.count_nonzero(before > 0)
    steps = np.diff(series.values[series.values > 0])  # without the readings in which the gauge dropped out
    if nonzero_count >= max(10, len(before) / 2) and steps.any() and (steps >= 0).all():
        return True
    wet_steps = (after - before)[(before > 0) & (after > 0)]
    if np.count_nonzero(wet_steps > 0) >= max(MIN_SPELL_RISES, 10 * int(np.count_nonzero(wet_steps < 0))):
        return True
    if nonzero_count < 10 or np.count_nonzero(after > before) < 3:
        return False
    hours = np.bincount(series.times[1:][falls] % DAY // HOUR, minlength=24)
    is_daily = np.median(np.diff(series.times)) < DAY / 2 and (hours + np.roll(hours, 1)).max() == falls.sum()
    return bool(falls.sum() < nonzero_count / 10 or (is_daily and falls.sum() > 1))


def is_reservoir_level(name: str) -> bool:
    """Return whether `name` denotes the level of a reservoir, whether the main one or a second."""
    text = vocabulary.normalize_text(name)
    return bool(
        _LEVEL.search(text) and _RESERVOIR.search(text) and not _POINT.search(text) and "upstream" not in text
    )


def infer_level_logger_roles(roles: Mapping[str, InferredRole]) -> dict[str, InferredRole]:
    """Return the roles of a logger in a well, if `roles` has only a plain level and a plain temperature, or else {}."""
    names = {inferred.role: name for name, inferred in roles.items() if inferred.role}
    if (
        sorted(inferred.role for inferred in roles.values() if inferred.role) != ["level", "temperature"]
        or is_reservoir_level(names["level"])
        or vocabulary.remove_bracketed_unit(names["temperature"]) not in ("temp", "temperature")
    ):
        return {}
    return {
        names["level"]: InferredRole("point", "a level logger, with nothing else to watch"),
        names["temperature"]: InferredRole("auxiliary", "a gauge's own thermometer"),
    }


def is_bare_downstream(name: str, unit: str) -> bool:
    """Return whether `name` says only "downstream", in a unit that a water level may have."""
    words = vocabulary.normalize_text(name).removesuffix(f" {unit}")
    return bool(_DOWNSTREAM.fullmatch(words)) and unit in ("", "m", "ft")


def _infer_temperature_role(text: str, is_instrument: bool) -> InferredRole:
    if is_instrument or "therm" in text.split() or "thermistor" in text:
        return InferredRole("auxiliary", "a gauge's own thermometer")
    if _AIR.search(text):
        return InferredRole("temperature")
    matching_roles = (
        role
        for role, keywords in _TEMPERATURE_ROLE_KEYWORDS.items()
        if compile_keyword_pattern(keywords).search(text)
    )
    return InferredRole(next(matching_roles, "temperature"))


def find_level_candidates(units: Mapping[str, str]) -> list[str]:
    """Return the channel names in `units` that best match a reservoir level.

    There may be none, or several that tie.
    """

    def score_name(name: str) -> int:
        text, unit = vocabulary.normalize_text(name), vocabulary.normalize_text(units[name])
        if _POINT.search(text) or _DOWNSTREAM.search(text) or (unit and not _LENGTH.search(unit)):
            return 0
        mentions_reservoir = bool(_RESERVOIR.search(text))
        if not _LEVEL.search(text):
            is_short = _SHORT_LEVEL.search(text) or (mentions_reservoir and len(text.split()) <= 2)
            return 2 if is_short else 0
        is_numbered = any(map(str.isdigit, text.split()))  # as the wells and standpipes are
        return 4 * mentions_reservoir + (not is_numbered) * (2 + bool(_WATER.search(text))) or int(
            len(text.split()) <= 3
        )

    scores = {name: score_name(name) for name in units}
    best_score = max(scores.values(), default=0)
    return [name for name in scores if best_score and scores[name] == best_score]


def drop_invalid_values(series: Series) -> Series:
    """Return `series` without infinite values and the usual error codes."""
    return series[np.isfinite(series.values) & ~np.isin(series.values, SENTINELS)]


def _is_row_counter(series: Series) -> bool:
    values = series.values[:1000]
    return len(values) > 20 and bool(np.isfinite(values).all() and np.mean(np.diff(values) == 1) > 0.95)


def _is_air_temperature_range(text: str, values: Values) -> bool:
    """Return whether `values` are plausible air temperatures.

    A numbered name usually denotes an instrument, so its values must also vary by more than 3 degrees.
    """
    if not len(values):
        return False
    low, high = np.quantile(values, [0.02, 0.98])
    return bool(low > -50 and high < 55 and (not text[-1].isdigit() or (high > 5 and high - low > 3)))
