"""The results of a study, finished or partial."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import pandas as pd
lazy import xarray as xr

from pyspde.study.manifest import Manifest
from pyspde.study.records import Record
from pyspde.study.summary import summarise
from pyspde.study.sweep import shown
lazy from pyspde.study.netcdf import as_dataset
lazy from pyspde.study.timing import Timing

PENDING = -1
SUCCEEDED = 0
ROWS_PER_RECORD = 1 << 16


class Results:
    """``estimate`` and ``stderr`` over (case, replication, parameter), and how each row ended.

    ``status`` over (case, replication) is -1 for a row not yet run, 0 for a success, and
    otherwise the position of the failure's reason in ``reasons``. ``timing`` describes the run
    that returned this object, and is None for results that were loaded.
    """

    def __init__(self, manifest: Manifest) -> None:
        self.manifest = manifest
        self.parameters = parameter_names(manifest)
        shape = len(manifest.cases), manifest.replications, len(self.parameters)
        self.estimate = np.full(shape, np.nan)
        self.stderr = np.full(shape, np.nan)
        self.status = np.full(shape[:2], PENDING, np.int32)
        self.predicted_sd = np.full(shape[::2], np.nan)
        self.is_predicted = np.zeros(shape[0], bool)
        self.package_versions: set[str] = set()
        self.simd_levels: set[str] = set()
        self.timing: Timing | None = None
        self.index = {case.key: index for index, case in enumerate(manifest.cases)}
        self._codes = {"": SUCCEEDED}
        self._columns = [list(map(self.parameters.index, case.truth)) for case in manifest.cases]

    @property
    def finished(self) -> int:
        """The number of replications that have run, over all cases, failures included."""
        return int(np.count_nonzero(self.status != PENDING))

    @property
    def complete(self) -> bool:
        return self.finished == self.status.size and bool(self.is_predicted.all())

    @property
    def reasons(self) -> list[str]:
        return list(self._codes)

    def failures(self) -> dict[str, int]:
        """How many replications failed for each reason, the commonest first."""
        counts = np.bincount(self.status[self.status > SUCCEEDED], minlength=len(self._codes))
        pairs = [pair for pair in zip(self._codes, counts.tolist(), strict=True) if pair[1]]
        return dict(sorted(pairs, key=lambda pair: (-pair[1], pair[0])))

    def summary(self) -> pd.DataFrame:
        """The table of summary.csv, over the replications that have run."""
        return pd.DataFrame(self.summary_rows())

    def summary_rows(self) -> list[dict[str, Any]]:
        swept = {key: values.tolist() for key, values in self.swept().items()}
        rows = []
        for index, case in enumerate(self.manifest.cases):
            counts = {
                "replications": int(np.count_nonzero(self.status[index] != PENDING)),
                "failed": int(np.count_nonzero(self.status[index] > SUCCEEDED)),
            }
            for (name, true), column in zip(case.truth.items(), self._columns[index], strict=True):
                statistics = summarise(
                    self.estimate[index, :, column],
                    self.stderr[index, :, column],
                    true=true,
                    predicted_sd=float(self.predicted_sd[index, column]),
                )
                values = {key: swept[key][index] for key in swept}
                rows.append({**values, "parameter": name, **statistics, **counts})
        return rows

    def dataset(self) -> xr.Dataset:
        """What results.nc holds, as an xarray Dataset."""
        return as_dataset(self)

    def swept(self) -> dict[str, NDArray[Any]]:
        """Each swept key's value in each case: numbers if all are, and otherwise text."""
        columns = {}
        for key in self.manifest.cases[0].swept:
            values = [case.swept[key] for case in self.manifest.cases]
            column = np.array(values if all(type(v) in (int, float) for v in values) else [None])
            is_numeric = column.dtype.kind in "if"
            columns[key] = column if is_numeric else np.array(list(map(shown, values)), object)
        return columns

    def add(self, record: Record) -> None:
        """Take in a record of the journal. One that is not part of this study is passed over."""
        fields = record.fields
        if record.kind == "build":
            self.package_versions.update(fields["package_versions"])
            self.simd_levels.update(fields["simd_levels"])
        if (index := self.index.get(fields.get("case", ""))) is None:
            return
        columns = self._columns[index]
        if record.kind == "prediction":
            self.predicted_sd[index, columns] = record.arrays["sd"]
            self.is_predicted[index] = True
        elif record.kind == "rows":
            first = fields["first"]
            count = max(0, min(len(record.arrays["estimate"]), self.status.shape[1] - first))
            rows = slice(first, first + count)
            self.estimate[index][rows, columns] = record.arrays["estimate"][:count]
            self.stderr[index][rows, columns] = record.arrays["stderr"][:count]
            self.status[index, rows] = SUCCEEDED
            for row, reason in fields["failures"]:
                if row < count:
                    self.status[index, first + row] = self.code(reason)

    def code(self, reason: str) -> int:
        return self._codes.setdefault(reason, len(self._codes))

    def records(self) -> Iterator[Record]:
        """Records that would rebuild these results."""
        yield build_record(self.package_versions, self.simd_levels)
        reasons = self.reasons
        for index, case in enumerate(self.manifest.cases):
            columns = self._columns[index]
            if self.is_predicted[index]:
                yield prediction_record(case.key, self.predicted_sd[index, columns])
            for span in spans(self.status[index] != PENDING):
                for first in span[::ROWS_PER_RECORD]:
                    rows = slice(first, min(first + ROWS_PER_RECORD, span.stop))
                    status = self.status[index, rows]
                    yield rows_record(
                        case.key,
                        first,
                        self.estimate[index][rows, columns],
                        self.stderr[index][rows, columns],
                        {int(row): reasons[status[row]] for row in np.flatnonzero(status)},
                    )


def parameter_names(manifest: Manifest) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for case in manifest.cases for name in case.truth))


def memory_needed(manifest: Manifest) -> int:
    """Bytes for a study's results, and for writing them."""
    per_row = 16 * len(parameter_names(manifest)) + 8
    return manifest.replications * (len(manifest.cases) * per_row + 4)


def spans(chosen: NDArray[np.bool_]) -> list[range]:
    """The runs of true entries."""
    edges = np.flatnonzero(np.diff(chosen, prepend=False, append=False)).tolist()
    return list(map(range, edges[::2], edges[1::2], strict=True))


def build_record(package_versions: set[str], simd_levels: set[str]) -> Record:
    fields = {"package_versions": sorted(package_versions), "simd_levels": sorted(simd_levels)}
    return Record("build", fields)


def prediction_record(key: str, sd: NDArray[np.float64]) -> Record:
    return Record("prediction", {"case": key}, {"sd": sd})


def rows_record(
    key: str,
    first: int,
    estimate: NDArray[np.float64],
    stderr: NDArray[np.float64],
    failures: dict[int, str],
) -> Record:
    reasons = [(int(row), reason or "no reason given") for row, reason in failures.items()]
    fields = {"case": key, "first": first, "failures": reasons}
    return Record("rows", fields, {"estimate": estimate, "stderr": stderr})
