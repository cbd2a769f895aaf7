import ast
import pathlib
import re

import pytest

import pyspde
from pyspde.cli import main
from pyspde.inference import METHODS

ROOT = pathlib.Path(__file__).parents[1]
# The examples of these pages need files, and other tests run them.
NEED_FILES = {"clusters", "figures", "formats", "reading-data", "real-data", "studies"}
PAGES = [
    str(page.relative_to(ROOT))
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    if page.stem not in NEED_FILES and "```python" in page.read_text()
]
# The table in docs/architecture.md, under the entry point.
LAYERS = [{"__main__"}] + [
    set(re.findall(r"`(\w+)/?`", row.split("|")[2]))
    for row in (ROOT / "docs/architecture.md").read_text().split("##")[0].splitlines()
    if row.startswith("| ") and "`" in row
]


@pytest.mark.parametrize("page", PAGES)
def test_examples_run_and_print_something(page, capsys):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    exec("\n".join(blocks), {})
    assert capsys.readouterr().out


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_to_files_and_headings():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), f"{page.name}: {file}"
            assert not anchor or anchor in anchors(target), f"{page.name}: {file}#{anchor}"


def imports(file):
    package = file.relative_to(ROOT).parts[:-1]
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.ImportFrom):
            base = [*package[: len(package) + 1 - node.level]] if node.level else []
            for alias in node.names:
                parts = [*base, *(node.module.split(".") if node.module else []), alias.name]
                if parts[0] == "pyspde":
                    yield parts[1]


def test_imports_run_down_the_layers():
    def layer(name):
        return next((i for i, names in enumerate(LAYERS) if name in names), len(LAYERS) - 1)

    for file in set((ROOT / "pyspde").rglob("*.py")) - {ROOT / "pyspde" / "__init__.py"}:
        home = file.relative_to(ROOT / "pyspde").parts[0].removesuffix(".py")
        for name in imports(file):
            assert layer(name) >= layer(home), f"{file.name} imports {name}"
            if home in LAYERS[3] and name != home:
                assert name not in {*LAYERS[3], "models"}, f"{file.name} imports {name}"


def test_the_reference_lists_every_public_name():
    listed = set(re.findall(r"`(\w+)`", (ROOT / "docs/api.md").read_text()))
    members = [getattr(pyspde, name) for name in pyspde.__all__]
    inner = [name for member in members for name in getattr(member, "__all__", ())]
    assert {*pyspde.__all__, *inner, *main.commands} <= listed


def test_every_method_is_in_the_manual():
    text = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    assert [name for name in METHODS if f'"{name}"' not in text] == []
