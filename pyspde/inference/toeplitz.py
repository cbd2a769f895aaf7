"""Quadratic forms in the inverse of a stationary covariance, in time n log n."""

import numpy as np
from scipy import fft, linalg
from scipy.sparse.linalg import LinearOperator, cg

from ..arrays import Floats

# Up to so many steps, the determinant comes from a factorisation.
_DENSE = 256


def _first_column(covariances: Floats) -> Floats:
    """Of the inverse, by conjugate gradients with Chan's circulant as the preconditioner."""
    count = len(covariances)
    shares, size = np.arange(count) / count, fft.next_fast_len(2 * count, real=True)
    nearest = fft.rfft((1 - shares) * covariances + shares * np.roll(covariances[::-1], 1)).real
    spectrum = 2 * fft.rfft(covariances, size).real - covariances[0]
    shape = count, count
    matrix = LinearOperator(shape, lambda x: fft.irfft(spectrum * fft.rfft(x, size), size)[:count])
    guess = LinearOperator(shape, lambda x: fft.irfft(fft.rfft(x) / nearest, count))
    return np.asarray(cg(matrix, np.eye(1, count)[0], rtol=1e-12, maxiter=500, M=guess)[0])


class Whitener:
    """By Gohberg and Semencul, the inverse is A A' - B B', with triangular Toeplitz A and B."""

    def __init__(self, covariances: Floats) -> None:
        self.count = count = len(covariances)
        column = _first_column(covariances)
        self.filters = np.array([column, [0, *column[:0:-1]]]) / np.sqrt(column[0])
        self.size = fft.next_fast_len(2 * count, real=True)
        self.spectra = fft.rfft(self.filters, self.size).conj()
        root = linalg.cholesky(linalg.toeplitz(covariances[:_DENSE]), lower=True)
        logs = 2 * np.log(root.diagonal())
        self.log_det = float(logs.sum())
        if count > _DENSE:
            # The variance of a prediction from k values is smooth in 1 / k.
            places = 1 / np.array([_DENSE / 2, _DENSE, count])
            known = logs[_DENSE // 2 - 1], logs[-1], -np.log(column[0])
            curve = np.polynomial.Polynomial.fit(places, known, 2)
            self.log_det += float(curve(1 / np.arange(_DENSE + 1, count + 1)).sum())

    def products(self, series: Floats) -> Floats:
        """(3, row): u u, u du and du du through the inverse, for rows of count + 1 values."""
        result = np.zeros((3, len(series)))
        waves = fft.rfft(series, self.size)
        for sign, taps, spectrum in zip((1, -1), self.filters, self.spectra, strict=True):
            whole = fft.irfft(waves * spectrum, self.size, overwrite_x=True)
            # The values before each step end one short of the series.
            before = whole[:, : self.count].copy()
            before[:, 1:] -= series[:, -1:] * taps[:0:-1]
            change = whole[:, 1 : self.count + 1] - before
            pairs = (before, before), (before, change), (change, change)
            result += sign * np.array([np.vecdot(*pair) for pair in pairs])
        return result
