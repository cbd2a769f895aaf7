"""Numbers and dates as people and spreadsheets write them."""

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pyspde.arrays import Floats
from pyspde.errors import InputError

_SPELLING = str.maketrans({"\N{MINUS SIGN}": "-", "\N{NO-BREAK SPACE}": " ", "\u202f": " "})
_GAPS = r"(?i)|nan?|n/a|null|none|missing|[-.?\u2013\u2014]+|#n/a|#div/0!|#value!|#num!|[+-]?inf"
_DAY_AND_MONTH = r"^(\d\d?)([/.-])(\d\d?)\2\d\d"
_HAS_YEAR = r"\d{4}|\d\d?[/. -]\w+[/. -]\d\d"


def _number(decimal: str) -> str:
    thousands = "[ '\u2019" + ("," if decimal == "." else ".") + "]"
    whole = rf"(?:[1-9]\d{{0,2}}(?:{thousands}\d{{3}})+|\d+)"
    return rf"[+-]?(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][+-]?\d+)?"


def is_plain(texts: list[str]) -> bool:
    """Whether all may be numbers as programs write them, or empty. Those are quicker to read."""
    lines = "\n".join(["", *texts, ""]).encode(errors="replace")
    # Dashes and dots alone stand for gaps.
    return not (lines.translate(None, b"-+0123456789.eE\n") or re.search(rb"\n[-.]++\n", lines))


def cleaned(texts: Iterable[str]) -> pd.Series:
    """Trimmed, and empty where the text stands for a gap."""
    written = pd.Series(listed := list(texts), dtype=object)
    if is_plain(listed):
        return written
    trimmed = written.str.translate(_SPELLING).str.strip()
    return trimmed.mask(trimmed.str.fullmatch(_GAPS).astype(bool), "")


def are_numbers(texts: pd.Series, decimals: str = ".,") -> NDArray[np.bool_]:
    return np.asarray(texts.str.fullmatch("|".join(map(_number, decimals))), bool)


def decimal_mark(texts: pd.Series) -> str:
    """The mark under which more of the texts are numbers."""
    with_point, with_comma = (are_numbers(texts, mark) for mark in ".,")
    if (with_point != with_comma).any():
        return "," if with_comma.sum() > with_point.sum() else "."
    unclear = texts[with_comma & np.asarray(texts.str.contains(","), bool)]
    if len(unclear):
        raise InputError(
            f"The comma in {unclear.iloc[0]} may mark decimals or thousands. "
            "Give --decimal , or --decimal . to name the decimal mark."
        )
    return "."


def numbers(texts: pd.Series, decimal: str) -> Floats:
    """NaN where a text is no number."""
    if decimal == "." and is_plain(written := texts.tolist()):
        with suppress(ValueError):
            return np.array(
                [text or "nan" for text in written] if "" in written else written, float
            )
    plain = str.maketrans(dict.fromkeys(" '\u2019,.", "") | {decimal: "."})
    valid = texts.where(are_numbers(texts, decimal), "nan")
    return np.array([float(text.translate(plain)) for text in valid])


def dates(written: Iterable[str], date_format: str | None) -> NDArray[Any]:
    """Dates in UTC, as datetime64."""
    texts = cleaned(map(str, written))
    if date_format is not None:
        try:
            parsed = pd.to_datetime(texts, format=date_format, utc=True, errors="coerce")
        except ValueError as error:
            raise InputError(f"--date-format: {error}. Write it as in '%d/%m/%Y'.") from None
    else:
        parsed = pd.to_datetime(texts, format="ISO8601", utc=True, errors="coerce")
        if parsed.isna().any():
            # A date without a year would be given one silently.
            whole = texts.where(texts.str.contains(_HAS_YEAR))
            parsed = pd.to_datetime(
                whole, format="mixed", dayfirst=_day_first(texts), utc=True, errors="coerce"
            )
    if parsed.isna().any():
        raise InputError(
            f"The time {texts[parsed.isna()].iloc[0]!r} is not a number or a date that can be "
            "read. Correct it, or give the spelling, as in --date-format '%d/%m/%Y %H:%M'."
        )
    return np.asarray(parsed.dt.tz_localize(None), "datetime64[us]")


def _day_first(texts: pd.Series) -> bool:
    parts = texts.str.extract(_DAY_AND_MONTH).dropna()
    first, second = parts[0].astype(int), parts[2].astype(int)
    day_first, month_first = (first > 12).any() or (parts[1] == ".").any(), (second > 12).any()
    mixed = day_first and len(parts) < len(texts)
    if mixed or (day_first == month_first and (first != second).any()):
        example = texts[(first != second).idxmax()]
        day, month = (
            f"%{a}{parts[1].iloc[0]}%{b}{parts[1].iloc[0]}%Y"
            + ("", " %H:%M", " %H:%M:%S")[min(example.count(":"), 2)]
            for a, b in ("dm", "md")
        )
        raise InputError(
            f"The date {example!r} may have the day or the month first. "
            f"Give --date-format '{day}' or --date-format '{month}'."
        )
    return bool(day_first)
