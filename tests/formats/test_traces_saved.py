"""Traces as spreadsheets save them, and broken ones."""

import gzip
import random
import re

import pytest

from roost.formats import documents, tables
from roost.formats.traces.read import read_trace
from roost.model.errors import InvalidInput
from traces import DURATIONS, counts_csv, summary, tar_of, write

COUNTS = counts_csv([("café", "f", "http", [1, 0, 1000]), ("b", "g", "timer", [0, 1, 0])])
TABLES = {
    "counts": {
        "i.csv": COUNTS,
        "t.csv": f"{DURATIONS}\no,café,f,2.5,9,1,9,1,1.5,2,2.5,3,8,1000\n",
    },
    "calls": {"c.csv": "app,func,end_timestamp,duration\ncafé,f,61.5,2.25\nb,g,1000,1\n"},
}


def by_row(change):
    return lambda table: "".join(change(line.split(",")) + "\n" for line in table.splitlines())


def whole(cell):
    return f"{cell}.0" if cell.isdigit() else cell


SAVED = {
    "bom": lambda t: t.encode("utf-8-sig"),
    "utf-16": lambda t: t.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "cp1252": lambda t: t.encode("cp1252"),
    "cr": lambda t: t.replace("\n", "\r"),
    "no-last-newline": str.rstrip,
    "sep": lambda t: "sep=;\n" + t.replace(",", ";"),
    "title": lambda t: "Calls in July,,\n\n" + t,
    "decimal-commas": lambda t: t.replace(",", ";").replace(".", ","),
    "exponent": lambda t: t.replace("1000", "1E+03"),
    "thousands": lambda t: t.replace("1000", '"1,000.00"'),
    "thousands-points": lambda t: t.replace(",", ";").replace(".", ",").replace("1000", "1.000,0"),
    "empty-rows": lambda t: t + ",,,,,,\n\n",
    "header-case": lambda t: re.sub(".*", lambda m: m[0].upper(), t, count=1),
    "header-again": lambda t: t + t.splitlines()[0],
    "quotes": by_row(lambda cells: ",".join(f'"{cell}"' for cell in cells)),
    "floats": by_row(lambda cells: ",".join(map(whole, cells))),
    "empty-columns": by_row(lambda cells: ",".join(["", *cells, "", ""])),
    "padded": by_row(lambda cells: ",".join(f" {cell} " for cell in cells)),
    "reordered": by_row(lambda cells: ",".join(reversed(cells))),
}


@pytest.mark.parametrize("kind", TABLES)
@pytest.mark.parametrize("how", SAVED)
def test_a_saved_file_reads_like_a_clean_one(tmp_path, kind, how):
    saved = {name: SAVED[how](table) for name, table in TABLES[kind].items()}
    clean = read_trace([write(tmp_path / "clean", TABLES[kind])])
    assert summary(read_trace([write(tmp_path / "saved", saved)])) == summary(clean)


@pytest.mark.parametrize("row", ["a;2,5;1.372", 'a,2.5,"1,372"'])
def test_other_cells_show_what_a_mark_means(tmp_path, row):
    header = row[1].join(["app", "AverageAllocatedMb", "AverageAllocatedMb_pct50"])
    trace = read_trace([write(tmp_path, {"i.csv": "app,1,2\na,1,0", "m.csv": f"{header}\n{row}"})])
    assert (trace.mean_memory_mb[0], trace.memory_mb[0, 3]) == (2.5, 1372)


def test_guessed_and_unused_columns_are_reported(tmp_path):
    files = {"a.csv": "who,what\nf,1\n", "b.csv": "name,time,count\nf,1,7\n"}
    assert read_trace([write(tmp_path, files)]).notes == [
        "Found no known header, so read the columns from line 2 on as function, time.",
        "Did not use 1 column: count.",
    ]


BROKEN = [
    ("", "the file is empty"),
    ("Dear reader\n", "found no trace"),
    (b"\x89PNG\0\0", "not text"),
    (COUNTS.splitlines()[0], "no rows"),
    (COUNTS[:-3], "line 3: the row has 6 columns, not 7"),
    (COUNTS[:-2], "line 3: column 3: '' is not a number"),
    (COUNTS[:-1] + ",4\n", "line 3: the row has 8 columns, not 7"),
    (COUNTS.replace("1000", "-1"), "line 2: column 3: '-1' is not a whole number of calls from 0"),
    (COUNTS.replace("1000", "x"), "line 2: column 3: 'x' is not a number"),
    (COUNTS.replace("1000", "1.5"), "line 2: column 3: '1.5' is not a whole"),
    (COUNTS.replace("1000", "9" * 25), "line 2: .* to 999,999,999,999"),
    (COUNTS.replace(",", ";").replace("1000", "1.000"), "line 2: .* thousands separator"),
    (COUNTS.replace(",g,", ",,"), "line 3: .* must name the function"),
    (COUNTS.replace(",f,", ',"f,'), "line 2: a quote is never closed"),
    (COUNTS.replace(",2,", ",1,"), "minute 1 has two columns"),
    (COUNTS.replace(",2,", ",two,"), "the column 'two' should be minute 2"),
    (COUNTS.replace("Trigger,1,", "Trigger,#REF!,"), "should be minute 1"),
    ("a.f,n/a\na.f,\na.f,5\n", "found no trace"),
    ("name,time\nf,45322.25\nf,45323.5\n", "line 2: .* a spreadsheet's day number"),
    (TABLES["counts"]["t.csv"], "has only durations"),
    (TABLES["counts"]["t.csv"].replace("2.5", "slow"), "line 2: Average 'slow' is not a number"),
    ("name,time\nf,1\n\nf,soon\n", "line 4: time 'soon' is not a number"),
    ("f,2024-02-30 10:00\nf,2024-03-01 10:00\n", "line 1: .* is not a time"),
    ("name,time\nf,20240131120000\n", "line 2: .* is not a time"),
    ("name,time\nf,1.70407E+12\nf,1.70408E+12\n", "line 2: .* has lost its last digits"),
    ("name,time\nf,1700000000\nf,0\nf,1700000009\n", "line 3: this call on 1970-01-01 .* 400 days"),
    ("name,time\nf,01/02/2024 10:00\nf,02/02/2024 12:00\n", "line 2: no date shows whether"),
    ("name,time\nf,13/02/2024 10:00\nf,02/14/2024 12:00\n", "line 3: .* month first"),
    (gzip.compress(COUNTS.encode())[:-9], "truncated or damaged"),
    (tar_of({"d01.csv": COUNTS}, "xz")[:-30], "truncated or damaged"),
    (tar_of({"d01.csv": COUNTS * 9})[:1100], "truncated"),
    (tar_of({"d01.csv": COUNTS, "d02.csv": COUNTS})[:1024], "truncated or damaged"),
    (tar_of({"d01.csv": COUNTS, "d02.csv": ""}), "d02.csv: the file is empty"),
    (tar_of({"a.csv": COUNTS, "b.csv": "name,time\nf,1\n"}), "one kind of trace at a time"),
    (b"PK\3\4 and no more", "truncated or damaged"),
]


@pytest.mark.parametrize(("content", "cause"), BROKEN, ids=range(len(BROKEN)))
def test_a_broken_file_is_refused_with_its_place_and_cause(tmp_path, content, cause):
    with pytest.raises(InvalidInput, match=f"^{re.escape(str(tmp_path))}/t.csv.*{cause}"):
        read_trace([write(tmp_path, {"t.csv": content}) / "t.csv"])


@pytest.mark.parametrize("rows_before", [1, 10_000], ids=["early", "after the first megabyte"])
def test_a_trace_in_two_encodings_is_refused(tmp_path, rows_before):
    rows = "name,time,message\n" + f"café,1,{'x' * 100}\n" * rows_before
    with pytest.raises(InvalidInput, match=r"caf.*encoding.*save all of it as UTF-8"):
        read_trace([write(tmp_path, {"t.csv": rows.encode() + "café,2,\n".encode("latin-1")})])


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_the_first_accent_may_come_after_the_first_megabyte(tmp_path, encoding):
    rows = "name,time,message\n" + f"f,1,{'x' * 1000}\n" * 1100 + "café,2,« café\xa0»\n"
    trace = read_trace([write(tmp_path, {"t.csv": rows.encode(encoding)})])
    assert trace.functions == ["f", "café"]
    assert ("The text is read as Windows-1252." in trace.notes) == (encoding == "cp1252")
    other = "naïve,3,\n".encode("cp1252" if encoding == "utf-8" else "utf-8")
    with pytest.raises(InvalidInput, match="save all of it as UTF-8"):
        read_trace([write(tmp_path, {"t.csv": rows.encode(encoding) + other})])


@pytest.mark.parametrize(
    "content",
    [
        b"function,1,2\nf,1,2\n# g,3,4\n",
        b"function,1,2\nf,1,2\n\x1a",
        gzip.compress(gzip.compress(b"function,1,2\nf,1,2\n")),
    ],
    ids=["comment", "end mark", "packed twice"],
)
def test_what_surrounds_counts_is_no_function(tmp_path, content):
    trace = read_trace([write(tmp_path, {"t.csv": content})])
    assert (trace.functions, trace.calls.tolist()) == (["f"], [3])


@pytest.mark.parametrize("row", ["f,123", "f,1,2,3", "f,12"])
def test_a_row_of_digits_must_fit_the_header(tmp_path, row):
    with pytest.raises(InvalidInput, match="line 3: the row has"):
        read_trace([write(tmp_path, {"t.csv": f"function,1,2\ng,1,2\n{row}\n"})])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-32"])
def test_a_character_may_lie_across_the_end_of_the_first_megabyte(tmp_path, encoding):
    for padding in ("", "x", "xx"):
        rows = f"name,time,message{padding}\n" + f"✓→≤,1,{'€🚀' * 500}\n" * 400
        trace = read_trace([write(tmp_path, {"t.csv": rows.encode(encoding)})])
        assert (trace.functions, trace.calls.tolist()) == (["✓→≤"], [400])


def test_nothing_to_read(tmp_path):
    with pytest.raises(InvalidInput, match="no CSV files"):
        read_trace([tmp_path])
    with pytest.raises(InvalidInput, match="absent: no such file"):
        read_trace([tmp_path / "absent"])


def test_lines_are_counted_across_batches_and_quoted_newlines(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "BATCH_CELLS", 60)
    rows = "name,time,message\r\n" + 'f,1,"two\r\nlines"\r\n' * 700 + "f,x,\r\n"
    with pytest.raises(InvalidInput, match="line 1,402: time 'x'"):
        read_trace([write(tmp_path, {"t.csv": rows})])
    monkeypatch.setattr(documents, "MAX_LINE_CHARS", 2000)
    with pytest.raises(InvalidInput, match=r"line 3: .* for a line"):
        read_trace([write(tmp_path, {"t.csv": "name,time\nf,1\n" + "x" * 5000})])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", TABLES)
def test_damage_gives_a_trace_or_a_one_line_refusal(tmp_path, kind):
    chance = random.Random(kind)
    junk = ["", ",", "\n", '"', "-", "e9", "\0", "é", "nan", "inf", ";", "9" * 20, ".", "#", ":"]
    for _ in range(80):
        files = dict(TABLES[kind])
        name = chance.choice(list(files))
        for _ in range(chance.randint(1, 3)):
            at = chance.randrange(len(files[name]))
            files[name] = files[name][:at] + chance.choice(junk) + files[name][at + 1 :]
        try:
            trace = read_trace([write(tmp_path, files)])
        except InvalidInput as error:
            assert "\n" not in str(error)
        else:
            assert len(trace.active) == len(set(trace.functions)) > 0
