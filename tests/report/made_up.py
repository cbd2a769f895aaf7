"""Results with estimates of a known distribution, which no simulation has to produce."""

import numpy as np

from pyspde.study import Results
from pyspde.study.manifest import CaseRecord, Manifest

TRUTH = {"diffusivity": 0.1, "sigma": 1.0}


def results(swept=({},), replications=400, *, sd=0.01, truth=TRUTH, text="seed = 1"):
    """Normal estimates with honest errors. `sd` is one number, or one for each case."""
    cases = tuple(CaseRecord(str(n), values, {}, truth) for n, values in enumerate(swept))
    made = Results(Manifest(text, replications, cases, 1))
    sds = np.reshape(sd, (-1, 1, 1))
    normals = np.random.default_rng(1).standard_normal(made.estimate.shape)
    made.estimate[:] = list(truth.values()) + sds * normals
    made.stderr[:] = sds
    made.predicted_sd[:] = sds[:, 0]
    made.status[:] = 0
    made.is_predicted[:] = True
    return made


def fail(made, case, rows, reason):
    made.estimate[case, rows] = made.stderr[case, rows] = np.nan
    made.status[case, rows] = made.code(reason)
