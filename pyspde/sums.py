"""Running sums of a path: all that the estimators need when the steps are small."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy import sparse

from . import checks
from ._kernels import kernels
from .arrays import Floats, Ints, aligned_zeros
from .model import Model
from .path import Frames, Path, step_groups
from .stencil import Layout, Stencils

# Values that one call handles, so that memory stays small and Ctrl-C is answered.
_CHUNK = 2**21


@dataclass(frozen=True, repr=False)
class Sums:
    """For each mode, sums over time of products of [u, each coupling term of u, change in u].

    `products` is (replication, group, pair, mode), with pairs in the order (0,0), (0,1), ...,
    (1,1), ... A group is `counts` steps of one length, in `steps`, whose mean time is in `times`.
    `starts`, (replication, mode), is the first frame's squares, added over the `paths` pooled.
    """

    model: Model
    steps: Floats
    counts: Floats
    products: Floats
    complete: bool
    times: Floats
    starts: Floats
    paths: int = 1

    def __repr__(self) -> str:
        return f"Sums({self.counts.sum():.0f} steps of {self.model.basis.size} modes)"

    @property
    def duration(self) -> float:
        return float(self.steps @ self.counts)

    def product(self, first: int, second: int) -> Floats:
        """(replication, group, mode). Series 0 is u, and series -1 its change."""
        count = series_count(self.model)
        low, high = sorted((first % count, second % count))
        return self.products[:, :, low * count - low * (low + 1) // 2 + high]

    def of_rows(self, rows: Ints) -> Sums:
        return replace(self, products=self.products[rows], starts=self.starts[rows])

    def of_modes(self, modes: Ints) -> Sums:
        return replace(
            self, products=self.products.take(modes, axis=-1), starts=self.starts[:, modes]
        )

    def pooled(self, paths: int) -> Sums:
        """With each `paths` consecutive replications added together."""
        products = self.products.reshape(-1, paths, *self.products.shape[1:]).sum(1)
        starts = self.starts.reshape(len(products), paths, -1).sum(1)
        return replace(
            self, products=products, counts=paths * self.counts, starts=starts, paths=paths
        )

    @classmethod
    def of(cls, model: Model, paths: Sequence[Path | Frames], edges: Floats | None = None) -> Sums:
        """Steps on either side of any of the times `edges` are kept in different groups."""
        steps, groups = step_groups([path.times for path in paths])
        middles = np.concatenate([(path.times[1:] + path.times[:-1]) / 2 for path in paths])
        joined = np.concatenate(groups)
        if edges is not None:
            keys = np.searchsorted(edges, middles) * len(steps) + joined
            keys, joined = np.unique(keys, return_inverse=True)
            steps = steps[keys % len(steps)]
            groups = np.split(joined, np.cumsum([len(group) for group in groups])[:-1])
        checks.fits_in_memory(
            100 * len(steps) * pair_count(model) * model.basis.size,
            f"A record with {len(steps):,} different time steps",
            "Round the times, or use fewer modes.",
        )
        adder = model.derived(Adder)
        stacks = [np.array(path.coefficients, ndmin=3, copy=None) for path in paths]
        products = aligned_zeros(len(stacks[0]), len(steps), pair_count(model), adder.layout.size)
        for stack, group in zip(stacks, groups, strict=True):
            for start, stop in pairwise([0, *np.flatnonzero(np.diff(group)) + 1, len(group)]):
                for frames, sums in zip(stack, products, strict=True):
                    adder.add(frames[start : stop + 1], sums[group[start]])
        counts = np.bincount(joined).astype(float)
        ordered = products.take(adder.layout.places, axis=-1)
        times = np.bincount(joined, middles) / counts
        starts = np.sum([stack[:, 0] ** 2 for stack in stacks], axis=0)
        complete = all(path.complete for path in paths)
        return cls(model, steps, counts, ordered, complete, times, starts, len(paths))


@dataclass(frozen=True)
class Windows:
    """Asks a run for sums in groups of so many frames."""

    frames: int


def series_count(model: Model) -> int:
    return len(model.couplings) + 2


def pair_count(model: Model) -> int:
    return series_count(model) * (series_count(model) + 1) // 2


class Adder:
    """Adds stored frames to sums (pair, place), which are in the order of `layout`."""

    def __init__(self, model: Model) -> None:
        self.couplings = list(model.couplings.values())
        self.layout = Layout(model.basis)

    @cached_property
    def _stencils(self) -> Stencils:
        return Stencils(self.layout, [(term, self.layout.places) for term in self.couplings])

    def add(self, frames: Floats, sums: Floats) -> None:
        add = self._by_stencils if all(map(sparse.issparse, self.couplings)) else self._by_series
        length = max(1, _CHUNK // self.layout.size // (1 if add == self._by_stencils else 8))
        for start in range(0, len(frames) - 1, length):
            add(np.ascontiguousarray(frames[start : start + length + 1]), sums)

    def _by_stencils(self, frames: Floats, sums: Floats) -> None:
        stencils, size, count = self._stencils, self.layout.size, len(self.couplings)
        block = min(stencils.block, len(frames) - 1)
        kernels.sum_frames(
            stencils.indices,
            stencils.values,
            count,
            frames.T,
            self.layout.places + 1,
            sums.T,
            stencils.frames(block + 1),
            aligned_zeros(size),
            aligned_zeros(size * block * (count + 2)),
        )

    def _by_series(self, frames: Floats, sums: Floats) -> None:
        before = frames[:-1]
        series = [before, *((term @ before.T).T for term in self.couplings), frames[1:] - before]
        kernels.sum_series(self.layout.spread(np.stack(series)).T, sums.T)


@dataclass(frozen=True)
class Regression:
    """The normal equations of du on the drift's terms, each mode divided by its noise amplitude.

    With x the terms, per replication: `gram` is the sum of x x' dt, `moment` that of x du,
    `variation` that of du du, and `squares` that of du du / dt.
    """

    names: tuple[str, ...]
    gram: Floats
    moment: Floats
    variation: Floats
    squares: Floats
    steps: Floats
    counts: Floats

    @classmethod
    def of(cls, sums: Sums, spectrum: Floats, modes: Ints | None = None) -> Regression:
        """`modes` says which the sums hold, if not all. `spectrum` may have a row for each."""
        model = sums.model
        modes = np.arange(model.basis.size) if modes is None else modes
        spectrum = spectrum[..., None, :].take(modes, axis=-1)
        # Each term is a factor times one of the series.
        terms = [(0, diagonal[modes] / spectrum) for diagonal in model.diagonals.values()]
        terms += [(series, 1 / spectrum) for series, _ in enumerate(model.couplings, 1)]
        change = (-1, 1 / spectrum)

        def total(first: tuple[int, Floats], second: tuple[int, Floats]) -> Floats:
            return np.asarray((sums.product(first[0], second[0]) * (first[1] * second[1])).sum(-1))

        gram = [[(total(a, b) * sums.steps).sum(-1) for a in terms] for b in terms]
        return cls(
            (*model.diagonals, *model.couplings),
            np.moveaxis(np.array(gram), -1, 0),
            np.stack([total(term, change).sum(-1) for term in terms], axis=-1),
            total(change, change).sum(-1),
            (total(change, change) / sums.steps).sum(-1),
            sums.steps,
            sums.counts,
        )


@dataclass(frozen=True)
class Tally:
    """For a drift with one term N that is not diagonal, over `count` steps of one `length`.

    `pairs` are (replication, pair, mode): sums of products of [change in u, u, N, change in N].
    """

    pairs: Floats
    length: float
    count: float

    def pooled(self, paths: int) -> Tally:
        pairs = self.pairs.reshape(-1, paths, *self.pairs.shape[1:]).sum(axis=1)
        return Tally(pairs, self.length, self.count * paths)
