import numpy as np
import pytest

from observations.samples import VALUES, assert_is_ocean, ocean, read
from pyspde import InputError

TABLE = ocean().to_dataframe().reset_index()
PLAIN = TABLE.to_csv(index=False)
HEADER, BODY = PLAIN.split("\n", 1)


def dated(spelling):
    return TABLE.to_csv(index=False, date_format=spelling)


FORMS = {
    "plain": PLAIN,
    "shuffled": TABLE.sample(frac=1, random_state=1)[["sst", "lon", "time", "lat"]].to_csv(),
    "windows": "\ufeff" + PLAIN.replace("\n", "\r\n"),
    "decimal comma": TABLE.to_csv(index=False, sep=";", decimal=","),
    "tabs": TABLE.to_csv(index=False, sep="\t"),
    "aligned": TABLE.to_string(index=False),
    "quoted": TABLE.to_csv(index=False, quoting=1, decimal=","),
    "title": f"Survey of 2001, north,,,\n,,,\n{HEADER.upper()}\n\n{BODY},,,\nSource: a ship,,,\n",
    "units in the header": f"Date, a (degrees north), b [degrees_east], SST (K)\n{BODY}",
    "units below the header": f"{HEADER}\nUTC,degrees_north,degrees_east,K\n{BODY}",
    "day first": dated("%d/%m/%Y"),
    "month first": dated("%m/%d/%y %H:%M"),
    "month names": dated("%d-%b-%Y"),
    "packed dates": dated("%Y%m%d"),
    "date and time": dated("%Y-%m-%d;%H:%M").replace(";", ",").replace("time", "date,time"),
    "year, month, day": dated("%Y;%m;%d").replace(";", ",").replace("time", "Year,Month,Day"),
    "repeated rows": PLAIN + BODY,
}


@pytest.fixture
def save(tmp_path):
    def saved(content, encoding="utf-8"):
        (tmp_path / "table.csv").write_bytes(content.encode(encoding))
        return tmp_path / "table.csv"

    return saved


@pytest.mark.parametrize("form", FORMS)
def test_forms_give_one_record(form, save):
    assert_is_ocean(save(FORMS[form]))


def test_absent_rows_and_empty_cells_are_gaps(save):
    expected = VALUES.copy()
    expected[:, 2] = expected[0, 0, :2] = np.nan
    content = TABLE[TABLE.lon != -1].to_csv(index=False)
    assert_is_ocean(save(content.replace(",0.25", ",").replace(",1.25", ",#N/A")), expected)


def test_mask_column_and_selection(save):
    table = TABLE.assign(land=(TABLE.lat == 58) * 1, depth=0).to_csv(index=False)
    file = save(table + TABLE.assign(sst=1, land=0, depth=5).to_csv(index=False, header=False))
    with pytest.raises(InputError, match=r"Line 2 .*--select"):
        read(file, variable="sst")
    assert_is_ocean(file, np.where(np.arange(5) == 0, np.nan, VALUES), select={"depth": 0})


def test_stations(save):
    places = np.random.default_rng(1).uniform(0, 10, (7, 2)).round(3)
    rows = [
        f"s{n},{x},{y},{t},{x + 100 * y + t}" for t in (0, 2) for n, (x, y) in enumerate(places)
    ]
    record, values = read(save("\n".join(["site,x,y,t,z", *rows])), box=(0, 10, 0, 10))
    assert (record.gridded, record.lengths, values.shape) == (False, (10, 10), (2, 7))
    np.testing.assert_allclose(values, record.x + 100 * record.y + record.times[:, None])


def test_ambiguous_text_needs_an_option(save):
    file = save(dated("01/%m/%Y"))
    with pytest.raises(InputError, match="--date-format '%d/%m/%Y'"):
        read(file)
    assert_is_ocean(file, date_format="%d/%m/%Y")

    table = TABLE.astype({"lon": int, "lat": int}).assign(sst=TABLE.sst + 1.001)
    file = save(table.to_csv(index=False, sep="\t", decimal=",", float_format="%.3f"))
    with pytest.raises(InputError, match="--decimal"):
        read(file)
    assert_is_ocean(file, VALUES + 1.001, decimal=",")

    file = save(PLAIN.replace("sst", "sst (°C)"), "cp1252")
    with pytest.raises(InputError, match="--encoding"):
        read(file)
    assert assert_is_ocean(file, encoding="cp1252").units == "°C"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "long format"),
        (BODY, "long format"),
        (PLAIN.replace(",10.25", ",1O.25"), "Line 3 .*'1O.25' is not a number"),
        (PLAIN.replace(",10.25", ",10,25"), "line 3 has more cells"),
        (PLAIN.replace("-3.0,10.25", ",10.25"), "Line 3 .*lon = '' leaves a value unplaced"),
        (PLAIN.replace("2001-02-15", "2001-02-30"), "'2001-02-30'"),
        (dated("%b-%y"), "--date-format"),
        (f"time,q,p,sst\n{BODY}", "--x p --y q --time time"),
        (f"time,lat,lon,lon\n{BODY}", "repeats a name"),
        (PLAIN + "Total,1,2,3", "Line 122 .*summary"),
        (PLAIN.replace("time", "date").replace("2001-0", "369").replace("-15", "0"), "1899-12-30"),
    ],
    ids=range(11),
)
def test_refusals_name_the_cause(content, message, save):
    with pytest.raises(InputError, match=message):
        read(save(content))


@pytest.mark.parametrize("limit", ["sheet.MOST_BYTES", "tables.MOST_VALUES", "plane.MOST_CELLS"])
def test_limits(limit, save, monkeypatch):
    monkeypatch.setattr(f"pyspde.observations.{limit}", 20)
    with pytest.raises(InputError, match="past the limit"):
        read(save(PLAIN))
