"""A SYNTHETIC sargassum bloom in the Caribbean: calibrate it, and map when it will arrive.

    mpirun -n 2 python examples/sargassum.py --currents CURRENTS.nc --out out/sargassum

CURRENTS.nc holds surface currents on longitudes and latitudes. Without it, a built-in westward jet
with eddies serves. The bloom and its snapshots are simulated, so the map is no forecast of the sea.
Lengths are in km and times in days, and the field is the share of the fullest cover.
"""

import argparse
import pathlib
import warnings

import numpy as np
import xarray as xr

import pyspde
from pyspde import flows, grids
from pyspde.observations import open_record, read_current

WEST, EAST, SOUTH, NORTH = -75, -55, 10, 20
# Sigma has the unit 1 / (km sqrt(day)), and changes a place by about 5% in a day.
TRUTH = {"diffusivity": 1500.0, "advection": 1.0, "growth": 0.08, "capacity": 1.0, "sigma": 4e-5}
SNAPSHOTS, PIXELS, SNAPSHOT_NOISE = 30, (200, 100), 0.02
DAYS_AHEAD, THRESHOLD = 45, 0.3
# Waters off each coast, as west, east, south and north.
REGIONS = {
    "Puerto Rico": (-67.2, -65.6, 17.2, 17.9),
    "Bonaire": (-68.7, -67.9, 11.9, 12.6),
    "Hispaniola": (-71.5, -69.5, 17.2, 18.0),
}


def frame(cells):
    """An empty record of the box, which sets the plane that the currents are put on."""
    lon, lat = (
        np.linspace(low, high, 2 * count + 1)[1::2]
        for low, high, count in zip((WEST, SOUTH), (EAST, NORTH), cells, strict=True)
    )
    coordinates = {
        "time": np.array(["2019-02-23", "2019-02-24"], "datetime64[ns]"),
        "lon": ("lon", lon, {"units": "degrees_east"}),
        "lat": ("lat", lat, {"units": "degrees_north"}),
    }
    return open_record(xr.DataArray(np.zeros((2, *cells)), coordinates, name="bloom"))


def currents(file):
    """The box's sides in km, the flow in km a day, and where it has no data."""
    with frame((80, 40)) as record:
        lengths, x, y = np.divide(record.lengths, 1000), record.x / 1000, record.y / 1000
        if file is None:

            def psi(x, y):
                eddies = np.sin(7 * np.pi * x / lengths[0]) * np.sin(3 * np.pi * y / lengths[1])
                return 6000 * np.tanh((y - 450) / 250) + 1500 * eddies

            return lengths, flows.stream_function(psi), None
        flow, notes = read_current(file, record, steady=True)
        u, v = flow.velocity(pyspde.Basis(record.lengths, (2, 2)), [record.x, record.y])
    land = xr.DataArray(np.hypot(u, v) < 1e-9, {"x": x, "y": y}, attrs={"notes": " ".join(notes)})
    return lengths, flows.velocity(86.4 * u, 86.4 * v, x=x, y=y), land


def main(file, out, members, modes):
    lengths, flow, land = currents(file)
    scales = lengths / [EAST - WEST, NORTH - SOUTH]
    basis = pyspde.Basis(lengths, modes, normalization="mean")
    model = pyspde.models.logistic(basis, flow=flow, gamma=0.5)

    def bloom(x, y):
        return 0.8 * np.exp(-(((x - 1750) / 200) ** 2) - ((y - 480) / 250) ** 2)

    # The sea has finer detail than the snapshots, which are also noisy.
    sea = model.on(model.basis.with_modes([2 * count for count in modes]))
    days = SNAPSHOTS + DAYS_AHEAD
    path = pyspde.simulate(sea, TRUTH, dt=1, steps=days, seed=1, initial=bloom)
    images = path[: SNAPSHOTS + 1].field(PIXELS)
    images += SNAPSHOT_NOISE * np.random.default_rng(2).standard_normal(images.shape)

    coefficients = grids.project(model.basis, images.values, [images.x.values, images.y.values])
    snapshots = pyspde.Path(model.basis, images.time.values, coefficients)
    noise = SNAPSHOT_NOISE / np.sqrt(np.prod(PIXELS))  # in each coefficient
    fit = pyspde.estimate(model, snapshots, measurement_noise=noise)
    boxes = {
        name: ((np.reshape(box, (2, 2)) - [[WEST], [SOUTH]]) * scales[:, None]).ravel()
        for name, box in REGIONS.items()
    }
    # Noise where there is no bloom would grow into one.
    last = snapshots.field(modes)[-1]
    last = last.where(last > 2 * noise * np.sqrt(model.basis.size), 0)
    forecast = pyspde.forecast_arrival(
        model,
        fit,
        initial=last,
        threshold=THRESHOLD,
        region=boxes,
        dt=0.5,
        steps=2 * DAYS_AHEAD,
        members=members,
        seed=3,
        modes=sea.basis.modes,
    )
    if forecast is None:
        return
    print("SYNTHETIC bloom.", "Built-in flow." if land is None else land.notes)
    print(fit)
    print("truth:", TRUTH)
    for name, box in boxes.items():
        axes = [np.linspace(*ends, 41)[1::2] for ends in box.reshape(2, 2)]
        level = grids.evaluate(sea.basis, path.coefficients, axes).mean(axis=(1, 2))
        actual = pyspde.arrival.crossings(path.times, level, THRESHOLD)
        low, middle, high = forecast.arrival.sel(region=name).values
        chance = float(forecast.arrived.sel(region=name)[-1])
        print(
            f"{name}: chance {chance:.0%}, day {middle:.1f} ({low:.1f} to {high:.1f}); "
            f"the synthetic bloom came on day {actual:.1f}"
        )

    def in_degrees(data):
        x, y = WEST + data.x.values / scales[0], SOUTH + data.y.values / scales[1]
        return data.assign_coords(
            x=("x", x, {"long_name": "longitude"}), y=("y", y, {"long_name": "latitude"})
        )

    forecast = in_degrees(forecast).assign_attrs(title="SYNTHETIC sargassum bloom")
    forecast.time.attrs["long_name"] = "day"
    out.mkdir(parents=True, exist_ok=True)
    forecast.to_netcdf(out / "arrival.nc")
    from matplotlib.figure import Figure

    figure = pyspde.plots.arrival(forecast, figure=Figure((13, 3.6), layout="constrained"))
    for ax in figure.axes[:-1]:
        if land is not None:
            shore = in_degrees(land)
            ax.contourf(shore.x, shore.y, shore.T, [0.5, 1.5], colors="#b8a888")
        for west, east, south, north in REGIONS.values():
            ax.plot([west, east, east, west, west], [south, south, north, north, south], "r", lw=1)
    source = "a built-in flow" if land is None else "measured currents"
    figure.suptitle(f"SYNTHETIC bloom on {source}: when cover passes {THRESHOLD:.0%}")
    figure.savefig(out / "arrival.png", dpi=90)
    print(f"Wrote {out / 'arrival.nc'} and {out / 'arrival.png'}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--currents", type=pathlib.Path)
    parser.add_argument("--out", type=pathlib.Path, default="out/sargassum")
    parser.add_argument("--members", type=int, default=100)
    parser.add_argument("--modes", type=int, nargs=2, default=(28, 14))
    arguments = parser.parse_args()
    if arguments.currents and not arguments.currents.exists():
        warnings.warn(f"{arguments.currents} is absent, so the built-in flow serves.", stacklevel=1)
        arguments.currents = None
    main(arguments.currents, arguments.out, arguments.members, arguments.modes)
