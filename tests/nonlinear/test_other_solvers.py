"""The default fit, on data from solvers that share no code with the package."""

import numpy as np
import pytest

import pyspde
from nonlinear import solvers
from pyspde import Basis, Model, Path, flows, grids, models, terms


def as_path(field, basis):
    axes = [field[name].values for name in field.dims[1:]]
    return Path(basis, field.time.values, grids.project(basis, field.values, axes))


def assert_recovered(model, data, truth, within=0.2):
    fit = pyspde.estimate(model, data)
    for name, value in zip(model.parameters, truth, strict=True):
        assert abs(fit[name].value - value) < 3.5 * fit[name].stderr < within * value


def test_burgers():
    model = models.burgers(Basis(np.pi, 32, "dirichlet"), gamma=0.5)
    fields = solvers.burgers(3, 64, 500, 1e-3, 5)
    assert_recovered(model, fields, (0.1, 1))
    assert_recovered(model, [as_path(field, model.basis) for field in fields], (0.1, 1))


def test_navier_stokes():
    model = models.navier_stokes(Basis((2 * np.pi,) * 2, (11, 11), "periodic"), gamma=1.2)
    assert_recovered(model, solvers.navier_stokes(1, 32, 400, 2e-3, 3), (0.1, 10), 0.5)


@pytest.mark.parametrize("modes", [15, 63])
def test_example_five(modes):
    model = models.multiplicative_heat(Basis(1, modes, "dirichlet"))
    (field,) = solvers.multiplicative_heat(1, 64, 300, 1e-3, 50)
    for data in field, as_path(field, model.basis):
        assert_recovered(model, data, (0.1, 0.25), 0.5)


def test_finite_differences_are_recognised():
    own = {"diffusivity": terms.laplacian, "rate": terms.pointwise(lambda u: u - u**3)}
    fields = solvers.allen_cahn(2, 64, 1000, 0.01, 20)
    with pytest.warns(pyspde.ResolutionWarning, match="finite differences"):
        assert_recovered(Model(Basis(5, 48, constant=True), own), fields, (0.1, 1, 0.5), 0.5)


@pytest.mark.parametrize("modes", [48, 58])
def test_a_path_cut_from_finite_differences(modes):
    own = {"diffusivity": terms.laplacian, "rate": terms.pointwise(lambda u: u - u**3)}
    model = Model(Basis(5, modes, constant=True), own)
    paths = [as_path(field, model.basis) for field in solvers.allen_cahn(2, 64, 1000, 0.01, 20)]
    with pytest.warns(pyspde.ResolutionWarning, match="times as fine"):
        assert_recovered(model, paths, (0.1, 1, 0.5), 0.5)


@pytest.mark.filterwarnings("error::pyspde.ResolutionWarning")
def test_a_spectral_bloom_is_not_taken_for_finite_differences():
    model = models.logistic(Basis((5, 5), (16, 16)), flow=flows.cellular())
    fields = solvers.bloom(1, 20, 200, 0.02, 20, 1)
    assert_recovered(model, fields, (0.1, 0.5, 1, 2, 0.2), 0.5)


def test_a_bloom_by_central_differences():
    model = models.logistic(Basis((5, 5), (20, 20)), flow=flows.cellular())
    fields = solvers.bloom(1, 20, 200, 0.02, 20, 1, spectral=False)
    with pytest.warns(pyspde.ResolutionWarning, match="finite differences"):
        assert_recovered(model, fields, (0.1, 0.5, 1, 2, 0.2), 0.5)


def test_one_brownian_motion_with_modes_that_hold_only_rounding():
    model = models.geometric_heat(Basis(np.pi, 20, "dirichlet"))
    (field,) = solvers.geometric_heat(64, 2000, 5e-4)
    for data in field, as_path(field, model.basis):
        assert_recovered(model, data, (1, 0.5))


def test_a_field_that_fades_within_a_step_is_refused():
    model = models.concentration(Basis((9.7, 0.1), (6, 7), "dirichlet", "mean"))
    values = {"diffusivity": 0.3, "sigma": 0.3}
    path = pyspde.simulate(model, values, dt=0.01, steps=17, seed=1, initial=lambda x, y: 1 + x)
    with pytest.raises(pyspde.InputError, match="factor of 19"):
        pyspde.estimate(model, path, known={"sigma": 0.3})


def test_noisy_values_are_allowed_for():
    model = models.burgers(Basis(np.pi, 32, "dirichlet"), gamma=0.5)
    (field,) = solvers.burgers(1, 32, 1000, 4e-3, 10)
    field += 0.02 * np.random.default_rng(2).standard_normal(field.shape)
    fit = pyspde.estimate(model, field, measurement_noise=0.02)
    for name, value in {"viscosity": 0.1, "sigma": 1}.items():
        assert abs(fit[name].value - value) < 3.5 * fit[name].stderr < 0.5 * value
    with pytest.raises(pyspde.InputError, match="give `measurement_noise`"):
        pyspde.estimate(model, field)
