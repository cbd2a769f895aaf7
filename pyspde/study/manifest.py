"""The description of a study that is stored with its results, and what may change in it."""

import json
from dataclasses import dataclass
from typing import Any, Self

from pyspde.errors import InputError
from pyspde.study.content import CODE_SUFFIX
from pyspde.study.settings import Table
from pyspde.study.sweep import shown

FORMAT_VERSION = 1


@dataclass(frozen=True)
class CaseRecord:
    """A case as the files know it. ``key`` is a digest of its content and the kernel version."""

    key: str
    swept: Table
    content: Table
    truth: dict[str, float]


@dataclass(frozen=True)
class Manifest:
    text: str
    replications: int
    cases: tuple[CaseRecord, ...]
    kernel_version: int

    def to_json(self) -> str:
        fields = {**vars(self), "cases": [vars(case) for case in self.cases]}
        return json.dumps({"format_version": FORMAT_VERSION, **fields})

    @classmethod
    def from_json(cls, text: str) -> Self:
        fields = json.loads(text)
        if (version := fields.pop("format_version")) != FORMAT_VERSION:
            raise InputError(
                f"the saved results have format version {version}, and this pyspde reads version "
                f"{FORMAT_VERSION}. Use the pyspde that wrote them, or another output folder."
            )
        return cls(**{**fields, "cases": tuple(CaseRecord(**case) for case in fields["cases"])})

    def conflict(self, saved: Self) -> str | None:
        """Why this study cannot carry on from ``saved``: anything but more cases or rows."""
        if self.kernel_version != saved.kernel_version:
            return (
                f"the kernel version (random streams and arithmetic) was {saved.kernel_version} "
                f"and is now {self.kernel_version}"
            )
        keys = {case.key for case in self.cases}
        for case in saved.cases:
            if case.key not in keys:
                return self._fate(case, {case.key for case in saved.cases})
        if self.replications < saved.replications:
            return f"replications was {saved.replications} and is now {self.replications}"
        return None

    def _fate(self, lost: CaseRecord, saved_keys: set[str]) -> str:
        added = [case for case in self.cases if case.key not in saved_keys]
        if not added:
            return f"the case with {label(lost.swept)} is no longer in the sweep"
        nearest = min((_differences(lost.content, case.content) for case in added), key=len)
        return "; ".join(nearest)


def label(swept: Table) -> str:
    return ", ".join(f"{key} = {shown(value)}" for key, value in swept.items() if value is not None)


def _differences(old: Table, new: Table) -> list[str]:
    def value(content: dict[str, Any], key: str) -> str:
        return json.dumps(content[key])[:80] if key in content else "unset or the default"

    return [
        f"the code of {key.removesuffix(CODE_SUFFIX)} has changed"
        if key.endswith(CODE_SUFFIX)
        else f"{key} was {value(old, key)} and is now {value(new, key)}"
        for key in old | new
        if old.get(key, ...) != new.get(key, ...)
    ]
