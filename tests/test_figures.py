import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

from pyspde.cli import main
from pyspde.figures import FIGURES, experiments, rates


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def printed(slopes):
    """As docs/figures.md gives them, to two decimals."""
    return pytest.approx(slopes, abs=0.005)


@pytest.mark.parametrize(
    ("gamma", "in_modes", "in_duration"),
    [
        (0.5, [2.04, 1.00], [1.00, 1.01]),
        slow(1, [2.04, 0.95], [1.00, 1.03]),
        slow(2, [2.03, 0.53], [1.03, 1.22]),
    ],
)
def test_slopes_of_the_information(gamma, in_modes, in_duration):
    assert [c.slope for c in rates.information_by_modes(gamma).values()] == printed(in_modes)
    assert [c.slope for c in rates.information_by_duration(gamma).values()] == printed(in_duration)


@pytest.mark.parametrize(("gamma", "slope"), [slow(0.5, -1.12), (1, -2.11)])
def test_galerkin_error_falls_at_the_rate_of_theorem_1(gamma, slope):
    tail, (whole, stderr) = rates.exact_tail(gamma), rates.simulated_error(gamma)
    assert tail.slope == printed(slope)
    # Without flow, the variances beyond n x n modes sum to about (n - 1/2)**(-4 gamma).
    beyond = (np.array([*rates.ERROR_SIDES, rates.REFERENCE_SIDE]) - 0.5) ** (-4 * gamma)
    assert tail.slope == pytest.approx(
        rates.Curve(tail.x, beyond[:-1] - beyond[-1]).slope, rel=0.02
    )
    assert np.all(abs(whole.y - tail.y) < 4 * stderr)
    noise = np.hypot(*(stderr / whole.y)[[-3, -1]]) / np.log(whole.x[-1] / whole.x[-3])
    assert whole.slope == pytest.approx(slope, abs=4 * noise)


def test_projection_is_exact_only_at_its_own_samples():
    start = experiments.transported_bump()[:1]
    assert abs(experiments.projection_error(start, 50)).max() < 1e-13
    assert float(abs(experiments.projection_error(start, 400)).max()) == pytest.approx(1.5e-3, 0.03)


@pytest.mark.parametrize("names", [["sparsity"], slow([])])
def test_command_writes_the_named_figures_or_all(names, tmp_path):
    result = CliRunner().invoke(main, ["figures", *names, "--out", str(tmp_path / "new")])
    files = sorted((tmp_path / "new").iterdir())
    assert sorted(result.stdout.splitlines()) == list(map(str, files))
    assert [file.stem for file in files] == sorted(names or FIGURES)
    assert all(np.asarray(Image.open(file).convert("L")).std() > 10 for file in files)
    again = CliRunner().invoke(main, ["figures", *names, "--out", str(tmp_path / "new")])
    assert "--overwrite" in again.stderr


def test_command_lists_its_names_and_refuses_others_before_any_work(tmp_path):
    assert all(name in CliRunner().invoke(main, ["figures", "--help"]).stdout for name in FIGURES)
    result = CliRunner().invoke(main, ["figures", "noise", "nois", "--out", str(tmp_path)])
    assert result.exit_code == 2
    assert "Did you mean 'noise'" in result.stderr
    assert not list(tmp_path.iterdir())
