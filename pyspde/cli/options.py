"""What the commands share in reading their options."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import click

from pyspde.errors import InputError

PATH = click.Path(path_type=Path)

overwrite_option = click.option("--overwrite", is_flag=True, help="Replace files that exist.")
threads_option = click.option("--threads", type=int, help="Default: all cores.")


def given(options: Mapping[str, Any]) -> dict[str, Any]:
    """Those that were typed, so that a file and Python's defaults can supply the rest."""
    return {name: value for name, value in options.items() if value not in (None, (), {})}


def assignments(example: str, text: str, kind: Callable[[str], Any] = float) -> dict[str, Any]:
    """The settings of an option that gives a table, as NAME=VALUE for each entry."""

    def parse(texts: Sequence[str]) -> dict[str, Any]:
        return {name.strip(): kind(value) for name, value in (t.split("=", 1) for t in texts)}

    settings = {"multiple": True, "metavar": "NAME=VALUE", "help": f"{text} May be repeated."}
    return settings | _parsed(parse, f"NAME=VALUE, as in {example}")


def commas(kind: Callable[[str], Any]) -> dict[str, Any]:
    """The settings of an option that gives a list."""
    return _parsed(lambda text: list(map(kind, text.split(","))), "a list, as in 0.1,0.25,0.4")


def _parsed(parse: Callable[[Any], Any], form: str) -> dict[str, Any]:
    def callback(context: click.Context, option: click.Parameter, value: Any) -> Any:
        try:
            return None if value is None else parse(value)
        except ValueError:
            raise InputError(f"Cannot read {option.opts[0]}. Write it as {form}.") from None

    return {"callback": callback}
