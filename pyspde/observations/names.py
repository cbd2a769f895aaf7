"""What the names and CF attributes of a file say about its variables."""

import re
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

from pyspde import checks
from pyspde.errors import InputError

from . import units
from .options import Options, Remarks

Attributes = Mapping[Any, Any]

ROLES = ("x", "y", "time")
_DEGREES = {"x": r"(nav_|grid_|x)?(lon|long|lng|longitude)s?", "y": r"(nav_|grid_|x)?lat(itude)?s?"}
_NAMES = {
    "x": r"x|easting|projection_x_coordinate",
    "y": r"y|northing|projection_y_coordinate",
    "time": r"(valid_|ocean_)?times?|time_counter|dates?|date[ _]?time|time[ _]?stamp",
}
_MASKS = (
    r"((land|sea|ocean|water|ls|binary)[ _-]?)*mask(_rho)?|(is_?)?land|lsm|sftlf|tmask"
    r"|land_?sea|land_?frac(tion)?|land_area_fraction"
)


def _is_called(pattern: str, name: Hashable, attributes: Attributes) -> bool:
    labels = (name, attributes.get("standard_name", ""), attributes.get("long_name", ""))
    return any(re.fullmatch(pattern, str(label).strip(), re.IGNORECASE) for label in labels)


def in_degrees(role: str, name: Hashable, attributes: Attributes) -> bool:
    """Whether this is a longitude, for the role x, or a latitude, for y."""
    direction = units.compass(str(attributes.get("units", "")))
    return direction == {"x": "e", "y": "n"}[role] or _is_called(_DEGREES[role], name, attributes)


def evidence(role: str, name: Hashable, attributes: Attributes) -> int:
    """How surely a variable is the x, y or time coordinate: 0 if there is no sign of it."""
    stated = str(attributes.get("units", ""))
    named = str(attributes.get("axis")).lower() == role[0] or _is_called(
        _NAMES[role], name, attributes
    )
    if role == "time":
        # T is often a temperature, so any better name wins.
        return 3 if " since " in stated.lower() else 2 if named else int(name in ("t", "T"))
    if in_degrees(role, name, attributes) or (named and units.metres(stated)):
        return 3
    return 2 if named else 0


def is_mask(name: Hashable, attributes: Attributes) -> bool:
    meanings = str(attributes.get("flag_meanings", "")).lower().split()
    return "land" in meanings or _is_called(_MASKS, name, attributes)


def listing(names: Iterable[Hashable]) -> str:
    return ", ".join(map(str, names)) or "none"


def find(option: str, wanted: object, names: Iterable[Hashable]) -> str:
    """The name that the user means, in any letter case."""
    choices = [str(name) for name in names]
    alike = [name for name in choices if name.casefold() == str(wanted).strip().casefold()]
    if wanted not in choices and len(alike) != 1:
        raise checks.unknown(option, wanted, choices)
    return str(wanted) if wanted in choices else alike[0]


def best(scores: Mapping[str, Any]) -> list[str]:
    top = max(scores.values(), default=None)
    return [name for name, score in scores.items() if score == top]


def field_name(ranks: Mapping[str, int], options: Options, remarks: Remarks) -> str:
    """The chosen variable, or the only one of the highest rank. Rank 0 must be asked for."""
    if options.variable is not None:
        return find("--variable", options.variable, ranks)
    likely = best({name: rank for name, rank in ranks.items() if rank})
    if not likely:
        raise InputError(
            f"No variable is a field of numbers in space and time (found: {listing(ranks)}). "
            "Give a file that holds one, or name it with --variable."
        )
    if len(likely) > 1:
        remarks.doubts.append(
            f"The file holds several fields: {listing(likely)}. "
            f"Choose one, as in --variable {likely[0]}."
        )
    return likely[0]
