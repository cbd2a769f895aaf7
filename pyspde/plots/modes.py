"""Matrices and coefficients, mode by mode."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import sparse

from .. import checks, operators
from ..errors import InputError
from ..model import Model
from ..path import Path
from . import canvas

_PIXELS = 400
_DECADES = 10


def sparsity(model: Model, term: str | None = None, *, ax: Axes | None = None) -> Figure:
    """The non-zero entries of a term's matrix; by default, of the first that couples the modes."""
    checks.instance("model", model, Model)
    if term is None:
        term = next(iter(model.couplings or model.terms))
    size = model.basis.size
    if checks.choice("term", term, model.terms) in model.diagonals:
        matrix = sparse.diags_array(model.diagonals[term])
    elif not sparse.issparse(matrix := model.couplings[term]):
        checks.fits_in_memory(48 * size**2, f"The full matrix of {size:,} modes", "Use fewer.")
    rows, columns = operators.as_matrix(matrix).nonzero()
    # A pixel stands for a block of entries, so that the picture's size is bounded.
    pixels = min(size, _PIXELS)
    filled = np.full((pixels, pixels), np.nan)
    filled[rows.astype(np.int64) * pixels // size, columns.astype(np.int64) * pixels // size] = 1
    ax, edge = canvas.one_panel(ax), size - 0.5
    ax.imshow(
        filled, cmap="Blues", vmin=0, vmax=1.1, extent=(-0.5, edge, edge, -0.5), origin="upper",
        interpolation="nearest",
    )  # fmt: skip
    ax.set(xlabel="from mode", ylabel="to mode")
    ax.set_title(f"{canvas.plain(term)}: {len(rows):,} non-zeros ({len(rows) / size**2:.2%})")
    return canvas.figure_of(ax)


def spectrum(path: Path, *, ax: Axes | None = None) -> Figure:
    """Each coefficient's root mean square over the frames, against the norm of its index.

    `path[-1:]` gives that of one frame. The axis spans ten decades at most.
    """
    if not isinstance(path, Path) or not len(path):
        raise InputError(f"Cannot draw the spectrum of {path!r}. Give a Path with a frame or more.")
    sizes = np.sqrt(np.mean(path.coefficients**2, axis=0))
    ax = canvas.one_panel(ax)
    ax.set(xlabel="norm of the mode's index", ylabel="size of the coefficient")
    if not sizes.any():
        canvas.say(ax, "Every coefficient is zero")
        return canvas.figure_of(ax)
    shown = sizes > sizes.max() * 10.0**-_DECADES
    norms = np.linalg.norm(path.basis.indices, axis=1)
    ax.semilogy(norms[shown], sizes[shown], ".", markersize=3, color=canvas.DATA, rasterized=True)
    return canvas.figure_of(ax)
