"""Replications through the route that studies take."""

import numpy as np

from pyspde.study.experiment import Experiment


class Trials:
    def __init__(self, model, truth, count, estimate, **simulate):
        self.case = Experiment(model, truth, seed=1, simulate=simulate, estimate=estimate)
        self.outcome = self.case.run(0, count)
        self.count, self.failures = count, self.outcome.failures

    def __getitem__(self, name):
        """Estimates, their standard errors, and the truth."""
        column = self.case.names.index(name)
        outcome = self.outcome
        return outcome.estimate[:, column], outcome.stderr[:, column], self.case.truth[column]

    def assert_calibrated(self, name, *, sd=None, mean=None, bias=0.1):
        """Within 3.5 Monte Carlo errors. `bias` is allowed too, as a share of the spread."""
        assert not self.failures
        values, errors, truth = self[name]
        spread, margin = values.std(ddof=1), 3.5 / np.sqrt(self.count)
        assert abs(values.mean() - (truth if mean is None else mean)) < (margin + bias) * spread
        assert abs(np.mean(abs(values - truth) < 1.96 * errors) - 0.95) < margin * 0.218 + 0.005
        for expected in np.median(errors), sd or spread:
            assert abs(np.log(spread / expected)) < margin / np.sqrt(2) + 0.03

    def __str__(self):
        rows = [f"{len(self.failures)} failed {list(self.failures.values())[:1]}"]
        for name, predicted in zip(self.case.names, self.case.predicted_sd(), strict=True):
            values, errors, truth = self[name]
            rows.append(
                f"  {name}: true {truth:.5g}, mean {np.nanmean(values):.5g}, sd "
                f"{np.nanstd(values):.3g}, stderr {np.nanmedian(errors):.3g}, predicted "
                f"{predicted:.3g}, coverage {np.mean(abs(values - truth) < 1.96 * errors):.3f}"
            )
        return "\n".join(rows)
