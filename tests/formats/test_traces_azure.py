"""Traces of counts by minute: where their files are, and how their tables join."""

import bz2
import gzip
import io
import runpy
import zipfile
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from roost.formats import tables
from roost.formats.traces import limits
from roost.formats.traces.read import read_trace
from roost.formats.traces.trace import Window
from roost.model.errors import InvalidInput, TooLarge
from traces import (
    DURATIONS,
    MEMORY,
    SHARED,
    busy_minutes,
    counts_csv,
    needs_shared,
    official,
    summary,
    tar_of,
    write,
)

FILES = {
    official("counts", 1): counts_csv(
        [
            ("a", "f", "http", [1, 0, 12]),
            ("a", "g", "timer", [0, 1, 0]),
            ("a", "f", "http", [2, 0, 0]),
        ]
    ),
    official("counts", 2): counts_csv(
        [("b", "f", "queue", [0, 0, 5]), ("a", "f", "event", [1] * 3)]
    ),
    official("durations", 1): f"{DURATIONS}\n"
    "o,a,f,100,1,,,100,100,100,100,100,100,100\n"
    "o,a,g,5,1,-3.0,9.0,-3,0,4,5,6,8,9\n",
    official("durations", 2): f"{DURATIONS}\n"
    "o,a,f,500,3,500.0,500.0,500,500,500,500,500,500,500\n"
    "o,b,f,-1,3,-1.0,-1.0,-1,-1,-1,-1,-1,-1,-1\n",
    official("memory", 1): f"{MEMORY}\no,a,1{',100' * 9}\no,a,3{',200' * 9}\n",
}


def test_days_are_joined_and_oddities_are_reported(tmp_path):
    trace = read_trace([write(tmp_path, FILES)])
    assert (trace.first_minute, trace.minutes, trace.apps) == (0, 1443, ["a", "b"])
    assert busy_minutes(trace) == {"a.f": [0, 2, 1440, 1441, 1442], "a.g": [1], "b.f": [1442]}
    assert trace.calls.tolist() == [18, 1, 5]
    assert trace.triggers == ["event", "timer", "queue"]
    assert trace.duration_s[0] == pytest.approx([0.4] * 7)
    assert trace.duration_s[1] * 1000 == pytest.approx([1, 1, 4, 5, 6, 8, 9])
    assert trace.duration_s[2] == pytest.approx(trace.duration_s[:2].mean(axis=0))
    assert trace.mean_memory_mb.tolist() == [175, 175]
    assert trace.arrivals is None
    for said in (
        "1,437 minutes that no file covers",
        "Added 1 row",
        "from their neighbours in 1 row of durations",
        "zero as 1 ms in 1 row",
        "left out, 1 row of durations",
        "durations of 1 function ",
        "No memory file covers day 2",
        "memory of 1 app ",
    ):
        assert said in " ".join(trace.notes)


def zip_of(files):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return packed.getvalue()


CLUTTERED = {f"./azure/{name}": content for name, content in reversed(FILES.items())} | {
    "azure/README.md": "# Read me",
    "azure/notes.txt": "nothing",
    f"azure/._{official('counts', 1)}": b"\0\5\x16\7",
}


@pytest.mark.parametrize(
    "files",
    [
        {"t.tar.xz": tar_of(FILES, "xz")},
        {"t.tgz": tar_of(CLUTTERED, "gz")},
        {"t.tar": tar_of({n + ".gz": gzip.compress(c.encode()) for n, c in FILES.items()})},
        {"t.zip": zip_of(CLUTTERED)},
        CLUTTERED,
        {name: gzip.compress(content.encode()) for name, content in FILES.items()},
        {name + ".bz2": bz2.compress(content.encode()) for name, content in FILES.items()},
        {f"{i}.{name[-7:]}": content for i, (name, content) in enumerate(FILES.items())},
        FILES | {"t.tar.xz": tar_of(FILES, "xz")},
    ],
    ids=["xz", "tgz", "tar", "zip", "nested", "sniffed", "bz2", "renamed", "unpacked-beside"],
)
def test_every_packaging_reads_the_same(tmp_path, files):
    window = Window(2, 1439)
    expected = summary(read_trace([write(tmp_path / "plain", FILES)]))
    trace = read_trace([write(tmp_path / "packed", files)], window=window)
    assert summary(trace) == expected
    assert [trace.functions[f] for f in trace.arrivals.function] == ["a.f", "a.f"]
    assert (trace.arrivals.minute.tolist(), trace.arrivals.calls.tolist()) == ([0, 1438], [12, 1])


def test_one_official_file_brings_its_days_other_tables(tmp_path):
    trace = read_trace([write(tmp_path, FILES) / official("counts", 2)])
    assert (trace.first_minute, trace.minutes, trace.memory_mb) == (1440, 3, None)
    assert trace.duration_s[1, 3] == 0.5
    assert trace.notes[0].startswith(f"Also read {official('durations', 2)}")


@pytest.mark.parametrize(
    ("columns", "first", "busy"),
    [
        ("480,481,482", 479, [0, 2]),
        ("0,1,2", 0, [0, 2]),
        ("1_minute,2_minute,3_minute", 0, [0, 2]),
        ("minute_1,minute_2,minute_3", 0, [0, 2]),
        ("-2,-1,540", 537, [0, 2]),
        ("-2,-1,1", 1438, [0, 2]),
        ("20,1,3", 0, [2, 19]),
    ],
)
def test_minute_columns(tmp_path, columns, first, busy):
    trace = read_trace([write(tmp_path, {"t.csv": f"FunctionName,{columns}\nshop.pay,1,0,1\n"})])
    assert (trace.first_minute, trace.apps) == (first, ["shop"])
    assert busy_minutes(trace) == {"shop.pay": busy}


def test_files_without_a_day_follow_in_order_of_name(tmp_path):
    files = {
        name: counts_csv([("a", "f", "http", [1, 0])], minutes)
        for name, minutes in (("p1.csv", [1, 2]), ("p2.csv", [3, 4]), ("p10.csv", [2, 3]))
    }
    trace = read_trace([write(tmp_path, files)])
    assert busy_minutes(trace) == {"a.f": [0, 2, 1441]}
    assert "p10.csv is day 2" in trace.notes[0]


def test_a_day_without_rows_is_silent(tmp_path):
    files = {"d01.csv": "func,1,2\nf,1,0\n", "d02.csv": "func,1,2\n"}
    trace = read_trace([write(tmp_path, files)])
    assert (trace.minutes, busy_minutes(trace)) == (1442, {"f": [0]})


def test_names_are_unique(tmp_path):
    rows = "owner,app,func,1,2\nx,a,f,1,0\ny,a,f,1,0\nx,a.b,c,1,0\nx,a,b.c,0,1\n"
    trace = read_trace([write(tmp_path, {"t.csv": rows})])
    assert trace.apps == ["a", "a#2", "a.b"]
    assert trace.functions == ["a.f", "a.f#2", "a.b.c", "a.b.c#2"]


def test_memory_by_function_adds_up_to_the_apps(tmp_path):
    memory = "HashFunction,HashApp,AverageAllocatedMb\nf,a,30\ng,a,40\n"
    files = {"i.csv": FILES[official("counts", 1)], "m.csv": memory}
    assert read_trace([write(tmp_path, files)]).memory_mb.tolist() == [[70] * 8]


@pytest.mark.parametrize("seed", range(25))
def test_random_traces_match_a_plain_count(tmp_path, monkeypatch, seed):
    random = np.random.default_rng(seed)
    monkeypatch.setattr(tables, "BATCH_CELLS", int(random.integers(1, 400)))
    expected, files, covered = Counter(), {}, []
    for day in random.permutation(4)[: random.integers(1, 4)].tolist():
        minutes = random.integers(1, 1400) + np.flatnonzero(random.random(30) < [1, 0.7][seed % 2])
        covered += (day * 1440 + minutes - 1).tolist()
        rows = []
        for function in random.integers(0, 20, 30):
            top = 10 ** random.choice([1, 1, 3, 11])
            counts = random.integers(0, top, len(minutes)) * (random.random(len(minutes)) < 0.4)
            rows.append((f"a{function % 3}", f"f{function}", "http", counts))
            for minute, calls in zip(minutes.tolist(), counts.tolist(), strict=True):
                expected[f"a{function % 3}.f{function}", day * 1440 + minute - 1] += calls
        files[official("counts", day + 1)] = counts_csv(rows, minutes.tolist()).replace(
            "\n", ["\n", "\r\n", ",\r"][seed % 3]
        )
    first = min(covered)
    window = Window(max(0, int(random.choice(covered)) - first - 5), int(random.integers(1, 3000)))
    trace = read_trace([write(tmp_path, {"t.tar": tar_of(files)})], window=window)
    assert (trace.first_minute, trace.minutes) == (first, max(covered) - first + 1)
    busy = {(f, first + m) for f, minutes in busy_minutes(trace).items() for m in minutes}
    assert busy == set(+expected)
    assert trace.calls.sum() == expected.total()
    start, got = first + window.start_min, trace.arrivals
    assert {
        (trace.functions[f], start + m): n
        for f, m, n in zip(got.function, got.minute.tolist(), got.calls.tolist(), strict=True)
    } == {key: n for key, n in (+expected).items() if 0 <= key[1] - start < window.length_min}


def test_a_window_past_the_end_is_empty(tmp_path):
    assert not len(read_trace([write(tmp_path, FILES)], window=Window(10**20, 5)).arrivals.calls)
    with pytest.raises(InvalidInput, match="at least a minute"):
        read_trace([tmp_path], window=Window(0, 0))


def test_a_generated_trace_has_the_real_shape_and_shows_progress(tmp_path):
    generator = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "azure_like.py"))
    generator["write_trace"](tmp_path, days=2, functions=400)
    steps = []
    trace = read_trace([tmp_path], progress=lambda *step: steps.append(step))
    daily_calls = np.bincount(trace.app_of, trace.calls) / 2
    assert (daily_calls <= 24).mean() == pytest.approx(0.43, abs=0.05)
    assert (daily_calls <= 1440).mean() == pytest.approx(0.83, abs=0.05)
    assert steps == sorted(steps) and steps[-1][0] == steps[-1][1]


def test_a_row_of_totals_is_left_out(tmp_path):
    rows = (
        counts_csv([("a", "f", "http", [1, 2]), ("a", "total", "http", [3, 0])]) + "Total,,,,4,2\n"
    )
    trace = read_trace([write(tmp_path, {"t.csv": rows})])
    assert (trace.functions, trace.calls.tolist()) == (["a.f", "a.total"], [3, 3])
    assert trace.notes == ["The total on line 4 is left out."]


@pytest.mark.parametrize(
    ("limit", "value", "cause"),
    [
        ("MAX_FUNCTIONS", 2, "2 functions"),
        ("MAX_BITMAP_BYTES", 100, "function-minutes"),
        ("MAX_SPAN_MIN", 1440, "limit of 1 days"),
        ("MAX_ARRIVALS", 2, "shorter"),
    ],
)
def test_limits(tmp_path, monkeypatch, limit, value, cause):
    monkeypatch.setattr(limits, limit, value)
    with pytest.raises(TooLarge, match=cause):
        read_trace([write(tmp_path, FILES)], window=Window(0, 60))


@needs_shared
@pytest.mark.parametrize(
    ("path", "first", "minutes", "apps", "functions", "calls"),
    [
        ("azure2019/12day-active-minutes.tar.xz", 0, 17_280, 424, 424, 2_072_060),
        ("azure2019/day7-8hours", 479, 480, 476, 500, 3_037_902),
        ("azure2019/busiest", 0, 1440, 10, 10, 13_037_064),
        ("azure2019/other-headers", 537, 2343, 110, 110, 4_346_647),
        ("azure2021/first-998-calls.csv", 0, 108, 21, 49, 998),
    ],
)
def test_real_files(path, first, minutes, apps, functions, calls):
    trace = read_trace([SHARED / path])
    assert (trace.first_minute, trace.minutes, trace.calls.sum()) == (first, minutes, calls)
    assert (len(trace.apps), len(set(trace.functions))) == (apps, functions)
    assert "12day" in path or (trace.duration_s > 0).all()
