import ast
import pathlib
import re

import pytest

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


def test_links_lead_to_files():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"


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
