"""How far a fit's whitened innovations are from independent standard normals."""

import numpy as np

from pyspde.arrays import Floats, Mask

# A mode needs so many innovations before its own variance says anything.
_LEAST_FRAMES = 4


def statistics(errors: Floats, seen: Mask, phase: Floats | None) -> dict[str, float]:
    """`errors` are (frame, mode), and 0 where not `seen`."""
    count, counts = seen.sum(), seen.sum(axis=0)
    pairs, variance = (seen[1:] & seen[:-1]).sum(), (errors**2).sum() / count
    result = {
        "count": count,
        "lag_one_correlation": (errors[1:] * errors[:-1]).sum() / max(int(pairs), 1) / variance,
        "excess_kurtosis": (errors**4).sum() / count / variance**2 - 3,
    }
    if (used := counts >= max(_LEAST_FRAMES, counts.max() / 2)).any():
        variances = (errors[:, used] ** 2).sum(axis=0) / counts[used]
        unit = errors[:, used] / np.sqrt(variances * counts[used])
        result |= {
            "modes": used.sum(),
            "frames": counts[used].mean(),
            "least_variance": variances.min(),
            "greatest_variance": variances.max(),
            "top_eigenvalue": np.linalg.eigvalsh(unit.T @ unit)[-1],
            # Marchenko and Pastur's edge.
            "top_eigenvalue_of_noise": (1 + np.sqrt(used.sum() / counts[used].mean())) ** 2,
            "steady_power": np.mean(unit.sum(axis=0) ** 2),
        }
        if phase is not None:
            result["annual_power"] = np.mean(abs(np.exp(2j * np.pi * phase) @ unit) ** 2)
    return {name: float(value) for name, value in result.items()}
