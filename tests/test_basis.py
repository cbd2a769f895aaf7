import numpy as np
import pytest
import xarray as xr

import oracles
import pyspde
from pyspde import Basis, InputError, Path, fields, grids

BOUNDARIES = ["neumann", "dirichlet", "periodic"]


def test_modes_are_ordered_by_eigenvalue_whatever_the_unit():
    basis = Basis((5, 5), (20, 20))
    assert basis.size == 399
    assert np.diff(basis.eigenvalues).min() > -1e-12
    assert basis.eigenvalues == pytest.approx(((np.pi * basis.indices / 5) ** 2).sum(axis=1))
    assert (Basis((5e3 / 7, 5e3 / 7), (20, 20)).indices == basis.indices).all()


@pytest.mark.parametrize("boundary", BOUNDARIES)
@pytest.mark.parametrize("modes", [(5,), (4, 3), (2, 3, 4)])
def test_field_is_the_sum_of_the_eigenfunctions(boundary, modes):
    basis = Basis([2, 3, 5][: len(modes)], modes, boundary)
    coefficients = np.random.default_rng(0).normal(size=basis.size)
    field = Path(basis, [0], [coefficients]).field()
    mesh = np.meshgrid(*(field[name] for name in field.dims[1:]), indexing="ij")
    expected = 0
    for value, index in zip(coefficients, basis.indices, strict=True):
        parts = zip(basis.lengths, index, mesh, strict=True)
        expected += value * np.prod([oracles.factor(boundary, *part)[0] for part in parts], axis=0)
    assert field.values[0] == pytest.approx(expected / np.sqrt(np.prod(basis.lengths)))


@pytest.mark.parametrize("boundary", BOUNDARIES)
@pytest.mark.parametrize("x", [np.linspace(0, 2, 9), (np.arange(8) + 0.5) / 4])
def test_projection_inverts_evaluation_on_nodes_and_centres(boundary, x):
    basis = Basis((2, 2), (7, 5), boundary)
    coefficients = np.random.default_rng(0).normal(size=basis.size)
    values = grids.evaluate(basis, coefficients, [x, x])
    assert grids.project(basis, values, [x, x]) == pytest.approx(coefficients)


def test_a_labelled_field_may_be_transposed_reversed_dated_and_in_capitals():
    basis = Basis((7, 2), (6, 3))
    path = Path(basis, [0, 60, 180], np.random.default_rng(0).normal(size=(3, basis.size)))
    field = path.field().isel(y=slice(None, None, -1)).transpose("y", "time", "x")
    dates = np.datetime64("2020-01-01") + path.times.astype("timedelta64[s]")
    field = field.assign_coords(time=dates).rename(x="X").expand_dims(depth=[3.0])
    read = fields.read_path(field, basis, basis)
    assert read.times == pytest.approx(path.times)
    assert read.coefficients == pytest.approx(path.coefficients)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda f: f.rename(x="lon"), "needs .'time', 'x', 'y'."),
        (lambda f: f.drop_vars("time"), "no time values"),
        (lambda f: f.assign_coords(x=f.x + 100), "not evenly spaced cell centres or nodes"),
        (lambda f: f.where(f.x < 6), "missing or infinite values within frames"),
        (lambda f: f.coarsen(x=3).mean(), "4 points along x resolve 4 modes"),
        (lambda f: xr.concat([f, f], "time"), "times do not increase"),
        (lambda f: f.to_dataset(), "choose one variable"),
    ],
)
def test_unusable_fields_are_refused_with_the_cause(change, message):
    model = pyspde.models.heat(Basis((7, 2), (6, 3)))
    path = pyspde.simulate(model, {"diffusivity": 1, "sigma": 1}, dt=0.1, steps=5, seed=0)
    with pytest.raises(InputError, match=message):
        pyspde.estimate(model, change(path.field()))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (((5, -1), (4, 4)), "lengths = -1 is not positive"),
        (((5, np.nan), (4, 4)), "lengths = nan"),
        (((5, 5), (4, 0)), "modes = 0 is too small"),
        (((5, 5), (4, 2.5)), "modes = 2.5 is not an integer"),
        (((5, 5), (4,)), "do not match"),
        (((5, 5), (1, 1)), "makes 0 modes"),
        (((5, 5), (10**6, 10**6)), "Give from 1 to 16,777,216"),
        (((5, 5), (4, 4), "neuman"), "Did you mean 'neumann'"),
    ],
)
def test_bad_bases_are_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        Basis(*arguments)


@pytest.mark.parametrize("boundary", ["neumann", "dirichlet", "periodic"])
@pytest.mark.parametrize(("modes", "cells"), [(128, 129), (129, 130), (131, 263), (130, 260)])
def test_many_modes_go_by_fft_to_the_same_values(boundary, modes, cells):
    basis = pyspde.Basis((3, 2), (modes, 2), boundary, constant=True)
    coefficients = np.random.default_rng(1).standard_normal((2, basis.size))
    axes = grids.centres(basis, (cells, 5))
    matrices = [basis.functions(*pair) for pair in enumerate(axes)]
    expected = np.einsum("xi,yj,tij->txy", *matrices, basis.to_array(coefficients)) * basis.height
    assert grids.evaluate(basis, coefficients, axes) == pytest.approx(expected, abs=1e-10)
    assert grids.project(basis, expected, axes) == pytest.approx(coefficients, abs=1e-10)
