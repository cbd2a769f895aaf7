"""Each term by transforms, against plain matrices on a fine grid."""

import numpy as np
import pytest

import pyspde
from pyspde import Basis, Model, flows, grids, models, terms
from pyspde.multiplied import own_points
from pyspde.pseudospectral.cells import Cells
from pyspde.pseudospectral.drift import Drift

BOUNDARIES = ["neumann", "dirichlet", "periodic"]


class Fine:
    """Gauss's rule, which shares nothing with the kernels' grids."""

    def __init__(self, basis):
        nodes, weights = np.polynomial.legendre.leggauss(8 * max(basis.modes) + 30)
        self.basis, self.weights = basis, weights / 2
        self.axes = [(nodes + 1) * length / 2 for length in basis.lengths]
        self.mesh = np.meshgrid(*self.axes, indexing="ij")

    def values(self, rows, *slopes):
        basis = self.basis
        matrices = [basis.functions(a, x, slopes.count(a)) for a, x in enumerate(self.axes)]
        return grids.along_axes(matrices, basis.to_array(rows * basis.height))

    def rows(self, values):
        basis = self.basis
        matrices = [basis.functions(a, x).T * self.weights for a, x in enumerate(self.axes)]
        return basis.from_array(grids.along_axes(matrices, values)) / basis.height


def random_rows(basis, count=11):
    return np.random.default_rng(basis.size).normal(size=(count, basis.size))


def drift(model, name, rows, time=0.0):
    return Drift(model, {name: 1.0})(rows, np.full(len(rows), time))


def assert_close(actual, expected, share=1e-11):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=share * abs(expected).max())


@pytest.mark.parametrize("boundary", BOUNDARIES)
@pytest.mark.parametrize(
    "modes", [[1], [3], [5], [7], [13], [35], [49], [121], [8], [60], [9, 5], [14, 22], [3, 5, 7]]
)
def test_cells_hold_the_field_at_their_points(boundary, modes):
    if boundary == "periodic":
        modes = [count | 1 for count in modes]
    basis = Basis([2.0, 0.7, 1.3][: len(modes)], modes, boundary, constant=True)
    cells = Cells(Model(basis, {"a": terms.laplacian}, noise=terms.positive()))
    rows = random_rows(basis)
    values = cells.values(rows)
    expected = grids.evaluate(basis, rows, own_points(basis)).reshape(len(rows), -1)
    each = cells.points(values).swapaxes(1, 2).reshape(-1, basis.size)[: len(rows)]
    assert_close(np.sort(each), np.sort(expected))
    assert_close(cells.rows(values, len(rows)), rows)


@pytest.mark.parametrize("boundary", BOUNDARIES)
@pytest.mark.parametrize("modes", [[2], [17], [40], [6, 9], [3, 4, 5]])
@pytest.mark.parametrize(
    "function", [lambda u: u - u**3, lambda u: u - np.power(u, 3.0) * np.cos(0 * u)]
)
def test_a_cubic_is_not_aliased(boundary, modes, function):
    basis = Basis([2.0, 0.7, 1.3][: len(modes)], modes, boundary, "mean")
    model = Model(basis, {"cubic": terms.pointwise(function)})
    fine, rows = Fine(basis), random_rows(basis, 9 if len(modes) < 3 else 2)
    assert_close(drift(model, "cubic", rows), fine.rows(function(fine.values(rows))))


def test_only_true_polynomials_are_compiled():
    assert terms.pointwise(lambda u: u * (1 - u) / 2).powers == (0, 0.5, -0.5)
    for other in np.sin, abs, lambda u: u / (1 + u * u), lambda u: np.maximum(u, 0):
        assert not terms.pointwise(other).powers


def test_a_function_may_name_position_time_and_gradient():
    basis = Basis((2, 3), (7, 9), "periodic")
    fine, rows = Fine(basis), random_rows(basis)
    term = terms.pointwise(lambda u, t, u_y, x: t * u * u_y + np.cos(np.pi * x) * u)
    u = fine.values(rows)
    expected = 0.3 * u * fine.values(rows, 1) + np.cos(np.pi * fine.mesh[0]) * u
    assert_close(drift(Model(basis, {"f": term}), "f", rows, 0.3), fine.rows(expected))


@pytest.mark.parametrize("boundary", ["dirichlet", "periodic"])
@pytest.mark.parametrize("modes", [2, 7, 32, 65])
def test_burgers_term_conserves_energy(boundary, modes):
    basis = Basis(np.pi, modes + 1, boundary)
    fine, rows = Fine(basis), random_rows(basis)
    term = drift(models.burgers(basis), "advection", rows)
    expected = fine.rows(-fine.values(rows) * fine.values(rows, 0))
    np.testing.assert_allclose(term, expected, atol=1e-10 * modes**2)
    assert abs((term * rows).sum(axis=1)).max() < 1e-13 * modes**3


@pytest.mark.parametrize("modes", [(5, 5), (12, 9), (21, 21)])
def test_navier_stokes_term_conserves_energy_and_enstrophy(modes):
    basis = Basis((2 * np.pi, 5), modes, "periodic")
    fine, vorticity = Fine(basis), random_rows(basis, 3)
    psi = vorticity / basis.eigenvalues
    u, v = fine.values(psi, 1), -fine.values(psi, 0)
    term = drift(models.navier_stokes(basis), "advection", vorticity)
    assert_close(term, fine.rows(-u * fine.values(vorticity, 0) - v * fine.values(vorticity, 1)))
    for conserved in vorticity, psi:
        assert abs((term * conserved).sum(axis=1)).max() < 1e-13 * abs(term * conserved).sum()


@pytest.mark.parametrize("boundary", ["neumann", "dirichlet"])
def test_transport_is_the_closed_form_matrix(boundary):
    basis, flow = Basis((5, 3), (12, 7), boundary), flows.sine_terms([(1, 1, 1.0), (3, 2, -0.4)])
    rows = random_rows(basis)
    term = drift(Model(basis, {"advection": terms.transport(flow)}), "advection", rows)
    assert_close(term, -(flow.matrix(basis) @ rows.T).T)


def test_a_function_that_fails_is_named():
    import math

    model = Model(Basis(1, 8), {"f": terms.pointwise(lambda u: math.sin(u))})
    with pytest.raises(pyspde.InputError, match="Write it with NumPy"):
        pyspde.simulate(model, {"f": 1, "sigma": 1}, dt=0.1, steps=2, seed=1)
    with pytest.raises(pyspde.InputError, match="Unknown argument 'rate'"):
        terms.pointwise(lambda u, rate: rate * u)


@pytest.mark.parametrize(
    "wrong",
    [{"terms": True}, {"fixed": 3}, {"dividing": ["a"]}, {"nonnegative": 1}, {"amplitudes": 2}],
)
def test_a_models_arguments_are_checked(wrong):
    with pytest.raises(pyspde.InputError, match=next(iter(wrong))):
        Model(Basis(1, 4), **{"terms": {"a": terms.laplacian}} | wrong)
