"""Files that loggers, spreadsheets and pandas write: each gives the clean table, a warning, or a clear refusal."""

import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from scipy.io import savemat

import paclti
from paclti.data.arrays import as_dataset

ROWS = 240
RNG = np.random.default_rng(0)
CLEAN = pd.DataFrame(
    {"u": RNG.integers(0, 2, ROWS) * 1.0, "w": RNG.normal(size=ROWS), "y": RNG.normal(20, 1, ROWS)}
).round(3)
MINUTES = pd.date_range("2024-03-04 21:00", periods=ROWS, freq="min")
BERLIN = pd.date_range("2024-10-25", periods=ROWS, freq="30min", tz="Europe/Berlin")
SKIPPING = MINUTES[:150].append(MINUTES[150:] + pd.Timedelta("3h"))


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("misreads") / "data"

    def reading(content, **options):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return paclti.read_data(path, **{"inputs": ["u", "w"], "outputs": "y"} | options)

    return reading


def csv(frame=CLEAN, **first_columns):
    front = pd.DataFrame({name: list(values) for name, values in first_columns.items()})
    return pd.concat([front, frame], axis=1).to_csv(index=False, lineterminator="\n")


def saved(write):
    write(buffer := io.BytesIO())
    return buffer.getvalue()


def with_cells(value):
    frame = CLEAN.astype(object)
    frame.loc[[150, 151], "u"] = value
    return frame


def logged(column):
    return {"time": np.arange(ROWS)[:, None] / 10, "signals": {"values": CLEAN[[column]].to_numpy(), "dimensions": 1}}


def body(text):
    return text.split("\n", 1)[1]


def codes(data):
    return [notice.code for notice in data.notices]


TIME = {"time": "t"}
CLEAN_FILES = {  # the content, the keywords, and the sample time
    "a column called #": (csv(CLEAN.assign(note=""), **{"#": range(501, 741)}), {}, None),
    "totals beside text": (csv(shift=["day"] * ROWS) + "Total,120,3,4800\nMean value,0.5,0,20\n", {}, None),
    "totals labelled last": (csv(CLEAN.assign(mode="Max")) + "120,3,4800,Sum:\n", {}, None),
    "totals in any language": (csv(n=range(ROWS)) + "Yhteensä,120,3,4800\n", {}, None),
    "units with settings": ("X,u,w,y,Start,Increment,\nSeq,V,V,V,-1e-3,1e-5,\n" + body(csv(X=range(ROWS))), {}, None),
    "event lines": (
        '"Title"\n'
        + csv(
            CLEAN.assign(End=""), **{"#": range(ROWS), "Date, GMT": MINUTES.strftime("%m/%d/%y %I:%M:%S %p")}
        ).replace("\n100,", "\n100,03/04/24 10:39:07 PM,,,,Logged\n100,")
        + "241,03/05/24 01:00:07 AM,,,,Logged\n",
        {"time": "Date, GMT"},
        60,
    ),
    "an indented sheet": (
        saved(lambda file: CLEAN.to_excel(file, index=False, startrow=2, startcol=1)),
        {"inputs": [2, 3], "outputs": 4},
        None,
    ),
    "simulink": (saved(lambda file: savemat(file, {name: logged(name) for name in "uwy"})), {}, 0.1),
    "a numeric header": ("1,2,3\n9,8,7\n" + body(csv()), {"inputs": ["9", "8"], "outputs": "7", "header_row": 2}, None),
    "on and off": (csv(CLEAN.assign(u=np.where(CLEAN.u, "ON", "OFF"))), {}, None),
    "true and false": (csv(CLEAN.assign(u=CLEAN.u > 0)), {}, None),
    "words in parquet": (saved(CLEAN.assign(u=np.where(CLEAN.u, "Open", "Closed")).to_parquet), {}, None),
    "minutes and seconds": (csv(t=(f"{s // 60:02.0f}:{s % 60:04.1f}" for s in np.arange(ROWS) / 2)), TIME, 0.5),
    "whole seconds": (csv(t=[f"{s // 6}:{s % 6}0" for s in range(ROWS)]), TIME | {"time_format": "%M:%S"}, 10),
    "past midnight": (csv(t=MINUTES.strftime("%H:%M:%S")), TIME, 60),
    "date and time": (
        csv(Time=MINUTES.strftime("%H:%M"), Date=MINUTES.strftime("%d.%m.%Y")),
        {"time": "Date,Time"},
        60,
    ),
    "packed dates": (csv(t=pd.date_range("2024", periods=ROWS).strftime("%Y%m%d")), TIME, 86400),
    "a coarse clock": (csv(t=np.round(np.arange(ROWS) / 8, 1)), TIME, 0.125),
    "a clock that repeats": (csv(t=pd.date_range("2024", periods=ROWS, freq="10s").floor("min")), TIME, 10),
    "the clocks go back": (csv(t=BERLIN.tz_localize(None)), TIME | {"time_zone": "Europe/Berlin"}, 1800),
    "stated offsets": (csv(t=BERLIN), TIME, 1800),
}


@pytest.mark.parametrize("name", CLEAN_FILES)
def test_it_gives_the_clean_table(read, name):
    content, options, sample_time = CLEAN_FILES[name]
    data = read(content, **options)
    np.testing.assert_array_equal([each[:] for each in data.segments], [CLEAN])
    assert (data.notices, data.sample_time) == ((), sample_time and pytest.approx(sample_time, rel=2e-3))


def test_placeholders_and_status_words(read):
    with pytest.raises(paclti.InputError, match=r"'u' is -9999 in 2 row.*row 151.*missing=-9999"):
        paclti.certify(read(csv(with_cells(-9999))), family="arx")
    for word in ("Bad", "Off"):
        with pytest.raises(paclti.InputError, match=f"line 152.*--missing '{word}'"):
            read(csv(with_cells(word)))
    for value, missing in ((-9999, [-9999]), (-9999, "-9999"), ("I/O Timeout", ["bad", "i/o timeout"])):
        data = read(csv(with_cells(value)), missing=missing)
        assert [len(each) for each in data.segments] == [150, 88]
        assert codes(data) == ["gaps"] and "rows 151 to 152" in data.notices[0].message


def test_day_first_dates_that_show_their_order_late(read):
    dates = pd.date_range("2024-03-01", periods=20000, freq="min")
    data = read(csv(pd.concat([CLEAN] * 90, ignore_index=True)[:20000], t=dates.strftime("%d/%m/%Y %H:%M")), **TIME)
    assert (len(data.segments), data.sample_time, data.clock.origin) == (1, 60, dates[0].timestamp())


@pytest.mark.parametrize("frequency", ["B", "bh"])
def test_a_calendar_that_skips_is_joined_unless_the_sample_time_is_given(read, frequency):
    dates = pd.date_range("2024-01-01 09:00", periods=ROWS + 1, freq=frequency)
    frame = CLEAN.set_index(dates[:ROWS])
    for data in (read(csv(t=dates[:ROWS]), **TIME), as_dataset(frame.y, frame.w)):
        assert (len(data.segments), codes(data)) == (1, ["calendar_joined"])
    assert codes(as_dataset(read(csv(t=dates[:ROWS]), **TIME), None, data.sample_time)) == ["gaps"]
    assert [len(each) for each in read(csv(t=dates.delete(102)), **TIME).segments] == [102, 138]


def test_indexes_of_periods_and_of_text():
    periods = as_dataset(CLEAN.y.set_axis(pd.period_range("2024-01-01", periods=ROWS, freq="10min")))
    assert (len(periods.segments), periods.sample_time) == (1, 600)
    assert codes(as_dataset(CLEAN.y.set_axis(SKIPPING.astype(str)))) == ["gaps"]
    assert codes(as_dataset(CLEAN.y.set_axis(MINUTES.astype(str)))) == []


def test_an_unused_time_is_still_obeyed(read):
    assert [len(each) for each in read(saved(CLEAN.set_index(SKIPPING).to_parquet)).segments] == [150, 90]
    assert [len(each) for each in read(csv(**{"Time (s)": np.r_[0:100, 110:250] / 2})).segments] == [100, 140]
    with pytest.raises(paclti.InputError, match="backwards"):
        read(csv(Date=MINUTES[::-1]))


def test_files_must_agree_on_units_and_columns(tmp_path):
    def both(first, second, **columns):
        for name, content in (("a", first), ("b", second)):
            (tmp_path / name).write_text(content, encoding="utf-8")
        return paclti.read_data([tmp_path / "a", tmp_path / "b"], **{"inputs": "w", "outputs": "y"} | columns)

    with pytest.raises(paclti.InputError, match="units differ"):
        both(csv().replace(",y", ",y (°C)"), csv().replace(",y", ",y (°F)"))
    with pytest.raises(paclti.InputError, match="units differ"):
        both(csv().replace(",y", ",y\nV,V,V"), csv().replace(",y", ",y\nV,V,mV"))
    with pytest.raises(paclti.InputError, match="by name"):
        both(csv(), csv(CLEAN[["u", "y", "w"]]), inputs=2, outputs=3)


def test_a_long_file_with_dates_a_gap_and_totals(read):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(50000, 3)).round(3), columns=CLEAN.columns)
    dates = pd.date_range("2024", periods=50005, freq="s").delete(range(10000, 10005))
    data = read(csv(frame, t=dates) + "Total,1,2,3\n", **TIME)
    assert [len(each) for each in data.segments] == [10000, 40000]
    np.testing.assert_array_equal(np.concatenate([each[:] for each in data.segments]), frame)
    assert "header on line 1" in repr(data) and "1 closing line" in repr(data) and "1 s" in repr(data)


@pytest.mark.parametrize(
    "spelled",
    [
        lambda frame: frame.to_csv(sep=";", decimal=","),
        lambda frame: frame.to_csv(quoting=1),
        lambda frame: frame.to_csv(quoting=1).replace(",", ", "),
        lambda frame: frame.assign(note="first,\nsecond").to_csv(),
        lambda frame: frame.reset_index().to_string(index=False),
        lambda frame: frame.to_csv(na_rep="n/a").rstrip(),
    ],
)
def test_rows_beyond_the_head_are_read_as_those_in_it(read, spelled, monkeypatch):
    monkeypatch.setattr("paclti.data.readers.text._BLOCK_CHARACTERS", 20_000)
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(6000, 3)).round(3), columns=CLEAN.columns)
    frame.index = pd.date_range("2024", periods=6000, freq="s").strftime("%FT%T").rename("t")
    frame.iloc[4000, 1] = np.nan
    data = read(spelled(frame), **TIME)
    np.testing.assert_array_equal(np.concatenate([each[:] for each in data.segments]), frame.dropna())


STYLES = [
    "%Y-%m-%d %H:%M:%S",
    "%d.%m.%Y %H:%M:%S",
    "%m/%d/%Y %I:%M:%S %p",
    "%d/%m/%y %H:%M:%S",
    "%Y%m%d%H%M%S",
    "%d-%b-%Y %H:%M:%S",
]


@settings(max_examples=60, phases=[Phase.generate], deadline=None, derandomize=True, database=None)
@given(
    marks=st.sampled_from([(",", "."), (";", ","), (";", "."), ("\t", "."), ("\t", ","), ("|", ".")]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    above=st.sampled_from(["", "Rig 3 at 20 °C\n", "# exported\n\n", "Ts: 0.5\nOperator: A\n"]),
    below=st.sampled_from([[], [["End"]], [[], ["Total", "1", "2", "3", "4"]]]),
    order=st.permutations(["t", "u", "w", "y", "note"]),
    style=st.sampled_from(STYLES),
    step=st.sampled_from([1, 60, 3600, 86400]),
    day=st.integers(0, 365),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
)
def test_any_layout_gives_the_table_or_a_refusal(read, marks, encoding, above, below, order, style, step, day, newline):
    dates = pd.Timestamp("2023-01-01 22:50") + pd.to_timedelta(86400 * day + step * np.arange(ROWS), "s")
    frame = CLEAN.assign(t=dates.strftime(style), note="ok")[list(order)]
    text = above + frame.to_csv(index=False, sep=marks[0], decimal=marks[1], lineterminator="\n")
    text += "".join(marks[0].join(line) + "\n" for line in below)
    try:
        data = read(text.replace("\n", newline).encode(encoding), **TIME)
    except paclti.InputError as refusal:
        is_day_like_a_month = style.startswith(("%d", "%m")) and dates.day.max() <= 12
        has_total_in_a_channel = len(below) == 2 and order[0] in CLEAN
        assert (is_day_like_a_month and "--time-format" in str(refusal)) or (
            has_total_in_a_channel and "'Total'" in str(refusal)
        )
    else:
        np.testing.assert_array_equal([each[:] for each in data.segments], [CLEAN])
        assert data.sample_time == step


@pytest.mark.parametrize("name", ["event lines", "an indented sheet", "simulink", "words in parquet", "date and time"])
def test_a_damaged_file_raises_only_our_own_error(read, name):
    content, options, _ = CLEAN_FILES[name]
    whole, rng, refused = (
        np.frombuffer(content.encode() if isinstance(content, str) else content, np.uint8),
        np.random.default_rng(0),
        0,
    )
    for _ in range(40):
        damaged = whole[: rng.integers(len(whole)) if rng.random() < 0.3 else None].copy()
        damaged[rng.integers(len(damaged), size=3)] = rng.integers(256, size=3)
        try:
            read(damaged.tobytes(), **options)
        except paclti.InputError:
            refused += 1
    assert refused > 5
