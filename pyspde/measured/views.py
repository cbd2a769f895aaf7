"""Frames as a filter sees them: orthonormal combinations of their measurements."""

from collections.abc import Sequence
from concurrent.futures import Executor

import numpy as np
from scipy.linalg import lapack

from pyspde import checks
from pyspde.arrays import Floats, Ints
from pyspde.basis import Basis
from pyspde.inference.state_space import Series, View
from pyspde.transition import solve_lower

from .places import gram
from .projection import WHOLE, Projection, within

# A combination of modes with less of its mean square on measured places counts as unseen.
_FAINTEST = 1e-4


def inner_first(outer: Basis, inner: Basis) -> Ints:
    """The modes of a basis, with those of a smaller one first."""
    inside = outer.locate(inner)
    return np.concatenate([inside, np.setdiff1d(np.arange(outer.size), inside)])


def as_series(
    projections: Sequence[Projection],
    times: Floats,
    fitted: Basis,
    wide: Basis,
    outer: Basis,
    pool: Executor,
) -> list[Series]:
    """Each frame less its own mean. Gaps alias the modes of `outer` that are beyond `wide`.

    The projections have the same gaps, so their series share the work and the views.
    """
    projection, sums = projections[0], np.stack([each.sums for each in projections], axis=1)
    order, size = inner_first(wide, fitted), wide.size
    finer = inner_first(outer, wide)[size:]
    columns = np.concatenate([outer.locate(wide)[order], finer])
    # The usual spectrum, with a variance of 1 in all; only the nearest modes matter much.
    sizes = outer.eigenvalues.min() / outer.eigenvalues[finer]
    sizes /= np.linalg.norm(sizes)
    checks.fits_in_memory(
        40 * len(projection.masks) * size**2,
        f"A fit with {len(projection.masks):,} patterns of gaps",
        "Use fewer --modes, or choose frames with --period or --every.",
    )
    values = within(wide, sums)[..., order]
    views = [View(np.eye(size), np.arange(fitted.size), whole=True)] * len(times)

    def reduce(frames: Ints) -> None:
        if (pattern := projection.patterns[frames[0]]) == WHOLE:
            return
        share, means = (
            projection.shares[frames[0]],
            projection.mode_means(frames[0], outer)[columns],
        )
        joined = np.hstack(
            [
                gram(projection.masks[pattern], wide, outer)[order][:, columns],
                values[frames].reshape(-1, size).T,
            ]
        )
        joined -= np.outer(means[:size], np.append(share * means, sums[frames, :, 0, 0]))
        modes, rows = _orthonormal(joined, fitted.size, _FAINTEST * share)
        aliases = rows[:, size : outer.size] * sizes
        view = View(rows[:, :size].copy(), modes, aliases @ aliases.T if finer.size else None)
        padded = np.pad(rows[:, outer.size :].T, [(0, 0), (0, size - len(rows))])
        values[frames] = padded.reshape(len(frames), -1, size)
        for frame in frames:
            views[frame] = view

    by_pattern = np.argsort(projection.patterns, kind="stable")
    changes = np.flatnonzero(np.diff(projection.patterns[by_pattern])) + 1
    list(pool.map(reduce, np.split(by_pattern, changes)))
    return [Series(times, views, copy[:, None], fitted.size) for copy in values.swapaxes(0, 1)]


def _orthonormal(joined: Floats, counted: int, faintest: float) -> tuple[Ints, Floats]:
    """Gram-Schmidt on the modes as they are at the measured places, the fitted ones first.

    `joined` is their Gram matrix, and then their products with anything else. The results are the
    fitted modes that were seen, and the same products for the orthonormal functions.
    """
    done, modes = joined[:0], np.zeros(0, np.int64)
    for part in slice(0, counted), slice(counted, len(joined)):
        rest = joined[part] - done[:, part].T @ done
        # LAPACK takes the first pivot whatever its size.
        if rest[:, part].diagonal().max(initial=0) > faintest:
            root, pivots, rank, _ = lapack.dpstrf(rest[:, part], tol=faintest, lower=True)
            chosen = pivots[:rank].astype(np.int64) - 1
            done = np.vstack([done, solve_lower(np.tril(root[:rank, :rank]), rest[chosen])])
            modes = modes if part.start else chosen
    return modes, done
