"""Frames as a filter sees them: orthonormal combinations of their measurements."""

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
    projection: Projection, times: Floats, fitted: Basis, wide: Basis, outer: Basis
) -> Series:
    """Each frame less its own mean. Gaps alias the modes of `outer` that are beyond `wide`."""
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
    values = within(wide, projection.sums)[:, order]
    views = [View(np.eye(size), np.arange(fitted.size), whole=True)] * len(times)
    by_pattern = np.argsort(projection.patterns, kind="stable")
    changes = np.flatnonzero(np.diff(projection.patterns[by_pattern])) + 1
    for frames in np.split(by_pattern, changes):
        if (pattern := projection.patterns[frames[0]]) == WHOLE:
            continue
        share, means = (
            projection.shares[frames[0]],
            projection.mode_means(frames[0], outer)[columns],
        )
        joined = np.hstack(
            [
                gram(projection.masks[pattern], wide, outer)[order][:, columns],
                values[frames].T,
            ]
        )
        joined -= np.outer(means[:size], np.append(share * means, projection.sums[frames, 0, 0]))
        modes, rows = _orthonormal(joined, fitted.size, _FAINTEST * share)
        aliases = rows[:, size : outer.size] * sizes
        view = View(rows[:, :size].copy(), modes, aliases @ aliases.T if finer.size else None)
        values[frames] = np.pad(rows[:, outer.size :].T, [(0, 0), (0, size - len(rows))])
        for frame in frames:
            views[frame] = view
    return Series(times, views, values[:, None], fitted.size)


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
