import gzip
import io

import numpy as np
import pandas as pd
import pytest
from oracles import TINY, real_file, real_record
from scipy.io import savemat

import paclti
from paclti.data import rows

pytestmark = pytest.mark.versions

VALUES = np.round(np.random.default_rng(0).normal(size=(40, 2)) * [1, 900], 2)
FRAME = pd.DataFrame(VALUES, columns=["flow m³/h", "T °C"])
CLEAN = FRAME.to_csv(index=False, lineterminator="\n")
HEADER, *LINES = CLEAN.splitlines()


def read(tmp_path, content, **options):
    (tmp_path / "data").write_bytes(content.encode() if isinstance(content, str) else content)
    return paclti.read_data(tmp_path / "data", **{"inputs": "flow m³/h", "outputs": "T °C"} | options)


def rows_of(data):
    return [segment[:] for segment in data.segments]


def saved(write):
    write(buffer := io.BytesIO())
    return buffer.getvalue()


def joined(*lines):
    return "\n".join(lines)


VARIANTS = {
    "semicolons and decimal commas": FRAME.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": FRAME.to_csv(index=False, decimal=","),
    "tabs": FRAME.to_csv(index=False, sep="\t"),
    "pipes and an index": FRAME.to_csv(sep="|"),
    "blanks": FRAME.to_csv(index=False, sep=" "),
    "thousands": joined(HEADER, *(f'{u},"{y:,.2f}"' for u, y in VALUES)),
    "byte order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 with no mark": CLEAN.encode("utf-16-le"),
    "windows-1252": CLEAN.encode("cp1252"),
    "carriage returns": CLEAN.replace("\n", "\r"),
    "every other line empty": CLEAN.replace("\n", "\r\r\n"),
    "title, settings and comments": joined(
        "Rig 3", "Ts,0.08", "", '# 5" pipe', HEADER, *LINES[:9], "# checked", *LINES[9:]
    ),
    "numeric settings": joined(*["range,0,10"] * 6, HEADER, *LINES),
    "units": joined(HEADER, "[m3/h],degC", *LINES),
    "commented header": joined("# " + HEADER, *LINES),
    "empty rows and a footer": joined("", ",", HEADER, "", *LINES, ",", "", "End of export"),
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "unicode minus": CLEAN.replace("-", "−"),
    "gzip": gzip.compress(CLEAN.encode()),
    "excel": saved(lambda file: FRAME.to_excel(file, startrow=2, startcol=1)),
    "parquet": saved(FRAME.to_parquet),
    "npz": saved(lambda file: np.savez(file, **FRAME)),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_file_as_people_save_it_gives_the_clean_result(tmp_path, variant):
    data = read(tmp_path, VARIANTS[variant])
    assert (data.inputs, data.outputs, data.notices) == (("flow m³/h",), ("T °C",), ())
    np.testing.assert_array_equal(rows_of(data), [VALUES])


@pytest.mark.parametrize(
    ("content", "inputs", "outputs"),
    [
        (joined(*LINES), 1, "2"),
        (joined(*LINES).replace(",", "  ").replace(".", ","), 1, 2),
        (CLEAN, "FLOW  m³/h", "t°c"),
        (joined("flow (m3/h),T [C]", *LINES), "flow", "T"),
        (saved(lambda file: savemat(file, {"u": VALUES[:, 0], "y": VALUES[:, 1:], "Ts": 0.1})), "u", "y"),
        (saved(lambda file: savemat(file, {"data": VALUES})), 1, "data2"),
    ],
    ids=range(6),
)
def test_columns_by_number_or_by_a_forgiven_name(tmp_path, content, inputs, outputs):
    np.testing.assert_array_equal(rows_of(read(tmp_path, content, inputs=inputs, outputs=outputs)), [VALUES])


@pytest.mark.parametrize("gap", ["", ",", "0.5,", "NaN,1", "0.5,#N/A", "# 0.5,7"])
def test_a_gap_is_never_joined(tmp_path, gap):
    data = read(tmp_path, joined(HEADER, *LINES[:15], gap, *LINES[15:]))
    assert [len(each) for each in data.segments] == [15, 25]
    assert data.notices[0].code == "gaps"


@pytest.mark.parametrize("style", ["number", "%Y-%m-%dT%H:%M:%S.%f", "%d.%m.%Y %H:%M:%S.%f", "%H:%M:%S.%f"])
def test_a_time_column_tolerates_jitter_and_finds_skipped_rows(tmp_path, style):
    seconds = 2 * np.r_[0:20, 23:43] + np.random.default_rng(0).uniform(-0.2, 0.2, 40)
    dates = pd.Timestamp("2024-02-01 12:00") + pd.to_timedelta(seconds, "s")
    lines = [
        f"{time},{line}"
        for time, line in zip(seconds if style == "number" else dates.strftime(style), LINES, strict=True)
    ]
    data = read(tmp_path, joined("t," + HEADER, *lines[:5], "", *lines[5:]), time="t")
    assert data.sample_time == pytest.approx(2, abs=0.03)
    assert [len(each) for each in data.segments] == [20, 20]
    assert data.notices[0].message.startswith("3 row(s)")


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (CLEAN, {"outputs": "T C"}, "no column 'T C'. Did you mean 'T °C'"),
        (CLEAN, {"outputs": 3}, "numbered from 1 to 2"),
        (joined(HEADER, *LINES[:5], "0.3,broken", *LINES[5:]), {}, "line 7: 'broken' is not a number"),
        (joined(HEADER, "0.3,broken", *LINES), {}, "line 2: 'broken'"),
        (joined(HEADER, *LINES[:5], "other,names", *LINES[5:]), {}, "line 7: the text"),
        (joined(HEADER, *LINES[:5], "0,3,1,5", *LINES[5:]), {}, "line 7: there are 4 cells"),
        (joined(HEADER, *LINES).replace(".", ","), {}, "line 2: there are 4 cells"),
        (
            joined("a b", *["1.5 2.5"] * 5, "3.5", "1.5 2.5"),
            {"inputs": "a", "outputs": "b"},
            "line 7: there are 1 cells",
        ),
        (joined("a;b", *(f"{n};{n},250" for n in range(1, 30))), {"inputs": "a", "outputs": "b"}, "--decimal"),
        (joined(*(f"{n},5" for n in range(30))), {"inputs": (), "outputs": 1}, "--decimal"),
        (joined("a,a", *LINES), {"inputs": (), "outputs": "a"}, "columns 1 and 2"),
        (joined(*LINES), {}, "by number"),
        (CLEAN, {"inputs": (), "time": 1}, "time"),
        (joined(HEADER, *["0.5,"] * 20), {}, "'T °C' is empty"),
        ("", {}, "no rows of numbers"),
        (b"PK\x03\x04 cut short", {}, "Cannot read"),
        (saved(lambda file: np.savez(file, y=np.array([{}], dtype=object))), {}, "Cannot read"),
    ],
    ids=range(17),
)
def test_an_unclear_file_gets_a_message_that_names_the_cause(tmp_path, content, options, message):
    with pytest.raises(paclti.InputError, match=message):
        read(tmp_path, content, **options)


def test_several_sheets_need_a_choice(tmp_path):
    def write(file):
        with pd.ExcelWriter(file, engine="openpyxl") as book:
            FRAME.to_excel(book, sheet_name="monday")
            (2 * FRAME).to_excel(book, sheet_name="tuesday")

    with pytest.raises(paclti.InputError, match="'monday', 'tuesday'"):
        read(tmp_path, saved(write))
    np.testing.assert_array_equal(rows_of(read(tmp_path, saved(write), sheet="tuesday")), [2 * VALUES])


@pytest.mark.long
def test_a_file_on_disk_gives_the_certificate_of_the_arrays(tmp_path, plant, monkeypatch):
    y, x = plant.simulate(36000)
    y[35000] = np.nan
    np.savetxt(tmp_path / "long.csv", np.hstack([x, y]), delimiter=",", header="u1,y1", comments="")
    monkeypatch.setattr(rows, "IN_MEMORY_VALUES", 1000)
    data = paclti.read_data(tmp_path / "long.csv", outputs="y1", inputs="u1")
    assert isinstance(data.segments[0]._source, rows.DiskRows)
    assert paclti.certify(data, order=2, **TINY).to_dict() == paclti.certify(y, x, order=2, **TINY).to_dict()


@pytest.mark.parametrize(
    ("raw", "clean", "options"),
    [
        ("dryer.dat", "hair_dryer", {"inputs": 1, "outputs": 2}),
        ("gas-furnace.csv", "gas_furnace", {"inputs": "InputGasRate", "outputs": "CO2"}),
        ("dataBenchmark.csv", "cascaded_tanks", {"inputs": "uEst", "outputs": "yEst"}),
        ("tclab_data.txt", "tclab", {"inputs": ["Heater 1", "heater 2 (%)"], "outputs": [4, 5], "time": "Time"}),
    ],
)
def test_published_files_work_as_they_are(raw, clean, options):
    data = paclti.read_data(real_file(f"raw/{raw}"), **options)
    np.testing.assert_allclose(rows_of(data), [np.hstack(real_record(clean)[::-1])])
