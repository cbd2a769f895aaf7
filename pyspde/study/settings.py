"""The keys and types of a study. Values are checked by the functions that take them."""

import inspect
import tomllib
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from pyspde.checks import unknown
from pyspde.errors import InputError

Table = dict[str, Any]

MOST_FILE_BYTES = 50_000_000


class Strict(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")


class Simulate(Strict):
    dt: float
    steps: int
    scheme: str = "auto"
    initial: Any = "zero"
    every: int = 1
    modes: list[int] | int | None = None
    tolerance: float = 1e-4


class Estimate(Strict):
    method: str | Callable[..., Any] = "likelihood"
    known: dict[str, float] = {}


class CaseSettings(Strict):
    seed: Annotated[int, Field(ge=0)]
    model: Table
    parameters: dict[str, float]
    simulate: Simulate
    estimate: Estimate = Estimate()


class StudySettings(Strict):
    """The top level. A sweep may supply any key of a case, so those are checked after it."""

    seed: Any = None
    replications: Annotated[int, Field(ge=1)]
    model: Table = {}
    parameters: Table = {}
    simulate: Table = {}
    estimate: Table = {}
    sweep: Table | list[Table] = {}


Schema = TypeVar("Schema", bound=BaseModel)

EXPECTED = {
    "bool_type": "true or false, without quotes",
    "dict_type": "a table of keys and values",
    "float_type": "a number, without quotes",
    "int_type": "a whole number, without quotes, decimal point or exponent",
    "list_type": "a list in square brackets",
    "model_type": "a table of keys and values",
    "string_type": "text in quotes",
}


def read(path: Path) -> tuple[str, Table]:
    """The text of a study file, and its tables."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MOST_FILE_BYTES + 1)
        if len(text) > MOST_FILE_BYTES:
            raise InputError(f"a study file may hold {MOST_FILE_BYTES:,} characters at most.")
        return text, tomllib.loads(text)
    except OSError as error:
        raise InputError(f"{error.strerror}. Give the path of a study file.") from None
    except UnicodeDecodeError:
        raise InputError("this is not UTF-8 text. Save the study file as UTF-8.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"this is not valid TOML: {error}. Correct that line.") from None


def plain(value: Any) -> Any:
    """A copy made of dicts, lists and Python numbers, as a study file would give them."""
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, list | tuple | range):
        return [plain(item) for item in value]
    return value


def validate(schema: type[Schema], table: Table, within: str = "") -> Schema:
    """Check ``table``, which stands under the key ``within``, and report its first fault."""
    try:
        return schema.model_validate(table)
    except ValidationError as error:
        # A misspelt key is also a missing one, and the misspelling says more.
        fault = min(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
    names, value = [within] if within else [], table
    for part in fault["loc"]:
        # The location ends with list positions and the branches of unions, which are not keys.
        if not isinstance(value, dict) or part not in value:
            break
        names.append(str(part))
        value = value[part]
    if fault["type"] == "missing":
        key = ".".join([*names, str(fault["loc"][-1])])
        raise InputError(f"{key} is missing. Add it to the study.")
    if fault["type"] == "extra_forbidden":
        owner: Any = schema
        for part in fault["loc"][:-1]:
            owner = owner.model_fields[part].annotation
        raise unknown_key(names[:-1], names[-1], owner.model_fields)
    expected = EXPECTED.get(fault["type"], fault["msg"].removeprefix("Input should be "))
    raise InputError(f"{'.'.join(names)} is {value!r:.80}, but it must be {expected}.")


def unknown_key(table: Iterable[str], key: str, choices: Iterable[str]) -> InputError:
    name = ".".join(table)
    return unknown(f"[{name}] key" if name else "key", key, list(choices))


def keywords(function: Callable[..., Any], *, skip: int = 0) -> dict[str, inspect.Parameter]:
    """The arguments of ``function`` that a table may set, after its first ``skip``."""
    arguments = list(inspect.signature(function).parameters.values())[skip:]
    return {a.name: a for a in arguments if a.kind in (a.POSITIONAL_OR_KEYWORD, a.KEYWORD_ONLY)}
