from types import SimpleNamespace

import numpy as np
import pytest
from scipy.sparse import diags_array
from scipy.sparse.linalg import expm_multiply

import pyspde
from pyspde import cores
from pyspde.simulation import strips
from pyspde.simulation.plan import Plan
from pyspde.sums import Sums

TRUTH = {"diffusivity": 0.01, "advection": 0.5, "sigma": 1.0}
FLOWS = [pyspde.flows.cellular(), pyspde.flows.sine_terms([[1, 1, 1], [2, 3, 0.5]])]


@pytest.fixture(autouse=True)
def short_strips(monkeypatch):
    monkeypatch.setattr(strips, "_LEAST_MODES", 64)
    monkeypatch.setattr(strips, "_STRIP", 16)


def model_of(flow):
    basis = pyspde.Basis((5, 3), (40, 7))
    return pyspde.models.advection_diffusion(basis, flow=flow, gamma=0.5)


def truth_of(model):
    return {name: TRUTH[name] for name in model.parameters}


def finished(plan, kind, first=0, count=1, threads=1):
    token = cores.path_threads.set(lambda: threads)
    run = plan.run(kind, 1, first, count)
    list(run.slices())
    cores.path_threads.reset(token)
    assert plan.stepper.layout.strips >= 4
    return run


@pytest.mark.parametrize("flow", FLOWS)
def test_the_mean_is_the_matrix_exponential(flow):
    model = model_of(flow)
    start = np.random.default_rng(0).standard_normal(model.basis.size)
    plan = Plan(model, {**TRUTH, "sigma": 0}, dt=0.1, steps=1, initial=start)
    assert plan.scheme.order > 1 < plan.scheme.substeps
    exact = expm_multiply(0.1 * (model.coupling(TRUTH) + diags_array(model.diagonal(TRUTH))), start)
    assert finished(plan, "path").frames[0, -1] == pytest.approx(exact, abs=1e-4)


@pytest.mark.parametrize(
    ("flow", "dt", "scheme"),
    [(FLOWS[0], 1e-3, "euler"), (FLOWS[0], 0.02, "auto"), (None, 1, "auto")],
)
def test_the_covariance_is_exact(flow, dt, scheme):
    model, count = model_of(flow), 3000
    truth = truth_of(model)
    ends = finished(Plan(model, truth, dt=dt, steps=3, scheme=scheme), "frames", 0, count).frames
    root = np.linalg.cholesky(pyspde.theory.moments(model, truth, time=3 * dt).covariance)
    errors = (np.cov(np.linalg.solve(root, ends[:, -1].T)) - np.eye(len(root))) * count**0.5
    # Of 39,000 entries, the largest standard normal is under 5.5.
    assert abs(errors / np.sqrt(1 + np.eye(len(root)))).max() < 5.5


@pytest.mark.parametrize("flow", [*FLOWS, None])
@pytest.mark.parametrize(
    "settings", [{"dt": 1e-8}, {"dt": 1e-8, "every": 3, "modes": (44, 9)}, {"dt": 0.02}]
)
def test_threads_change_no_bit_and_sums_are_those_of_the_path(flow, settings):
    model = model_of(flow)
    plan = Plan(model, truth_of(model), steps=21, **settings)
    path = finished(plan, "path", first=1).path(0)
    assert (finished(plan, "frames", count=2, threads=3).frames[1] == path.coefficients).all()
    sums = finished(plan, "sums", first=1, threads=2).kept().products
    assert (sums == finished(plan, "sums", first=1).kept().products).all()
    expected = Sums.of(model, [path]).products
    assert (abs(sums - expected) <= 1e-9 * abs(expected).max(axis=-1, keepdims=True)).all()


def test_a_run_continues_from_a_snapshot():
    plan = Plan(model_of(FLOWS[0]), TRUTH, dt=1e-8, steps=20)
    first, second = (plan.run("path", 1, 0, 1) for _ in range(2))
    list(first.slices(7))
    second.restore(first.snapshot())
    list(second.slices())
    assert (second.frames == finished(plan, "path").frames).all()


@pytest.mark.parametrize(("is_crowded", "expected"), [(False, 2), (True, 1)])
def test_a_path_gives_up_its_threads_only_while_the_cores_are_busy(
    is_crowded, expected, monkeypatch
):
    clocks = SimpleNamespace(wall=0.0, busy=0.0)
    fake = SimpleNamespace(perf_counter=lambda: clocks.wall, process_time=lambda: clocks.busy)
    monkeypatch.setattr(cores, "time", fake)
    monkeypatch.setattr(cores, "path_threads", SimpleNamespace(get=lambda: lambda: 2))
    pace, chosen = cores.Pace(), []
    for call in range(100):
        chosen.append(threads := pace.choose(8))
        is_slow = threads == 2 and (is_crowded or call == 10)
        clocks.wall += 3 if is_slow else 1 / threads
        clocks.busy += 3 if is_slow else 1
        pace.done(1)
    assert chosen.count(expected) >= 90


@pytest.mark.parametrize("kind", ["path", "sums"])
def test_threads_change_no_bit_of_a_broad_band_flow(kind):
    flow = pyspde.flows.velocity(lambda x, y: np.sin(y), lambda x, y: 0.2 * x)
    model = pyspde.models.advection_diffusion(pyspde.Basis((5, 3), (100, 90)), flow=flow)
    plan, states = Plan(model, TRUTH, dt=1e-9, steps=5), []
    assert model.couplings["advection"].drift().grid.most_threads > 1
    for threads in 1, 2:
        token = cores.path_threads.set(lambda threads=threads: threads)
        list((run := plan.run(kind, 1, 0, 1)).slices())
        cores.path_threads.reset(token)
        states.append(run.states)
    assert (states[0] == states[1]).all()
