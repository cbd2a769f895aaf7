import pathlib
import re

import numpy as np
import pytest
from numpy.polynomial import Polynomial
from scipy import stats

from pyspde import noise
from pyspde._kernels import LANES, kernels


def draws(seed, replication, count):
    return noise.normals(noise.streams(seed, replication, 1), 1, count).ravel()


def test_bits_are_numpys_sfc64():
    stream = noise.streams(7, 3, 1)[0]
    states = stream[: 4 * LANES].reshape(4, LANES).view(np.uint64).copy()
    words = np.zeros(1000 * LANES, np.int64)
    kernels.words(stream, words)
    for lane in range(LANES):
        outside = np.random.SFC64()
        outside.state = {**outside.state, "state": {"state": states[:, lane].copy()}}
        assert (words.view(np.uint64)[lane::LANES] == outside.random_raw(1000)).all()


def test_the_rational_map_lies_under_the_normal_density():
    """With that and the bound on the gap, the draws are exact in law."""
    source = (pathlib.Path(__file__).parents[1] / "fortran" / "random.f90").read_text()
    constants = source[source.index(":: p(0:5)") : source.index("contains")]
    *coefficients, rare, widest = map(float, re.findall(r"([\d.e-]+)_real64", constants))
    p, q = Polynomial(coefficients[:6]), Polynomial(coefficients[6:])
    u = 1 - np.linspace(0, 1, 1_000_001)[1:] ** 2
    t = 1 - u**2
    x = u * p(t) / q(t)
    slope = p(t) / q(t) * (1 - 2 * u**2 * (p.deriv()(t) / p(t) - q.deriv()(t) / q(t)))
    assert (slope > 0).all()
    gap = ((2 * stats.norm.pdf(x) * slope - 1) * np.sqrt(1 - u))[u <= 1 - rare]
    assert 0 < gap.min() < gap.max() < widest


def check_law(chunks, size):
    """Counts in bins that resolve the tails, and four moments. Each bound fails once in 1e5."""
    total = chunks * size
    tails = stats.norm.isf(np.geomspace(20 / total, 0.01, 30))
    edges = np.sort([-np.inf, *-tails, *np.linspace(-2.2, 2.2, 45), *tails, np.inf])
    stream, counts, moments = noise.streams(2, 0, 1), 0, np.zeros(4)
    for _ in range(chunks):
        z = noise.normals(stream, 1, size).ravel()
        counts = counts + np.histogram(z, edges)[0]
        squares = z * z
        moments += [z.sum(), squares.sum(), squares @ z, squares @ squares]
    assert stats.chisquare(counts, total * np.diff(stats.norm.cdf(edges))).pvalue > 1e-5
    errors = (moments / total - [0, 1, 0, 3]) / np.sqrt(np.array([1, 2, 15, 96]) / total)
    assert np.abs(errors).max() < 4.5


def test_normals_have_the_right_moments_and_tails():
    check_law(20, 10**6)


@pytest.mark.slow
def test_a_billion_normals():
    check_law(1000, 10**6)


def test_lanes_steps_replications_and_seeds_are_independent():
    count = 100_000
    series = [draws(seed, replication, count) for seed in (0, 1, 2) for replication in (0, 1, 2)]
    series += list(draws(5, 0, count * 2 * LANES).reshape(count, -1).T)
    for values in np.array(series), np.array(series) ** 2:
        correlations = np.corrcoef(values)[np.triu_indices(len(series), 1)]
        assert np.abs(correlations).max() * np.sqrt(count) < 5


def test_first_draws_of_neighbouring_replications_are_independent_normals():
    first = noise.normals(noise.streams(1, 0, 200_000), 1, LANES)[:, 0]
    assert stats.kstest(first.ravel(), "norm").pvalue > 1e-5
    correlations = np.corrcoef(first[1:].T, first[:-1].T)[np.triu_indices(2 * LANES, 1)]
    assert np.abs(correlations).max() * np.sqrt(len(first)) < 5


def test_draws_do_not_depend_on_how_calls_divide_them():
    stream = noise.streams(1, 0, 1)
    pieces = [noise.normals(stream, 1, LANES * rows).ravel() for rows in (1, 7, 30_000, 64, 9928)]
    assert (np.concatenate(pieces) == draws(1, 0, LANES * 40_000)).all()
