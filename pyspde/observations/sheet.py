"""The columns of a delimited text file, wherever its header is and whatever separates them."""

import csv
import re
import warnings
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pyspde import checks
from pyspde.arrays import Floats, Ints
from pyspde.errors import InputError

from . import names, text
from .options import Options

MOST_BYTES = 100_000_000
_LINES_SAMPLED = 200
_LEAST_COLUMNS = 4
_TOTALS = r"(?i)((grand )?totals?|sum|mean|average):?"
_NARROW_FORM = "a header, and columns for time, x and the value, or for time and each sensor"
_FORM = "a header and one row for each measurement, with columns for x, y, time and the value"


def _split_label(label: str) -> tuple[str, str]:
    """A label such as "x (km)" as a name and units."""
    parts = re.fullmatch(r"(.+?)\s*[(\[\uff08](.*)[)\]\uff09]", label.strip())
    return (parts[1], parts[2].strip()) if parts else (label.strip(), "")


def _names_time(labels: list[str]) -> bool:
    return any(names.evidence("time", _split_label(label.lstrip("# "))[0], {}) for label in labels)


def _header(
    lines: list[str], is_narrow: bool
) -> tuple[str, int, int, list[tuple[str, str]]] | None:
    """The separator, the lines of the header and of the first data, and the columns' labels.

    A narrow table, of sensors, may have only two columns, and numbers for their labels.
    """
    least = 2 if is_narrow else _LEAST_COLUMNS
    for separator in filter("".join(lines).__contains__, "\t;,| "):
        rows = [
            [cell.strip() for cell in row]
            for line in lines
            for row in csv.reader([line.strip("\n ")], delimiter=separator, skipinitialspace=True)
        ]
        widths = [sum(map(bool, row)) for row in rows]
        cells = text.cleaned(chain(*rows))
        homes = np.repeat(np.arange(len(rows)), list(map(len, rows)))
        counts = np.bincount(homes[text.are_numbers(cells)], minlength=len(rows)).tolist()
        if is_narrow:
            widths = np.bincount(homes[cells != ""], minlength=len(rows)).tolist()
            first = next((n for n, width in enumerate(widths) if width), 0)
            for n, row in enumerate(rows):
                # Only a header starts with a name for time, or is first and starts with nothing.
                if _names_time(row[:1]) or (n == first and row[:1] == [""]):
                    counts[n] = 0
        data = [
            line
            for line, count in enumerate(counts)
            if count >= least // 2 and widths[line] >= max(least - 1, 2)
            if not lines[line].startswith("#")
        ]
        if not data or 2 * len(data) < sum(map(bool, widths[data[0] :])) - 2:
            continue
        labels = [n for n in range(data[0]) if widths[n] >= least and not counts[n]]
        labels = [n for n in labels if abs(len(rows[n]) - len(rows[data[0]])) <= 1]
        if labels:
            top = labels[-1]
            # A second row of words, as ERDDAP writes, holds units, unless it alone names the time.
            if labels[-2:-1] == [top - 1] and _names_time(rows[top - 1]) >= _names_time(rows[top]):
                top -= 1
            columns = [_split_label(label.lstrip("# ")) for label in rows[top]]
            if top + 1 < data[0] and len(rows[top + 1]) == len(columns) and not counts[top + 1]:
                pairs = zip(columns, rows[top + 1], strict=True)
                columns = [(name, stated or below.strip("()[]")) for (name, stated), below in pairs]
            # R leaves the column of row names out of the header.
            if len(rows[data[0]]) > len(columns) and rows[data[0]][-1]:
                columns.insert(0, ("", ""))
            return separator, top, data[0], columns
    return None


def column_labels(path: Path, options: Options) -> list[tuple[str, str]]:
    """The names and units of a narrow table's columns; none if it cannot be read."""
    try:
        with path.open(encoding=options.encoding) as file:
            header = _header(list(islice(file, _LINES_SAMPLED)), is_narrow=True)
    except OSError, UnicodeError, LookupError, csv.Error:
        return []
    return [] if header is None else [column for column in header[3] if column[0]]


class Sheet:
    """`cells` are indexed by line number, and give each cell's place in its column's `texts`.

    So each distinct text is converted once.
    """

    def __init__(self, path: Path, options: Options, *, is_narrow: bool = False) -> None:
        if path.stat().st_size > MOST_BYTES:
            raise InputError(
                f"{path} is past the limit of {MOST_BYTES / 1e6:g} MB for a table. Save it as "
                "NetCDF, which is read in pieces."
            )
        self.path = path
        try:
            written = self._read(options.encoding, is_narrow)
        except UnicodeError, LookupError:
            raise InputError(
                f"{path} is not text in the encoding {options.encoding.removesuffix('-sig')}. Save "
                "it as CSV UTF-8, or give --encoding, such as cp1252 or utf-16."
            ) from None
        except (pd.errors.ParserError, pd.errors.ParserWarning, csv.Error) as error:
            raise InputError(
                f"Cannot read {path}: {str(error).strip().rstrip('.')}. Give every row the "
                "header's columns, and quote a cell that holds the separator."
            ) from None
        self.cells, self._written = pd.DataFrame(index=written.index), {}
        for name in self.units:
            self.cells[name], self._written[name] = pd.factorize(written[name].to_numpy())
        self.texts = {name: text.cleaned(own.tolist()) for name, own in self._written.items()}
        self._filled = {name: own.to_numpy() != "" for name, own in self.texts.items()}
        is_kept = sum(self.filled(name).astype(int) for name in self.units) > 1
        self.cells = self.cells[is_kept]
        for name, texts in self.texts.items():
            if not text.is_plain(texts.tolist()):
                totals = self._by_row(name, texts.str.fullmatch(_TOTALS).astype(bool))
                # A label on many rows is a category, such as a statistic to select.
                if totals.sum() == 1:
                    self.refuse(totals, name, "marks a summary of other rows. Drop the row")
        self.decimal = (
            checks.choice("--decimal", options.decimal, (".", ","))
            if options.decimal is not None
            else text.decimal_mark(pd.concat(map(self._sample, self.units)))
        )

    def _read(self, encoding: str, is_narrow: bool) -> pd.DataFrame:
        with self.path.open(encoding=encoding) as file:
            header = _header(list(islice(file, _LINES_SAMPLED)), is_narrow)
            if header is None and is_narrow:
                raise InputError(f"{self.path} is not a table of sensors. Give it {_NARROW_FORM}.")
            if header is None:
                raise InputError(f"{self.path} is not a table in long format. Give it {_FORM}.")
            separator, top, first, columns = header
            if (
                is_narrow
                and not columns[0][0]
                and not any(
                    names.evidence(role, name, {}) for name, _ in columns for role in ("x", "time")
                )
            ):
                # pandas leaves an index without a name.
                columns[0] = "time", ""
            labels = [name or f"unnamed {number}" for number, (name, _) in enumerate(columns)]
            if len(set(labels)) < len(labels):
                raise InputError(
                    f"Line {top + 1} of {self.path} repeats a name: {names.listing(labels)}. "
                    "Give each column its own."
                )
            self.units = {name: stated for name, stated in columns if name}
            file.seek(0)
            for _ in range(first):
                file.readline()
            with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
                cells = pd.read_csv(
                    file,
                    sep=r"\s+" if separator == " " else separator,
                    names=[*labels, "past the header"],
                    dtype=object,
                    na_filter=False,
                    skipinitialspace=True,
                    skip_blank_lines=False,
                    index_col=False,
                )
        cells.index += first + 1
        starts = cells[labels[0]]
        cells = cells[~starts.isin([start for start in starts.unique() if start.startswith("#")])]
        for extra in cells["past the header"].unique():
            if extra.strip():
                line = (cells["past the header"] == extra).idxmax()
                raise csv.Error(f"line {line} has more cells than the header")
        return cells

    def _sample(self, name: str) -> pd.Series:
        filled = np.flatnonzero(self._filled[name])
        return self.texts[name].iloc[filled[:: 1 + len(filled) // 2000]]

    def find(self, option: str, wanted: object) -> str:
        return names.find(option, _split_label(str(wanted))[0], self.units)

    def _by_row(self, name: str, distinct: Any) -> NDArray[Any]:
        return np.asarray(np.asarray(distinct)[self.cells[name].to_numpy()])

    def words(self, name: str) -> NDArray[Any]:
        return self._by_row(name, self.texts[name])

    def filled(self, name: str) -> NDArray[np.bool_]:
        return self._by_row(name, self._filled[name])

    def is_numeric(self, name: str) -> bool:
        are_numbers = text.are_numbers(self._sample(name))
        return bool(are_numbers.any() and 2 * are_numbers.sum() >= len(are_numbers))

    def numbers(self, name: str) -> Floats:
        values = self._by_row(name, text.numbers(self.texts[name], self.decimal))
        self.refuse(
            np.isnan(values) & self.filled(name),
            name,
            f"is not a number with the decimal mark {self.decimal!r}. Correct or clear it",
        )
        return values

    def scatter(self, name: str, table: Floats, rows: Ints, columns: Ints, remedy: str) -> None:
        """Put a column's numbers at their time and place in `table`, refusing any that clash."""
        values = self.numbers(name)
        known = ~np.isnan(values)
        table[rows[known], columns[known]] = values[known]
        self.refuse(
            known & (table[rows, columns] != values),
            name,
            f"differs from another row at the same time and place. Drop one, {remedy}",
        )

    def refuse(self, rows: NDArray[np.bool_], name: str, complaint: str) -> None:
        if rows.any():
            line = self.cells.index[rows.argmax()]
            cell = self._written[name][self.cells[name][line]]
            raise InputError(f"Line {line} of {self.path}: {name} = {cell!r} {complaint}.")
