"""Properties that hold for all inputs, on examples that Hypothesis draws from a fixed seed."""

import contextlib
import inspect
import math
import tempfile
import tomllib
import warnings
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import oracles
import pyspde
from pyspde import InputError, NumericalError, Study, flows, grids, models, profiles
from pyspde.inference import METHODS
from pyspde.study.sweep import replaced
from study.support import STUDY, outputs

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

sides = st.floats(0.1, 10)
HOSTILE = [
    None, True, -1, 0, 1, 3, 0.5, -0.5, 1e-300, 1e300, 10**30, math.nan, math.inf, 1j,
    "", "auto", "a:b", [], [0], [2, 2], [[1]], [math.nan], {}, {"name": "x"}, {"sigma": 0},
]  # fmt: skip
hostile = st.sampled_from(HOSTILE)


@st.composite
def bases(draw, dimensions=(1, 2, 3), boundaries=("neumann", "dirichlet", "periodic"), most=9):
    count, boundary = draw(st.sampled_from(dimensions)), draw(st.sampled_from(boundaries))
    modes = draw(st.lists(st.integers(1, most), min_size=count, max_size=count))
    modes[0] += max(modes) == 1 and boundary != "dirichlet"
    lengths = draw(st.lists(sides, min_size=count, max_size=count))
    return pyspde.Basis(lengths, modes, boundary, draw(st.sampled_from(["l2", "mean"])))


gyre_terms = st.lists(
    st.tuples(st.integers(1, 5), st.integers(1, 5), st.floats(0.1, 2)), min_size=1, max_size=3
)


@given(bases(), st.integers(1, 5), st.booleans())
def test_a_grid_keeps_coefficients_and_energy(basis, spare, on_nodes):
    cells = [count + spare for count in basis.modes]
    axes = grids.centres(basis, cells)
    if on_nodes:
        axes = [np.linspace(0, side, n + 1) for side, n in zip(basis.lengths, cells, strict=True)]
    coefficients = np.random.default_rng(0).standard_normal(basis.size)
    values = grids.evaluate(basis, coefficients, axes)
    assert grids.project(basis, values, axes) == pytest.approx(coefficients, abs=1e-11)
    if not on_nodes:
        assert np.mean(values**2) == pytest.approx(basis.height**2 * coefficients @ coefficients)


@settings(max_examples=40)
@given(bases(dimensions=(2,), most=6), gyre_terms)
def test_the_advection_matrix_is_skew_and_equals_quadrature(basis, terms):
    matrix = flows.sine_terms(terms).matrix(basis) @ np.eye(basis.size)
    expected = oracles.advection_matrix(basis, oracles.gyres(basis.lengths, terms), 40)
    rounding = 1e-9 / math.prod(basis.lengths)
    assert matrix == pytest.approx(expected, abs=rounding)
    assert matrix == pytest.approx(-matrix.T, abs=rounding)


@settings(max_examples=25)
@given(
    *[st.integers(-6, 6)] * 3, st.sampled_from(["likelihood", "ito"]), st.sampled_from([1e-4, 0.2])
)
def test_estimates_follow_the_units(length, time, value, method, dt):
    def model(side):
        basis = pyspde.Basis((5 * side, 4 * side), (6, 5), normalization="mean")
        return models.advection_diffusion(basis, flow=flows.cellular(), gamma=1)

    truth = {"diffusivity": 0.1, "advection": 0.5, "sigma": 1}
    path = pyspde.simulate(model(1), truth, dt=dt, steps=300, seed=1)
    length, time, value = 10.0**length, 10.0**time, 10.0**value
    other = pyspde.Path(
        model(length).basis, time * path.times, value * path.coefficients, complete=True
    )
    units = np.array([length**2 / time, length**2 / time, value / length**2 / time**0.5])
    fit, scaled = (
        pyspde.estimate(model(s), p, method=method) for s, p in [(1, path), (length, other)]
    )
    assert abs(scaled.estimates / units - fit.estimates).max() < 1e-3 * fit["sigma"].stderr + 1e-5


@settings(max_examples=150)
@given(
    bases(dimensions=(2,), boundaries=("neumann",)),
    st.sampled_from(["none", "gyre", "gyres", "shear", "drift", "shear and drift"]),
    st.sampled_from([(1e-8, "auto"), (1e-8, "euler"), (0.01, "auto"), (0.01, "exact")]),
    st.integers(1, 70),
    st.integers(1, 4),
    st.integers(0, 2),
)
def test_streamed_sums_are_those_of_the_path_at_any_size(basis, flow, how, steps, every, hidden):
    named = {
        "gyre": flows.cellular(),
        "gyres": flows.sine_terms([[1, 2, 1], [3, 1, 1]]),
        "shear": flows.velocity(lambda x, y: y / basis.lengths[1], lambda x, y: 0),
    }
    model = models.advection_diffusion(
        basis, flow=named.get(flow.split()[0]), drift="drift" in flow
    )
    values = dict.fromkeys(model.parameters, 0.01)
    options = {"dt": how[0], "scheme": how[1], "every": every, "seed": 1, "progress": False}
    options["modes"] = [count + hidden for count in basis.modes]
    u = pyspde.simulate(model, values, steps=steps, **options).coefficients
    (sums,) = pyspde.simulate_sums(model, values, checkpoints=[steps], **options)
    assert sums.product(0, 0).sum((0, 1)) == pytest.approx((u[:-1] ** 2).sum(0), rel=1e-6, abs=0)
    assert sums.product(-1, -1).sum((0, 1)) == pytest.approx(
        (np.diff(u, axis=0) ** 2).sum(0), rel=1e-6, abs=0
    )


@contextlib.contextmanager
def answered():
    """Any input gets a result, or one of the two errors that the manual names."""
    with warnings.catch_warnings(), contextlib.suppress(InputError, NumericalError):
        warnings.simplefilter("ignore", pyspde.ResolutionWarning)
        yield


@pytest.mark.slow
@settings(max_examples=400)
@given(
    st.sampled_from(
        [name for name in models.__all__ if name not in ("diagonal", "diffusivity_profile")]
    ),
    bases(dimensions=(1, 1, 2), most=7),
    st.sampled_from([1, 2, 9, 17]),
    st.data(),
)
def test_every_model_and_method_answers_at_small_odd_sizes(name, basis, steps, data):
    with answered():
        model = getattr(models, name)(basis)
        values = dict.fromkeys(model.parameters, 0.3)
        options = {"dt": 0.01, "steps": steps, "seed": 1, "initial": lambda *mesh: 1 + mesh[0]}
        if basis.dimension == 1 and data.draw(st.booleans()):
            options = {
                "dt": 0.01,
                "steps": steps,
                "seed": 1,
                "points": data.draw(st.integers(1, 9)),
            }
        record = pyspde.simulate(model, values, **options)
        assert np.isfinite(getattr(record, "coefficients", record)).all()
        method = data.draw(
            st.sampled_from([m for m in METHODS if model.family in METHODS[m]] or ["ito"])
        )
        known = data.draw(st.sampled_from([{}, {"sigma": 0.3}]))
        fit = pyspde.estimate(model, record, method=method, known=known)
        assert repr(fit)
        assert not fit.converged or np.isfinite(fit.estimates).all()


@pytest.mark.parametrize(
    "method",
    [
        pytest.param(name, marks=[pytest.mark.slow] * (name == "sensors"))
        for name in METHODS
        if "diagonal" in METHODS[name]
    ],
)
def test_a_bad_option_gets_an_input_error(method):
    model = models.heat(pyspde.Basis(1, 24, "dirichlet"))
    values = {"diffusivity": 0.1, "sigma": 1}
    is_spectral = not METHODS[method]["diagonal"].startswith("points")
    record = pyspde.simulate(
        model, values, dt=1e-3, steps=40, seed=1, points=None if is_spectral else 12
    )
    sound = {"null": 1, "alternative": 2, "process": profiles.gaussian(0.1, 0.1)}
    names = list(inspect.signature(pyspde.inference.find(model, method)).parameters)[1:]
    sound = {"known": {"sigma": 1}} | {name: sound[name] for name in names if name in sound}
    for name in names:
        for value in HOSTILE:
            with answered():
                assert repr(pyspde.estimate(model, record, method=method, **sound | {name: value}))


def _keys(table, prefix=""):
    for name, value in table.items():
        yield prefix + name
        if isinstance(value, dict):
            yield from _keys(value, f"{prefix}{name}.")


TABLES = tomllib.loads(STUDY)
EXTRA = ["sweep", "model.boundary", "simulate.every", "simulate.initial", "simulate.modes",
         "simulate.paths", "simulate.points", "simulate.tolerance", "estimate.known"]  # fmt: skip


@settings(max_examples=400)
@given(st.sampled_from([*_keys(TABLES), *EXTRA]), hostile)
def test_a_study_with_any_value_runs_or_is_refused(key, value):
    with answered():
        study = Study(**replaced(TABLES, key, value))
        outcome = study.cases[0].experiment().run(0, 1)
        assert np.isfinite(outcome.estimate).all() != bool(outcome.failures)


@given(st.integers(0, len(STUDY) - 1), st.integers(0, 4), st.text(max_size=3))
def test_a_mistyped_study_file_is_read_or_refused(place, lost, typed):
    with tempfile.TemporaryDirectory() as folder, answered():
        file = Path(folder) / "study.toml"
        file.write_text(STUDY[:place] + typed + STUDY[place + lost :], encoding="utf-8")
        assert Study.from_toml(file).cases


@settings(max_examples=15)
@given(st.lists(st.tuples(st.integers(1, 12), st.integers(1, 3), st.floats(0, 1)), max_size=3))
@pytest.mark.slow
def test_any_history_of_growth_and_torn_journals_ends_the_same(history):
    def run(folder, count, threads):
        tables = {**TABLES, "sweep": {"simulate.steps": [20, 50]}, "replications": count}
        Study(**tables).run(folder, threads=threads)

    with tempfile.TemporaryDirectory() as name:
        broken, whole = Path(name) / "broken", Path(name) / "whole"
        for count, threads, share in sorted(history):
            run(broken, count, threads)
            for result in outputs(broken):
                (broken / result).unlink()
            journal = (broken / "study.journal").read_bytes()
            (broken / "study.journal").write_bytes(journal[: round(share * len(journal))])
        run(broken, 12, 2), run(whole, 12, 1)
        assert outputs(broken) == outputs(whole)
