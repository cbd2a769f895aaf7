"""The figures of the slides of Díaz-Infante et al. (2026), each drawn from a new computation."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from matplotlib.animation import Animation
from matplotlib.figure import Figure

from .. import checks
from ..study import files
from . import experiments, rates

FIGURES: dict[str, Callable[[], Figure | Animation]] = {
    "noise": experiments.noise,
    "sparsity": experiments.sparsity,
    "experiment1": experiments.experiment1,
    "experiment2": experiments.experiment2,
    "animation": experiments.animation,
    "experiment3": experiments.experiment3,
    "information": rates.information,
    "convergence": rates.convergence,
}
_DPI = 110


def write(names: Sequence[str], folder: Path, *, overwrite: bool = False) -> Iterator[Path]:
    """Write the named figures, or all if none is named, and yield each file as it is done."""
    names = [checks.choice("figure", name, FIGURES) for name in names or FIGURES]
    with files.accessing(folder):
        folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{name}.{'gif' if name == 'animation' else 'png'}" for name in names]
    for path in paths:
        files.new(path, overwrite=overwrite)
    for name, path in zip(names, paths, strict=True):
        picture = FIGURES[name]()
        with files.accessing(path):
            if isinstance(picture, Figure):
                picture.savefig(path, dpi=_DPI)
            else:
                picture.save(path, writer="pillow")
        yield path
