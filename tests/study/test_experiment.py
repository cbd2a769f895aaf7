import numpy as np
import pytest

import pyspde
from cases import TRUTH, gyre
from pyspde.simulation import run
from pyspde.study.experiment import Experiment

CASES = {
    "totals": ({"dt": 1e-4, "scheme": "euler"}, {"method": "ito"}),
    "sums": ({"dt": 1e-5, "initial": "stationary"}, {}),
    "hidden": ({"dt": 1e-5, "modes": (9, 8), "every": 7}, {"known": {"sigma": 1}}),
    "sums, then frames": ({"dt": 0.008}, {}),
    "frames": ({"dt": 0.3, "scheme": "exact"}, {}),
    "frames, pooled and uneven": ({"dt": 0.1, "every": 7, "paths": 2}, {"known": {"sigma": 1}}),
    "frames, few": ({"dt": 1e-6, "steps": 10}, {"method": "bayes"}),
    "frames, with gamma": ({"dt": 0.3}, {}),
    "path": ({"dt": 0.05, "modes": (9, 8)}, {}),
}


def experiment(name):
    simulate, estimate = CASES[name]
    model, truth = (gyre(gamma=None), TRUTH | {"gamma": 1}) if "gamma" in name else (gyre(), TRUTH)
    return Experiment(model, truth, seed=5, simulate={"steps": 900, **simulate}, estimate=estimate)


@pytest.mark.parametrize("name", CASES)
def test_rows_are_the_same_in_any_chunk_and_are_fits_of_the_replayed_path(name):
    case = experiment(name)
    whole = case.run(0, 7)
    parts = [case.run(first, count) for first, count in [(0, 1), (1, 4), (5, 2)]]
    assert (whole.estimate == np.vstack([part.estimate for part in parts])).all()
    assert (whole.stderr == np.vstack([part.stderr for part in parts])).all()
    fit = pyspde.estimate(case.model, case.path(5), **CASES[name][1])
    assert whole.estimate[5] == pytest.approx(fit.estimates, rel=1e-7)


@pytest.mark.parametrize("name", CASES)
def test_a_run_continues_from_any_snapshot(name, monkeypatch):
    monkeypatch.setattr(run, "SLICE_SECONDS", 2e-5)
    case, snapshots = experiment(name), []
    whole = case.run(3, 3, between=lambda snapshot: snapshots.append(snapshot()))
    assert len(snapshots) > 1
    for snapshot in snapshots[:: len(snapshots) // 4 + 1]:
        assert (case.run(3, 3, resume=snapshot).estimate == whole.estimate).all()


def test_overflow_is_a_failure_with_its_reason():
    model = pyspde.Model(pyspde.Basis(1, 4), {"growth": lambda basis: np.ones(basis.size)})
    values, settings = {"growth": 1, "sigma": 1}, {"dt": 1, "steps": 1000}
    outcome = Experiment(model, values, seed=1, simulate=settings, estimate={}).run(0, 2)
    assert np.isnan(outcome.estimate).all()
    assert ["overflowed" in reason for reason in outcome.failures.values()] == [True, True]
