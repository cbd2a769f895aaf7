"""A wheel, an sdist and a git URL each install a pyspde that runs a study from anywhere."""

import sys
import venv

import pytest

from pyspde.study import load
from study.support import ROOT, succeeds, write_study

pytestmark = pytest.mark.slow
PATIENCE = 900


@pytest.fixture(scope="module")
def distributions(tmp_path_factory):
    """Of the last commit: that is what meson puts in an sdist."""
    folder = tmp_path_factory.mktemp("dist")
    succeeds([sys.executable, "-m", "build", "--outdir", folder, ROOT], patience=PATIENCE)
    return folder


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    """A new environment, with no MPI and nothing that pyspde does not ask for."""
    folder = tmp_path_factory.mktemp("environment")
    venv.create(folder, with_pip=True)
    return folder / "bin"


@pytest.mark.parametrize("source", ["*.whl", "*.tar.gz", "git"])
def test_an_install_runs_a_study(distributions, programs, tmp_path, source):
    target = f"git+{ROOT.as_uri()}" if source == "git" else next(distributions.glob(source))
    succeeds([programs / "pip", "uninstall", "--yes", "pyspde-inference"], cwd=tmp_path)
    succeeds([programs / "pip", "install", target], cwd=tmp_path, patience=PATIENCE)
    command = [programs / "pyspde", "run", write_study(tmp_path), "--out", "out"]
    assert "diffusivity" in succeeds(command, cwd=tmp_path).stdout
    assert load(tmp_path / "out").complete
    # In the checkout, its folder pyspde/ comes first on the path and has no extension in it.
    succeeds([programs / "python", "-c", "import pyspde; pyspde.Study"], cwd=ROOT)
