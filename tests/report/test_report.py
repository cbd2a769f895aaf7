import base64
import re
from xml.etree import ElementTree

import matplotlib
import numpy as np
from click.testing import CliRunner

import pyspde
from pyspde import report
from pyspde.cli import main
from pyspde.report import tables
from report import made_up

ONE = {"sigma": 1.0}


def image_texts(page):
    images = re.findall(r'src="data:image/svg\+xml;base64,([^"]*)"', page)
    roots = [ElementTree.fromstring(base64.b64decode(image)) for image in images]
    return [[text.text for text in root.findall(".//{*}text")] for root in roots]


def study():
    return pyspde.Study(
        seed=1,
        replications=20,
        model={"name": "heat", "lengths": [1], "modes": [8]},
        parameters={"diffusivity": 0.1, "sigma": 1.0},
        simulate={"dt": 0.01},
        sweep={"simulate.steps": [50, 200]},
    )


def test_command_reports_a_partial_study_which_then_resumes(tmp_path):
    study().run(tmp_path, threads=1, shard=(0, 2))
    command = ["report", str(tmp_path), "--case", "1"]
    assert CliRunner().invoke(main, command).stdout.strip() == str(tmp_path / "report.html")
    assert "not finished" in (tmp_path / "report.html").read_text()

    results = study().run(tmp_path, threads=1)
    assert CliRunner().invoke(main, command).exit_code == 0
    page = (tmp_path / "report.html").read_text()
    assert "not finished" not in page
    assert "40 of 40 run, 0 failed" in page
    assert f"{results.estimate[1, :, 0].mean():#.6g}" in page
    assert re.findall('id="case-(.)"', page) == ["1"]

    for options, message in [
        (["--case", "2"], "Give 1 or less"),
        (["--out", str(tmp_path / "results.nc")], "Name an .html file"),
        (["--out", str(tmp_path / "report.html")], "--overwrite"),
    ]:
        refused = CliRunner().invoke(main, [*command, *options])
        assert (refused.exit_code, message in refused.stderr) == (2, True)


def test_command_keeps_a_page_that_is_not_its_own(tmp_path):
    study().run(tmp_path, threads=1, shard=(0, 40))
    (tmp_path / "report.html").write_text("mine")
    assert "--overwrite" in CliRunner().invoke(main, ["report", str(tmp_path)]).stderr
    assert (tmp_path / "report.html").read_text() == "mine"


def test_command_refuses_a_folder_without_a_study(tmp_path):
    refused = CliRunner().invoke(main, ["report", str(tmp_path)])
    assert refused.exit_code == 2
    assert str(tmp_path) in refused.stderr
    assert not list(tmp_path.iterdir())


def test_table_marks_only_what_chance_does_not_explain():
    results = made_up.results([{"seed": n} for n in range(3)], 100, sd=1.0, truth=ONE)
    results.estimate[:, :, 0] = 1 + np.resize([1, -1], 100)
    results.estimate[:, :4, 0] = [4, -2, 4, -2]
    results.estimate[1] += 0.5
    results.stderr[2] = 0.1
    rows = tables.summaries(results, 10)["sigma"]
    marked = [[name for name, cell in row.cells.items() if cell.is_marked] for row in rows]
    assert marked == [[], ["bias"], ["coverage, %"]]
    assert rows[0].cells["coverage, %"] == tables.Cell("96.0", "2.0")
    assert rows[1].cells["bias"] == tables.Cell("0.500", "0.12", True)


def test_one_replication_without_a_sweep_or_a_prediction():
    results = made_up.results(replications=1, truth=ONE)
    results.predicted_sd[:] = np.nan
    page = report.render(results)
    assert 'id="error"' not in page
    assert "<td>nan" not in page
    assert f"The only estimate is {results.estimate.item():.6g}" in image_texts(page)[-1]


def test_study_that_has_not_started():
    results = made_up.results([{"seed": 1}, {"seed": 2}], truth=ONE)
    page = report.render(pyspde.study.Results(results.manifest))
    assert "0 of 800 run" in page
    error, coverage = image_texts(page)
    assert "No standard errors" in coverage
    assert "No estimates in these cases" in error


def test_failed_constant_and_wild_estimates():
    results = made_up.results([{"seed": n} for n in range(4)], truth=ONE)
    made_up.fail(results, 0, slice(None), "overflow")
    results.estimate[1] = 1
    results.estimate[2, :2, 0] = 1e308, np.inf
    results.estimate[3, :, 0] = np.resize([1, np.nextafter(1, 2)], 400)
    results.predicted_sd[3] = np.inf
    page = report.render(results)
    assert '<td>400</td><td class="text">overflow</td>' in page
    *_, constant, wild, rounding = image_texts(page)
    assert "Every estimate is 1" in constant
    assert "Estimates reach 1e+308" in wild
    assert "error / sample sd" in rounding


def test_swept_lists_tables_and_text_label_the_axes_as_written():
    values = [[5, 5], {"r": 1}, r"$\x$ <b>&", "流\x01れ", None]
    page = report.render(made_up.results([{"model.a": v} for v in values], truth=ONE), cases=[])
    assert {"[5, 5]", '{"r": 1}', r"$\x$ <b>&", "流 れ", "unset"} <= set(image_texts(page)[0])


def test_large_studies_make_small_pages_that_say_what_is_left_out(monkeypatch):
    monkeypatch.setattr("pyspde.report.study.MOST_DRAWN_CASES", 2)
    swept = [{"simulate.dt": dt, "seed": seed} for dt in range(1, 41) for seed in range(30)]
    page = report.render(made_up.results(swept, 10, truth=ONE))
    assert re.findall(r'id="case-(\d+)"', page) == ["0", "1199"]
    assert "Drawn here: 2 of 1,200 cases" in page
    assert "first 1,000 cases" in page
    assert "6 of 30 series" in image_texts(page)[0]
    assert len(page) < 1_000_000
    assert len(report.render(made_up.results(replications=1_000_000, truth=ONE))) < 100_000


def test_page_depends_on_the_results_alone():
    results = made_up.results(truth=ONE)
    with matplotlib.rc_context({"text.usetex": True, "svg.fonttype": "path"}):
        page = report.render(results)
        assert matplotlib.rcParams["svg.fonttype"] == "path"
    assert page == report.render(results)
