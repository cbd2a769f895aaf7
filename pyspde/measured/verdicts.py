"""What a fit's checks mean, in plain words. A finding must be both large and beyond chance."""

import itertools
import math
from collections.abc import Iterator, Mapping

from scipy.special import chdtri

from pyspde.inference.fit import NOT_CONVERGED

lazy from .result import FieldFit

_BEYOND_CHANCE = 3.3  # Standard errors: one time in a thousand.
_LARGE_SHARE = 0.2
_MEANINGS = {
    "truncation": "is scale-dependent: it changes with the number of modes",
    "interval": "is scale-dependent: it changes with the sampling interval",
    "period": "is not constant in time",
}
_MISFIT = "The model fits badly: "


def of(fit: FieldFit) -> list[str]:
    if not fit.converged:
        return [f"DID NOT CONVERGE. {NOT_CONVERGED}"]
    bounded = [name for name in fit.on_bound if name != "unresolved"]
    found = [*_stability(fit), *_residuals(fit), *_skill(fit)]
    found += [f"{name} is on its bound, 0: its interval is rough." for name in bounded]
    if "gamma" in fit.known and "gamma" not in (fit.settings.known or {}):
        found.append(
            f"gamma is held at its limit, {fit['gamma'].value:g}: the noise is very smooth."
        )
    if fit.parameters.get("noise_range") == math.inf:
        found.append("noise_range is infinite: the data show no range.")
    if fit.reduced.distortion > _LARGE_SHARE:
        found.append(
            f"The flat box distorts distances by up to {fit.reduced.distortion:.0%}, and so the "
            "estimates along x. Choose a --box with fewer degrees of latitude."
        )
    return found


def _stability(fit: FieldFit) -> Iterator[str]:
    speed = math.hypot(*(fit[name].value for name in fit if name.startswith("velocity")))
    for kind, refits in fit.checks.get("stability", {}).items():
        sound = [refit for refit in refits if "parameters" in refit]
        for name in fit.comparable:
            found = [refit["parameters"][name] for refit in sound]
            # A small velocity or gamma is judged beside an ordinary one.
            size = speed if name.startswith("velocity") else float(name == "gamma")
            pairs = itertools.combinations(found, 2)
            if any(_differ(*pair, size, nested=kind != "period") for pair in pairs):
                labelled = zip(found, (refit["label"] for refit in sound), strict=True)
                values = ", ".join(f"{each['value']:.3g} ({label})" for each, label in labelled)
                yield f"{name} {_MEANINGS[kind]}: {values}. Its standard error leaves that out."


def _differ(
    first: Mapping[str, float], second: Mapping[str, float], size: float, nested: bool
) -> bool:
    """Where one fit's data are part of the other's, their gap varies less than the worse does."""
    gap, errors = abs(first["value"] - second["value"]), (first["stderr"], second["stderr"])
    size = max(size, abs(first["value"]), abs(second["value"]))
    chance = _BEYOND_CHANCE * (max(errors) if nested else math.hypot(*errors))
    return gap > max(chance, _LARGE_SHARE * size)


def _residuals(fit: FieldFit) -> Iterator[str]:
    found = fit.checks["residuals"]
    chance, correlation = _BEYOND_CHANCE / math.sqrt(found["count"]), found["lag_one_correlation"]
    if abs(correlation) > max(0.1, chance):
        advice = " Try --measurement-noise." * (correlation < 0 and "measurement_noise" not in fit)
        yield f"{_MISFIT}successive errors have a correlation of {correlation:.2f}.{advice}"
    if found["excess_kurtosis"] > max(1, chance * math.sqrt(24)):
        yield (
            f"{_MISFIT}errors have heavier tails than a normal (excess kurtosis "
            f"{found['excess_kurtosis']:.1f}), so extremes are likelier than forecasts say."
        )
    if "frames" not in found:
        return
    frames, tail = found["frames"], 1e-3 / found["modes"]
    low, high = (chdtri(frames, share) / frames for share in (1 - tail, tail))
    if found["least_variance"] < min(low, 0.5) or found["greatest_variance"] > max(high, 2):
        unused = [
            name for name in ("anisotropic", "noise_range") if not getattr(fit.settings, name)
        ]
        options = " and ".join(f"--{name.replace('_', '-')}" for name in unused)
        yield (
            f"{_MISFIT}the errors of single modes have from {found['least_variance']:.2g} to "
            f"{found['greatest_variance']:.2g} times the variance that it expects."
            + f" Try {options}."
            * bool(unused)
        )
    if found["top_eigenvalue"] > 1.5 * found["top_eigenvalue_of_noise"] + 1:
        yield f"{_MISFIT}errors come in a pattern across modes, as when noise is uneven in space."
    most = 2 + _BEYOND_CHANCE * math.sqrt(2 / found["modes"])
    if found["steady_power"] > most and not fit.reduced.terms.mean:
        yield f"{_MISFIT}errors keep one sign, as from a steady background. Try --remove mean."
    if found.get("annual_power", 0) > most and not fit.reduced.terms.harmonics:
        yield f"{_MISFIT}errors follow the seasons. Try --remove seasonal."


def _skill(fit: FieldFit) -> Iterator[str]:
    for peer in "persistence", "climatology":
        leads = [
            str(row["lead"])
            for row in fit.checks.get("skill", [])
            # A few forecasts of a few slow modes can lose by chance.
            if row["model"] > row[peer] * (1.02 + row["lead"] / row["forecasts"])
        ]
        if leads:
            yield f"Held-out forecasts are worse than {peer}, {', '.join(leads)} frames ahead."
