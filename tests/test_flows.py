import tracemalloc

import numpy as np
import pytest
import xarray as xr
from scipy import sparse

import oracles
import pyspde
from pyspde import Basis, InputError, flows

TERMS = [[1, 1, 1.0], [3, 2, -0.4], [2, 5, 0.7], [9, 1, 0.2]]


def dense(flow, basis):
    return flow.matrix(basis) @ np.eye(basis.size)


@pytest.mark.parametrize("boundary", ["neumann", "dirichlet", "periodic"])
@pytest.mark.parametrize("terms", [TERMS[:1], TERMS, [[2, 4, 1.0]]])
def test_sine_terms_agree_with_quadrature(boundary, terms):
    basis = Basis((7, 2), (6, 9), boundary)
    matrix = dense(flows.sine_terms(terms), basis)
    expected = oracles.advection_matrix(basis, oracles.gyres(basis.lengths, terms))
    assert np.abs(matrix - expected).max() < 1e-12 * np.abs(expected).max()
    assert np.abs(matrix + matrix.T).max() < 1e-13 * np.abs(expected).max()


@pytest.mark.parametrize(("modes", "entries"), [(20, 1406), (50, 9506)])
def test_the_gyres_matrix_has_the_known_sparsity(modes, entries):
    assert flows.cellular().matrix(Basis((5, 5), (modes, modes))).nnz == entries


def test_memory_is_linear_in_the_non_zeros():
    tracemalloc.start()
    matrix = flows.cellular().matrix(Basis((5, 5), (500, 500)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100 * matrix.nnz


@pytest.mark.parametrize("boundary", ["neumann", "dirichlet", "periodic"])
def test_a_uniform_flow_passes_through_the_walls(boundary):
    basis = Basis((7, 2), (6, 5), boundary)
    matrix = dense(flows.uniform((0.3, -2)), basis)
    assert matrix == pytest.approx(oracles.advection_matrix(basis, lambda x, y: (0.3, -2)))
    assert np.allclose(matrix, -matrix.T) == (boundary != "neumann")


def psi(x, y):
    return np.exp(-x / 3) * np.cos(y) + 0.2 * y


def velocity(x, y):
    return np.exp(-x / 3) * np.sin(y) - 0.2, -np.exp(-x / 3) * np.cos(y) / 3


X, Y = (np.arange(70) + 0.5) / 10, np.linspace(2, 0, 41)
MESH = np.meshgrid(X, Y, indexing="ij")


@pytest.mark.parametrize(
    "flow",
    [
        flows.stream_function(psi),
        flows.stream_function(psi(*MESH), x=X, y=Y),
        flows.stream_function(xr.DataArray(psi(*MESH), {"x": X, "y": Y}).T),
        flows.velocity(*velocity(*MESH), x=X, y=Y),
        flows.velocity(lambda x, y: velocity(x, y)[0], lambda x, y: velocity(x, y)[1]),
    ],
)
def test_functions_and_grids_agree_with_quadrature(flow):
    basis = Basis((7, 2), (6, 5))
    expected = oracles.advection_matrix(basis, velocity)
    assert np.abs(dense(flow, basis) - expected).max() < 1e-7
    assert np.abs(flow.matrix(basis).T @ np.eye(basis.size) - expected.T).max() < 1e-7


def test_a_function_that_is_a_few_sine_terms_gets_a_sparse_matrix():
    basis = Basis((7, 2), (6, 5))
    flow = flows.stream_function(lambda x, y: 2 * np.sin(np.pi * x / 7) * np.sin(np.pi * y))
    assert sparse.issparse(flow.matrix(basis))
    assert dense(flow, basis) == pytest.approx(dense(flows.cellular(1, 2), basis))


def broad_band(width):
    amplitudes = np.random.default_rng(0).normal(size=(width, width))
    return [[r + 1, s + 1, a / (1 + r + s) ** 2] for (r, s), a in np.ndenumerate(amplitudes)]


@pytest.mark.parametrize("boundary", ["neumann", "dirichlet", "periodic"])
@pytest.mark.parametrize("modes", [(6, 9), (7, 2), (1, 3)])
@pytest.mark.parametrize("fits_walls", [True, False])
def test_transforms_agree_with_quadrature(boundary, modes, fits_walls):
    basis, terms = Basis((7, 2), modes, boundary, constant=fits_walls), broad_band(10)
    field = oracles.gyres(basis.lengths, terms) if fits_walls else velocity
    flow = flows.sine_terms(terms) if fits_walls else flows.stream_function(psi)
    matrix, expected = flow.matrix(basis), oracles.advection_matrix(basis, field)
    assert not sparse.issparse(matrix)
    # A function's slopes come from splines.
    allowed = 1e-11 if fits_walls else 1e-9
    assert np.abs(-matrix @ np.eye(basis.size) + expected).max() < allowed
    assert np.abs(matrix.T @ np.eye(basis.size) - expected.T).max() < allowed


@pytest.mark.parametrize("modes", [(100, 70), (45, 20, 17)])
def test_a_large_uniform_flow_acts_on_low_modes_as_a_small_one_does(modes):
    flow, lengths = flows.uniform((0.3, -2, 1)[: len(modes)]), (7, 2, 3)[: len(modes)]
    large, small = Basis(lengths, modes), Basis(lengths, (4,) * len(modes))
    matrix, low = flow.matrix(large), large.locate(small)
    units = sparse.eye_array(large.size, format="csc")[:, low].toarray()
    assert not sparse.issparse(matrix)
    assert (matrix @ units)[low] == pytest.approx(dense(flow, small))
    assert (matrix.T @ units)[low] == pytest.approx(dense(flow, small).T)


@pytest.mark.slow
def test_a_broad_band_flow_runs_at_256_by_256_modes_in_little_memory():
    flow, truth = flows.sine_terms(broad_band(40)), {"diffusivity": 0.1, "advection": 2, "sigma": 1}
    model = pyspde.models.advection_diffusion(Basis((5, 5), (256, 256)), flow=flow, gamma=0.5)
    tracemalloc.start()
    fit = pyspde.estimate(model, pyspde.simulate(model, truth, dt=1e-6, steps=20, seed=1))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 400e6
    assert all(abs(fit[name].value - truth[name]) < 4 * fit[name].stderr for name in truth)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: flows.cellular(0, 1), "r = 0 is too small"),
        (lambda: flows.sine_terms([[1, 1]]), "list of .r, s, amplitude."),
        (lambda: flows.uniform((1, np.nan)), "velocity = nan"),
        (lambda: flows.uniform((1, 2, 3)), "3 components"),
        (lambda: flows.stream_function(psi(*MESH)), "no positions"),
        (lambda: flows.stream_function(psi(*MESH).T, x=X, y=Y), "Give values as .x, y."),
        (lambda: flows.stream_function(psi(*MESH), x=X + 3, y=Y), "does not cover"),
    ],
)
def test_bad_flows_are_refused(make, message):
    with pytest.raises(InputError, match=message):
        make().matrix(Basis((7, 2), (3, 3)))
