import click
import numpy as np
import pytest
from click.testing import CliRunner
from scipy.io import savemat

from observations.samples import DATES, LAT, LON, TIMES, VALUES, assert_is_ocean, frames, read
from pyspde import InputError
from pyspde.cli.options import given
from pyspde.cli.reading import reading_options
from pyspde.observations import open_record


def test_an_array_needs_its_axes_and_steps(tmp_path):
    np.save(file := tmp_path / "u.npy", VALUES.transpose(1, 2, 0))
    axes = {"x": 0, "y": 1, "time": 2}
    for options, message in [
        ({}, "--time.*--dt.*--dx"),
        (axes, "--dt"),
        (axes | {"dt": 1}, "--dx"),
    ]:
        with pytest.raises(InputError, match=message):
            read(file, **options)
    record, values = read(file, **axes, dt=0.5, dx=2, dy=3, space_units="km", time_units="h")
    np.testing.assert_array_equal(values, VALUES)
    assert (record.lengths, record.times[1]) == ((12_000, 15_000), 1800)


def test_npz_with_coordinates(tmp_path):
    np.savez(file := tmp_path / "u.npz", sst=VALUES, lon=LON, lat=LAT, time=DATES.values)
    assert_is_ocean(file)


def test_matlab_with_meshgrid_and_mask(tmp_path):
    lon, lat = np.meshgrid(LON, LAT[::-1])
    arrays = {"sst": VALUES.T[::-1], "Lon": lon, "Lat": lat, "land": lat == 58, "note": "text"}
    savemat(file := tmp_path / "u.mat", arrays)
    with pytest.raises(InputError, match="--time 2"):
        read(file)
    expected = np.where(LAT == 58, np.nan, VALUES)
    assert_is_ocean(file, expected, time=2, times=TIMES, time_units="s")


def test_a_square_array_is_not_guessed(tmp_path):
    np.savez(file := tmp_path / "u.npz", u=VALUES[:, :5], x=LON[:5], y=LAT, t=TIMES)
    with pytest.raises(InputError, match="x and y"):
        read(file)
    record, values = read(file, x=1, y=2)
    np.testing.assert_array_equal(values, VALUES[:, :5])
    assert record.lengths == (10, 5)


@pytest.mark.parametrize("save", [np.save, np.savez])
def test_objects_are_not_unpickled(save, tmp_path):
    save(tmp_path / "u", np.array([{}], object))
    with pytest.raises(InputError, match="no Python objects"):
        read(next(tmp_path.iterdir()))


@pytest.mark.parametrize("name", ["u.npy", "u.npz", "u.mat", "u.xlsx"])
@pytest.mark.parametrize("content", [b"", b"not an array" * 20], ids=["empty", "text"])
def test_broken_files(name, content, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=name):
        read(tmp_path / name)


def test_command_line_options(tmp_path):
    np.save(file := tmp_path / "u.npy", np.stack([VALUES, -VALUES]))

    @click.command()
    @click.option("--sign", type=int)
    @reading_options
    @click.option("--offset", type=int)
    def command(sign, offset, **reading):
        with open_record(file, **given(reading)) as record:
            click.echo(f"{record.lengths} {record.times} {sign * frames(record).max() + offset}")

    arguments = (
        "--sign -1 --offset 1 --time 1 --x 2 --y 3 --select axis0=1 --dx 1 --dy 2 --box -9 3 0 99 "
        "--times 2001-01-01,2001-01-02,2001-01-04,2001-01-05 --period 2001-01-02 2001-01-04"
    )
    result = CliRunner().invoke(command, arguments, catch_exceptions=False)
    assert result.output == "(3.0, 10.0) [     0. 172800.] 101.25\n"
