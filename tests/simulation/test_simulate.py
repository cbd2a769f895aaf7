import os
import signal
import subprocess
import sys
import time
import tracemalloc

import numpy as np
import pytest

import pyspde
from cases import BUMP, TRUTH, gyre
from pyspde import InputError, _kernels


def simulate(model=None, values=TRUTH, **settings):
    return pyspde.simulate(model or gyre(), values, **{"dt": 0.01, "seed": 1, **settings})


def test_the_last_frame_is_at_the_duration():
    assert simulate(dt=0.1, duration=0.3).times == pytest.approx([0, 0.1, 0.2, 0.3])
    path = simulate(dt=1e-4, duration=1)
    assert (len(path), path.times[-1]) == (10_001, 1)


@pytest.mark.parametrize("dt", [1e-5, 0.1, 20])
def test_every_keeps_frames_of_the_same_path_and_the_last(dt):
    whole, some = simulate(dt=dt, steps=10), simulate(dt=dt, steps=10, every=3)
    assert some.times == pytest.approx(dt * np.array([0, 3, 6, 9, 10]))
    assert some.coefficients == pytest.approx(whole.coefficients[[0, 3, 6, 9, 10]], rel=1e-12)


def test_hidden_modes_are_simulated_and_left_out():
    wide, narrow = simulate(gyre((9, 8)), steps=20), simulate(steps=20, modes=(9, 8))
    assert (wide.on(narrow.basis).coefficients == narrow.coefficients).all()
    assert (wide.complete, narrow.complete) == (True, False)


def test_each_seed_and_replication_has_its_own_path():
    ends = {
        simulate(steps=1, seed=seed, replication=replication).coefficients[1, 0]
        for seed in (1, 2, 1)
        for replication in range(8)
    }
    assert len(ends) == 16


def test_initial_states_in_any_form_agree_and_are_left_unchanged():
    model = gyre()
    field = simulate(model, steps=1, initial=BUMP).field()[0]
    values, expected = field.values.copy(), simulate(model, steps=5, initial=BUMP).coefficients
    frozen = values.copy()
    frozen.flags.writeable = False
    forms = [values, np.asfortranarray(values), values[::-1].copy()[::-1], frozen, field, field.T]
    forms += [expected[0], expected[0, ::-1].copy()[::-1], list(expected[0])]
    for initial in [*forms, *forms]:
        before = np.array(initial)
        assert simulate(model, steps=5, initial=initial).coefficients == pytest.approx(expected)
        assert (np.array(initial) == before).all()
    single = simulate(model, steps=5, initial=values.astype(np.float32))
    assert single.coefficients == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    "settings",
    [{}, {"scheme": "euler"}, {"every": 7}, {"modes": (9, 8)}, {"scheme": "exact"}, {"every": 5}],
)
@pytest.mark.parametrize("drift", [False, True])
def test_sums_at_checkpoints_are_those_of_the_path(settings, drift):
    model = gyre(drift=drift)
    values = TRUTH | ({"velocity_x": 0.1, "velocity_y": 0} if drift else {})
    path = simulate(model, values, steps=200, **settings)
    sums = pyspde.simulate_sums(model, values, dt=0.01, checkpoints=[70, 200], seed=1, **settings)
    for checkpoint, part in zip(sums, [path[path.times < 0.701], path], strict=True):
        fused, stored = (pyspde.estimate(model, d, method="ito") for d in (checkpoint, part))
        assert fused.parameters == pytest.approx(stored.parameters, rel=1e-9)


def test_sums_take_no_memory_for_steps():
    peaks = []
    for steps in 10, 10, 3_000_000:
        tracemalloc.start()
        pyspde.simulate_sums(gyre(), TRUTH, dt=1e-6, checkpoints=[steps], seed=1)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + 1e5


SCRIPT = """
import pyspde
basis = pyspde.Basis((5, 4), (13, 27))
model = pyspde.models.advection_diffusion(basis, flow=pyspde.flows.cellular())
truth = {"diffusivity": 0.1, "advection": 0.5, "sigma": 1}
"""


def test_simd_levels_agree_to_rounding():
    program = SCRIPT + (
        "path = pyspde.simulate(model, truth, dt=1e-4, steps=2000, seed=1)\n"
        "print(*path.coefficients[-1], *pyspde.estimate(model, path).estimates)"
    )
    results = [
        subprocess.check_output(
            [sys.executable, "-c", program], env={**os.environ, "PYSPDE_SIMD": level}
        ).split()
        for level in _kernels.AVAILABLE
    ]
    for result in np.array(results, float):
        assert result == pytest.approx(np.array(results[0], float), rel=1e-8)


def test_ctrl_c_is_answered_within_a_single_long_frame():
    program = SCRIPT + (
        # A shell starts its background jobs with this signal ignored.
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "pyspde.simulate(model, truth, dt=1e-7, steps=1, seed=1)\n"
        "print(flush=True)\n"
        "pyspde.simulate(model, truth, dt=1e-7, steps=10**11, every=10**11, seed=1)"
    )
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as process:
        try:
            process.stdout.readline()
            time.sleep(0.3)
            process.send_signal(signal.SIGINT)
            assert b"KeyboardInterrupt" in process.communicate(timeout=20)[1]
        finally:
            process.kill()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"dt": 0}, "dt = 0 is not positive"),
        ({"dt": np.nan}, "dt = nan is not a finite number"),
        ({"dt": 1e200}, "beyond the range"),
        ({"steps": 2.5}, "steps = 2.5 is not an integer"),
        ({"steps": 10**12}, "GB.*`every`"),
        ({"steps": 10**15}, "past the limit"),
        ({"steps": None, "duration": 0.015}, "not a whole number of steps"),
        ({"seed": -1}, "seed = -1 is too small"),
        ({"scheme": "Euler"}, "Did you mean 'euler'"),
        ({"modes": (3, 9)}, "fewer than the model's"),
        ({"initial": np.zeros(3)}, "Give 29 coefficients"),
        ({"initial": lambda x, y: np.nan * x}, "initial holds NaN"),
        ({"values": {**TRUTH, "sigma": -1}}, "sigma = -1 is too small"),
        ({"values": {**TRUTH, "difusivity": 1}}, "Did you mean 'diffusivity'"),
        ({"values": {"sigma": 1}}, "No value is given for diffusivity, advection"),
        ({"values": {**TRUTH, "diffusivity": 0}, "initial": "stationary"}, "every mode to decay"),
        ({"values": {**TRUTH, "diffusivity": 0}, "scheme": "euler", "steps": 10**5}, "unstable"),
        ({"model": gyre((20, 20), lengths=(5, 5)), "dt": 0.08, "scheme": "euler"}, "about 0.07"),
    ],
)
def test_bad_input_is_refused_with_the_cause(settings, message):
    with pytest.raises(InputError, match=message):
        simulate(**{"steps": 10, **settings})


def test_overflow_is_an_error():
    model = pyspde.Model(pyspde.Basis(1, 4), {"growth": lambda basis: np.ones(basis.size)})
    with pytest.raises(pyspde.NumericalError, match="overflowed"):
        simulate(model, {"growth": 1, "sigma": 1}, dt=1, steps=1000)
