"""Units of length, time and speed, as CF files and table headers spell them."""

import re

METRES_PER_DEGREE = 111_195.0
YEAR = 365.242198781 * 86400  # As in UDUNITS, whose month is a twelfth of it.

_METRES = {
    r"m|met(er|re)s?": 1.0,
    r"km|kilomet(er|re)s?": 1e3,
    r"cm|centimet(er|re)s?": 1e-2,
    r"mm|millimet(er|re)s?": 1e-3,
    r"[uµμ]m|microns?|micromet(er|re)s?": 1e-6,
    r"ft|foot|feet": 0.3048,
    r"mi|miles?": 1609.344,
    r"nmi|nautical[ _]miles?": 1852.0,
}
_SECONDS = {
    r"ns|nanoseconds?": 1e-9,
    r"[uµμ]s|microseconds?": 1e-6,
    r"ms|msecs?|milliseconds?": 1e-3,
    r"s|secs?|seconds?": 1.0,
    r"mins?|minutes?": 60.0,
    r"h|hrs?|hours?": 3600.0,
    r"d|days?": 86400.0,
    r"weeks?": 7 * 86400.0,
    r"months?": YEAR / 12,
    r"yrs?|years?": YEAR,
}


def _size(table: dict[str, float], units: str) -> float | None:
    spelled = units.strip().lower()
    return next((size for name, size in table.items() if re.fullmatch(name, spelled)), None)


def metres(units: str) -> float | None:
    return _size(_METRES, units)


def seconds(units: str) -> float | None:
    return _size(_SECONDS, units)


def metres_per_second(units: str) -> float | None:
    parts = re.fullmatch(r"(\w+) *(?:/| per ) *(\w+)|(\w+)[ .*]+([a-z]+)[*^]*-1", units.strip())
    if parts:
        length, duration = metres(parts[1] or parts[3]), seconds(parts[2] or parts[4])
        return length / duration if length and duration else None
    return _size({r"kts?|knots?": 1852 / 3600}, units)


def compass(units: str) -> str | None:
    """For degrees, "e" if east, "n" if north and "" if unstated. None for other units."""
    parts = re.fullmatch(r"(?:°|deg(?:rees?)?)[ _]?(e|east|n|north|)", units.strip().lower())
    return parts[1][:1] if parts else None
