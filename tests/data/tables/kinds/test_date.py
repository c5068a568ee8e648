"""Dates, their zones, and the order of their fields."""

from datetime import date, datetime, timedelta, timezone

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from table_helpers import as_csv, column_read, converted, features, later_read, typed_read

from ooc_elm import DataError, OptionError
from ooc_elm.data.tables.arrow import from_strings, pa
from ooc_elm.data.tables.dates import Calendar, calendar_parts


@settings(max_examples=100)
@given(
    st.datetimes(datetime(1000, 1, 2), datetime(2200, 1, 1)),
    st.integers(-12 * 60, 12 * 60),
    st.sampled_from(["%Y-%m-%dT", "%d/%m/%Y ", "%m-%d-%Y ", "%d %b %Y ", "%j of %Y "]),
)
def test_dates_are_those_of_pythons_datetime(moment, zone, form):
    moment = moment.replace(microsecond=250_000, tzinfo=timezone(timedelta(minutes=zone)))
    form += "%H:%M:%S.%f%z"
    times, faults = Calendar(form).read(from_strings([moment.strftime(form)]))
    assert ((times.clocks - times.offsets) / 1e6, faults) == (
        pytest.approx(moment.timestamp(), abs=1e-4),
        None,
    )
    hour = moment.hour + moment.minute / 60 + (moment.second + 0.25) / 3600
    parts = [part[0] for part in calendar_parts(times.clocks / 1e6).values()]
    yearday = moment.timetuple().tm_yday
    assert parts == pytest.approx([moment.month, moment.day, moment.weekday(), hour, yearday])


def test_a_format_settles_dates_and_the_schema_remembers_the_order(tmp_path):
    assert column_read(tmp_path, [20240102, 20240305], date_format="%Y%m%d")[1]["x: day"] == [2, 5]
    _, read = column_read(tmp_path, ["01/02/2024", "03/05/2024"], date_format="%m/%d/%Y")
    assert read["x: day"] == [2, 5]
    like = (tmp_path / "table.h5").rename(tmp_path / "like.h5")
    assert column_read(tmp_path, ["04/07/2024"], like=like)[1]["x: day"] == [7]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["01/01/2024", "01/02/2024"], "'01/02/2024' could have its day .* --date-format"),
        (["13/01/2024", "01/13/2024", "14/01/2024"], "is not a date with the day first"),
        (["2024-01-05", "2024-02-30", "2024-01-06"], "'2024-02-30' is not a date"),
    ],
)
def test_an_ambiguous_or_wrong_date_is_named(cells, message, tmp_path):
    with pytest.raises(DataError, match=f"line 3, column 'x': .*{message}"):
        column_read(tmp_path, cells)


def test_the_order_of_day_and_month_may_show_late(tmp_path):
    read = column_read(tmp_path, ["02/01/2024"] * 12_000 + ["13/01/2024"])[1]
    assert (read["x: day"][0], read["x: day"][-1]) == (2, 13)


@pytest.mark.parametrize(
    ("form", "cells", "seconds"),
    [
        ("%y-%b-%d", ["24-Mar-07", "24-Mar-09"], 2 * 86400),
        ("%M:%S", ["02:10", "03:00"], 50),
        ("%Y-%d-%m", ["2024-01-02", "2024-02-02"], 86400),
        ("%Y-%m-%d %H:%M %Z", ["2024-01-02 08:00 EST", "2024-01-02 09:00 CET"], 3600),
    ],
)
def test_a_format_decides_and_is_remembered(form, cells, seconds, tmp_path):
    trend = column_read(tmp_path, cells, date_format=form)[1]["x"]
    assert np.ptp(trend) * 86400 == pytest.approx(seconds)
    assert later_read(tmp_path, cells, cells, date_format=form)["x"] == trend


def test_a_format_that_fits_no_column_is_refused(tmp_path):
    with pytest.raises(OptionError, match="fits no column"):
        column_read(tmp_path, ["a", "b"], date_format="%Y%m%d")


def test_eight_digits_are_a_day_under_a_telling_name(tmp_path):
    schema, block = converted(
        tmp_path, "order_date,code,y\n20230131,20230131,1\n20240301,20240301,1\n"
    )
    assert [column.kind for column in schema.columns] == ["date", "number"]
    assert features(schema, block)["order_date: yearday"] == [31, 61]


@pytest.mark.parametrize(
    ("trained", "later", "hour"),
    [
        (["", ""], "+09:00", 10),
        (["Z", "Z"], "+09:00", 1),
        (["+01:00", "+01:00"], "Z", 11),
        (["+01:00", "+01:00"], "+02:00", 10),
        (["+01:00", "-08:00"], "+09:00", 10),
        (["Z", "Z"], "", 10),
    ],
)
def test_later_times_are_read_on_the_clock_of_training(trained, later, hour, tmp_path):
    cells = [f"2024-05-06T{at:02}:00:00{zone}" for at, zone in zip((7, 8), trained, strict=True)]
    assert column_read(tmp_path, cells)[1]["x: hour"] == [7, 8]
    for form in ("2024-05-06T10:00:00", "6 May 2024 10:00 "):
        assert later_read(tmp_path, cells, [form + later])["x: hour"] == [hour]


def test_utc_is_refused_where_training_had_several_local_times(tmp_path):
    with pytest.raises(DataError, match="is in UTC, but training had the local times of 2 zones"):
        later_read(
            tmp_path, ["2024-05-06T07:00+01:00", "2024-05-06T08:00-05:00"], ["2024-05-06T10:00Z"]
        )


@pytest.mark.parametrize(("zone", "hours"), [("Europe/Oslo", [13, 15]), ("+01:00", [13, 14])])
def test_a_typed_zone_gives_the_local_hour_also_for_later_utc(zone, hours, tmp_path):
    moments = [datetime(2024, 1, 5, 12), datetime(2024, 7, 5, 13)]
    assert typed_read(tmp_path, pa.array(moments, pa.timestamp("s", zone)))[1]["x: hour"] == hours
    like = (tmp_path / "table.h5").rename(tmp_path / "like.h5")
    assert column_read(tmp_path, [f"{m}Z" for m in moments], like=like)[1]["x: hour"] == hours


def test_a_table_in_date_order_is_known(tmp_path):
    days = [date(2024, 1, 1) + timedelta(n) for n in range(40)]
    shuffled = np.random.default_rng(0).permutation(days * 3)
    for cells, expected in ((days, "x"), (days[::-1], "x"), (days * 3, "x"), (shuffled, None)):
        assert (
            converted(tmp_path, as_csv([[day, 1] for day in cells], "xy"))[0].sorted_by == expected
        )
