"""Traces that have a row for each call."""

import numpy as np
import pytest

from roost.formats import tables
from roost.formats.traces import events
from roost.formats.traces.events import trace_of_calls
from roost.formats.traces.read import read_trace
from roost.formats.traces.trace import DURATION_PERCENTILES, Window
from roost.model.errors import InvalidInput
from traces import SHARED, busy_minutes, needs_shared, write

# 2024-01-31T13:05:30Z
AT_S = 1_706_706_330


def read(tmp_path, rows, **columns):
    path = write(tmp_path, {"t.csv": rows}) / "t.csv"
    return read_trace([path], window=Window(0, 10**6), columns=columns)


def test_azure_2021_calls_arrive_a_duration_before_their_end(tmp_path):
    trace = read(tmp_path, "app,func,end_timestamp,duration\na,f,130,100\nb,f,64.1,4.1\na,f,9,0\n")
    assert (trace.kind, trace.first_minute, trace.minutes) == ("Azure Functions 2021", 0, 2)
    assert busy_minutes(trace) == {"a.f": [0], "b.f": [1]}
    assert trace.arrivals.at_s.tolist() == [9, 30, 60]
    assert trace.arrivals.duration_s.tolist() == [0.001, 100, 4.1]
    assert trace.notes == ["Counted 1 duration of zero as 1 ms."]


@pytest.mark.parametrize(
    "time",
    [
        f"{AT_S}",
        f"{AT_S}000",
        f"{AT_S}000000",
        f"{AT_S}000000000",
        "1.70670633E+09",
        '"1,706,706,330"',
        "2024-01-31T13:05:30Z",
        "2024-01-31T14:05:30.000000000+01:00",
        "2024-01-31 13:05:30",
        "2024-01-31 13:05:30 UTC",
        "2024-01-31 08:05:30 -0500",
        "2024/01/31 13:05:30",
        "1/31/2024 1:05:30 PM",
        "31/01/24 13:05:30",
        "31.01.2024 13:05:30",
        "31-Jan-2024 13:05:30",
        "31/Jan/2024:13:05:30 +0000",
        "20240131T130530Z",
        '"Wed, 31 Jan 2024 13:05:30 GMT"',
        '"January 31, 2024 1:05:30 pm"',
    ],
)
@pytest.mark.parametrize("layout", ["Function Name,Timestamp\nshop.a.b,{}\n", "{},shop.a.b\n"])
def test_times(tmp_path, time, layout):
    trace = read(tmp_path, layout.format(time))
    assert (trace.apps, trace.functions, trace.duration_s) == (["shop"], ["shop.a.b"], None)
    assert trace.first_minute * 60 + trace.arrivals.at_s[0] == pytest.approx(AT_S, abs=1e-3)


@pytest.mark.parametrize(
    "rows",
    [
        "a,f,30,2\na,f,90,2\n",
        "who,what,moment,took\na,f,30,2\na,f,90,2\n",
        "app,name,timestamp_ms,Duration (ms)\na,f,30000,2000\na,f,90000,2000\n",
        "function,start,end,status\na.f,30,32,ok\na.f,90,92\n",
        "function,date,time,duration\na.f,2024-01-31,00:00:30,2\na.f,2024-01-31,00:01:30,2\n",
        "function,time,duration\na.f,01/02/2024 0:00:30,2\na.f,01/02/2024 0:01:30,2\n",
        "function,date,duration\na.f,45322.00034722,2\na.f,45322.00104167,2\n",
    ],
)
def test_columns(tmp_path, rows):
    trace = read(tmp_path, rows)
    assert (trace.first_minute % 1440, busy_minutes(trace)) == (0, {"a.f": [0, 1]})
    assert trace.arrivals.at_s == pytest.approx([30, 90], abs=1e-2)
    assert trace.arrivals.duration_s.tolist() == [2, 2]


@pytest.mark.parametrize(("last", "days"), [("13/02/2024", 12), ("01/13/2024", 11)])
def test_one_late_date_settles_whether_days_come_first(tmp_path, monkeypatch, last, days):
    monkeypatch.setattr(tables, "BATCH_CELLS", 60)
    trace = read(tmp_path, "f,01/02/2024 10:00\n" * 100 + f"f,{last} 10:00\n")
    assert busy_minutes(trace) == {"f": [0, days * 1440]}


@pytest.mark.parametrize("seed", range(5))
def test_random_calls_match_a_plain_count(monkeypatch, seed):
    monkeypatch.setattr(events, "_BATCH_CALLS", 64)
    monkeypatch.setattr(events, "_IN_MEMORY_BYTES", 1000)
    random = np.random.default_rng(seed)
    function, at_s = random.integers(0, 6, 300), AT_S + random.integers(0, 9000, 300)
    duration_s = random.lognormal(size=300)
    calls = zip(function, at_s, duration_s, strict=True)
    trace = trace_of_calls(
        "history",
        ((f"a{f % 2}", f"f{f // 2}", at, took if f else None, "http") for f, at, took in calls),
        window=Window(20, 30),
    )
    minute = at_s // 60 - trace.first_minute
    assert (minute.min(), minute.max()) == (0, trace.minutes - 1)
    for f in range(6):
        name = f"a{f % 2}.f{f // 2}"
        assert busy_minutes(trace)[name] == sorted(set(minute[function == f]))
        if f:
            expected = np.percentile(duration_s[function == f], DURATION_PERCENTILES)
            assert trace.duration_s[trace.functions.index(name)] == pytest.approx(expected)
    within = np.sort(at_s[(minute >= 20) & (minute < 50)])
    assert (trace.arrivals.at_s + 60 * (trace.first_minute + 20) == within).all()
    assert set(trace.triggers) == {"http"}
    assert "durations of 1 function " in trace.notes[0]


def test_many_durations_are_sampled_but_keep_their_extremes(monkeypatch):
    monkeypatch.setattr(events, "MAX_DURATIONS", 1000)
    trace = trace_of_calls("history", (("a", "f", 0, n, "http") for n in range(1, 5001)))
    assert trace.duration_s[0, [0, -1]].tolist() == [1, 5000]
    assert trace.duration_s[0, 3] == pytest.approx(2500, rel=0.1)


def test_huaweis_requests(tmp_path):
    header = "time_worker,time_frontend,funcName,podID,userID,totalCost_worker,runtimeCost\n"
    rows = "30,31,7,pool1-3-8-01,2,0.5,0.4\n90,91,7,pool1-3-8-02,2,0.25,0.2\n"
    rows += "95,96,7,pool1-3-8-03,4,1,1\n"
    trace = read(tmp_path, header + rows)
    assert busy_minutes(trace) == {"7---2---pool1-3-8": [0, 1], "7---4---pool1-3-8": [1]}
    assert trace.arrivals.duration_s.tolist() == [0.5, 0.25, 1]


@pytest.mark.parametrize(
    ("names", "columns"),
    [
        (["0", "1"], {}),
        (["7---2---pool1-3-8", "9---2---pool1-3-8"], {}),
        (["resize", "mail"], {"function": "*"}),
    ],
)
def test_a_column_for_each_function(tmp_path, names, columns):
    rows = "1,86400,,\n1,86460,2.0,\n1,86461,1,\n1,86520,0,5\n1,86580,,\n"
    trace = read(tmp_path, f"day,time,{','.join(names)}\n{rows}", **columns)
    assert (trace.first_minute, trace.minutes, trace.calls.tolist()) == (1440, 4, [3, 5])
    assert busy_minutes(trace) == dict(zip(names, ([1], [2]), strict=True))
    assert (trace.arrivals.minute.tolist(), trace.arrivals.calls.tolist()) == ([1, 2], [3, 5])


def test_huaweis_other_metrics_are_not_added_to_its_requests(tmp_path):
    files = {f"{metric}/day_000.csv": "day,time,0\n0,0,1\n" for metric in ("instances", "requests")}
    with pytest.raises(InvalidInput, match="give only the folder of requests"):
        read_trace([write(tmp_path, files)])


def test_options_name_the_columns_that_cannot_be_told(tmp_path):
    rows = "made,kind,took_ms,model,steps\n2024-01-31 00:01:00,image,2000,m1,30\n"
    with pytest.raises(InvalidInput, match=r"made, kind, took_ms.*--function-column"):
        read(tmp_path, rows)
    with pytest.raises(InvalidInput, match="columns for 'absent'"):
        read(tmp_path, rows, function="absent")
    trace = read(tmp_path, rows, function="Model", time="made", duration="took_ms")
    assert (trace.functions, trace.first_minute % 1440, trace.duration_s[0, 3]) == (["m1"], 1, 2)


@needs_shared
@pytest.mark.parametrize(
    ("name", "columns", "functions", "calls"),
    [
        ("huawei-2023-layout.csv", {}, 8, 1497456),
        ("huawei-2025-series-layout.csv", {}, 2, 360),
        ("huawei-2025-requests-layout.csv", {}, 2, 20),
        (
            "genai-first-200-as-published.csv",
            {"time": "gmt_create", "function": "checkpoint_model_version_id"},
            13,
            200,
        ),
        ("genai-by-model.csv.xz", {}, 86, 26_798),
    ],
)
def test_other_published_traces(name, columns, functions, calls):
    trace = read_trace([SHARED / "other-traces" / name], columns=columns)
    assert (len(trace.functions), trace.calls.sum()) == (functions, calls)


def test_no_calls():
    with pytest.raises(InvalidInput, match="history: there are no calls"):
        trace_of_calls("history", [])


def test_a_number_before_a_date_under_unknown_headers_is_an_id(tmp_path):
    path = tmp_path / "calls.csv"
    path.write_text("id,endpoint,called\n1,a,2024-01-31T22:00:00\n2,a,2024-01-31T22:09:00\n")
    trace = read_trace([path])
    assert (trace.minutes, trace.calls.tolist()) == (10, [2])
