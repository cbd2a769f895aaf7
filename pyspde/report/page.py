"""Filling a template, and writing the page."""

import os
from pathlib import Path
from typing import Any

import jinja2

from ..errors import InputError
from ..study import files


def render(template: str, **values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["grouped"] = "{:,}".format
    return environment.get_template(template).render(**values)


def is_report(file: Path) -> bool:
    return file.is_file() and b": pyspde report</title>" in file.read_bytes()


def checked(file: str | os.PathLike[str], *, overwrite: bool) -> Path:
    if Path(file).suffix.lower() not in (".html", ".htm"):
        raise InputError(f"Cannot write a page to {file}. Name an .html file.")
    return files.new(file, overwrite=overwrite)


def write(target: Path, text: str) -> Path:
    with files.replacing(target) as temporary:
        temporary.write_text(text, encoding="utf-8", errors="replace")
    return target
