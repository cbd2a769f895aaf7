"""What 28 weekly satellite maps of sargassum can say of these models, east of the Antilles.

    python examples/sargassum_record.py dist-2018.nc

The file is data/dist-2018.nc of SargassumFromAFAI.jl at 7aba6cd, by Gage Bonner (MIT licence), made
from the University of South Florida's AFAI fields. Results are in km and days.
"""

import sys

import numpy as np
import xarray as xr

import pyspde

KM_PER_DEGREE = 111.2 * np.array([np.cos(np.radians(15)), 1])


def weekly_maps(file):
    whole = xr.load_dataset(file, decode_times=False).sargassum
    print("Each month's total:", whole.sum(["week", "lat", "lon"]).values.round(3))
    box = whole.sel(lon=slice(-60, -42), lat=slice(9, 21)).transpose("time", "week", "lon", "lat")
    months = np.arange("2018-01", "2018-08", dtype="datetime64[M]").astype("datetime64[D]")
    days = ((months - months[0]).astype(float)[:, None] + [7, 14, 21, 28]).ravel()
    spacings = KM_PER_DEGREE * [float(box[name].diff(name).mean()) for name in ("lon", "lat")]
    values = box.values.reshape(-1, *box.shape[2:]) / float(box.mean())
    x, y = ((np.arange(n) + 0.5) * dx for n, dx in zip(values.shape[1:], spacings, strict=True))
    return xr.DataArray(values, {"time": days, "x": x, "y": y}), spacings * values.shape[1:]


def attempt(label, model, field):
    try:
        fit = pyspde.estimate(model, field)
    except pyspde.InputError as error:
        print(f"{label}: refused. {error}")
    else:
        print(label, *(f"{n} {fit[n].value:.3g} ± {fit[n].stderr:.2g}," for n in fit.names))


def main(file):
    field, lengths = weekly_maps(file)
    before, after = field.values[:-1], field.values[1:]
    print(f"Zeros: {float((field == 0).mean()):.0%}")
    new = after[before == 0].sum() / after.sum()
    print(f"Cover in cells that were empty a week before: {new:.0%}")
    print(f"Correlation from week to week: {np.corrcoef(before.ravel(), after.ravel())[0, 1]:.2f}")
    print(pyspde.fit(field, modes=(12, 8)))
    eastward = pyspde.flows.uniform((1, 0))
    basis, coarse = (
        pyspde.Basis(lengths, (8, 5), normalization="mean"),
        field.coarsen(x=4, y=4).mean(),
    )
    for make in pyspde.models.concentration, pyspde.models.logistic:
        attempt(make.__name__, make(basis, flow=eastward, gamma=None), coarse)


if __name__ == "__main__":
    main(*sys.argv[1:])
