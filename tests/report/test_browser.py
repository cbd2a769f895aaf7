"""The report as headless Chromium shows it."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest

import pyspde
from measured import synthetic
from pyspde import report
from report import made_up

MARKUP = '</pre></td>"><script>document.title="ran"</script><img src=x><b>$x^2$ &amp; {{ 7 * 7 }}'

# A page that frames the report, and writes down what the browser made of it.
INSPECTOR = """<!DOCTYPE html><meta charset="utf-8"><pre id="facts"></pre>
<script>
function inspect(page) {
  const all = selector => [...page.querySelectorAll(selector)];
  const texts = selector => all(selector).map(node => node.textContent);
  facts.textContent = JSON.stringify({
    title: page.title,
    tags: all("*").map(node => node.localName),
    widths: all("img").map(image => image.naturalWidth),
    addresses: all("[src], [href]").map(n => n.getAttribute("src") ?? n.getAttribute("href")),
    ids: all("[id]").map(node => node.id),
    cells: texts("td"),
    headings: texts("h1, h3"),
    study: texts("pre"),
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
  });
}
</script>
<iframe src="report.html" width="600" height="800" onload="inspect(this.contentDocument)"></iframe>
"""


def inspected(page, folder):
    browser = shutil.which("chromium") or shutil.which("chromium-browser")
    if browser is None:
        if os.environ.get("PYSPDE_TEST_BROWSER") == "required":
            pytest.fail("PYSPDE_TEST_BROWSER is 'required', but chromium is not on PATH")
        pytest.skip("chromium is not on PATH; install it to test the report in a browser")
    (folder / "report.html").write_text(page, encoding="utf-8")
    (folder / "inspector.html").write_text(INSPECTOR)
    command = [
        browser, "--headless", "--disable-gpu", "--disable-quic", "--no-first-run",
        "--disable-background-networking", "--disable-component-update", "--disable-sync",
        "--allow-file-access-from-files", f"--user-data-dir={folder / 'profile'}",
        *(["--no-sandbox"] if os.geteuid() == 0 else []),
        "--dump-dom", (folder / "inspector.html").as_uri(),
    ]  # fmt: skip
    dom = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    return json.loads(html.unescape(re.search('<pre id="facts">(.*?)</pre>', dom)[1]))


@pytest.fixture(scope="module")
def shown(tmp_path_factory):
    swept = [{"estimate.method": MARKUP}, {"estimate.method": "ito"}]
    results = made_up.results(swept, truth={MARKUP: 1.0}, text=MARKUP)
    made_up.fail(results, 1, slice(5), MARKUP + " failed")
    return inspected(report.render(results, title=MARKUP), tmp_path_factory.mktemp("browser"))


def test_a_fit_shows_its_maps_and_keeps_its_file_s_text(tmp_path):
    field = synthetic.field(1, 40, (8, 6)).rename(MARKUP).assign_attrs(units=MARKUP)
    fit = pyspde.fit(field.rename(x=f"x{MARKUP}"), x=f"x{MARKUP}", modes=(4, 3))
    page = inspected(report.render_fit(fit), tmp_path)
    assert len(page["widths"]) == 3
    assert min(page["widths"]) > 300
    assert page["overflow"] == 0
    assert not {"script", "b"} & set(page["tags"])
    assert page["headings"] == [f"Fit of {MARKUP}"]
    assert f"{MARKUP} time^(-1/2)" in page["cells"]


def test_every_figure_shows_and_the_page_fits_a_narrow_window(shown):
    assert len(shown["widths"]) == 4
    assert min(shown["widths"]) > 300
    assert shown["overflow"] == 0


def test_every_address_is_within_the_page(shown):
    links = {address for address in shown["addresses"] if not address.startswith("data:image/")}
    assert "#case-1" in links
    assert links <= {f"#{name}" for name in shown["ids"]}


def test_text_from_the_study_stays_text(shown):
    assert not {"script", "b"} & set(shown["tags"])
    assert shown["title"] == f"{MARKUP}: pyspde report"
    assert shown["study"] == [MARKUP]
    assert {MARKUP, MARKUP + " failed"} <= set(shown["cells"])
    assert shown["headings"].count(MARKUP) == 2
    assert f"Case 0: estimate.method = {MARKUP}" in shown["headings"]
