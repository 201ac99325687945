from pathlib import Path

import pandas as pd
import pytest

from jaxtn.corpus import read_corpus
from jaxtn.corpus.dates import read_times

DATES = pd.read_csv(Path(__file__).parent / "cases/tables/dates.csv")


@pytest.mark.parametrize("name", ["dmy", "yyyymm", "yyyymmdd", "twitter", "unix", "excel", "forms"])
def test_each_date_format_matches_iso(name):
    period = "M" if name == "yyyymm" else "D"
    actual = read_times(DATES[name], "excel" if name == "excel" else None)
    assert actual.dt.to_period(period).equals(pd.to_datetime(DATES["iso"]).dt.to_period(period).rename(None))


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["2021/03/04", "25.04.2021 10:00"], ["2021-03-04", "2021-04-25 10:00"]),
        (["March 4, 2021", "4/25/2021", " N/A"], ["2021-03-04", "2021-04-25", None]),
        (["Q1 2020", "2020-Q3", "2021年3月4日"], ["2020-01-01", "2020-07-01", "2021-03-04"]),
        (["2021/03/04 1:00 PM GMT+1", "2021/07/04 1:00 PM GMT+2"], ["2021-03-04 12:00", "2021-07-04 11:00"]),
        ([1664582400000, None], ["2022-10-01", None]),
    ],
)
def test_mixed_date_formats(values, expected):
    assert read_times(values).tolist() == [pd.Timestamp(date) for date in expected]


def test_date_format_converts_only_matching_columns():
    metadata = read_corpus(DATES.assign(age=30), date_format="excel").metadata
    assert metadata["excel"].dt.strftime("%F").tolist() == DATES["iso"].tolist()
    assert [name for name, column in metadata.items() if column.dtype.kind == "M"] == ["excel"]


def test_numbers_stay_numbers():
    assert read_times(["2019", "2020.5"]).tolist() == [2019, 2020.5]
    assert read_times([44835], "number").tolist() == read_times([44835], serials=False).tolist() == [44835]


@pytest.mark.parametrize(
    ("values", "message"),
    [(["03/04/2021"], "day or the month"), ([44835], "--date-format excel"), (["March"], "'March'")],
)
def test_ambiguous_dates_raise(values, message):
    with pytest.raises(ValueError, match=message):
        read_times(values)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["2022-10-01 23:00 EST"], ["2022-10-01 23:00"]),
        (
            ["Sat Oct 01 23:00:00 IST 2022", "1 OCT 2022 9:30 PM IST"],
            ["2022-10-01 23:00", "2022-10-01 21:30"],
        ),
        (["2022-12-01 23:00 EST", "2022-07-01 23:00 EDT"], ["2022-12-02 04:00", "2022-07-02 03:00"]),
        (["2022-12-01 12:00 CET", "2022-12-01 12:00 UTC"], ["2022-12-01 11:00", "2022-12-01 12:00"]),
        (["23:00 OCT 1 2022"], ["2022-10-01 23:00"]),
    ],
)
def test_zone_names(values, expected):
    assert read_times(values).tolist() == [pd.Timestamp(time) for time in expected]


@pytest.mark.parametrize("other", ["2022-10-01 23:00 EST", "2022-10-01 23:00 +0100"])
def test_ambiguous_zone_name_among_other_zones_raises(other):
    with pytest.raises(ValueError, match="time zone IST"):
        read_times(["2022-10-01 23:00 IST", other])
