"""What no reader may do with a file past its limits: hang, fill the memory, or crash."""

import gzip
import json
import os
import threading
import time
import tracemalloc

import pytest

from roost.formats.documents import read_json
from roost.formats.graphs.read import read_graph
from roost.formats.latencies import read_latencies
from roost.formats.splits import read_plan
from roost.formats.text import read_text
from roost.formats.topologies.read import read_source
from roost.formats.traces.read import read_trace
from roost.model.cpusets import parse_cpuset
from roost.model.errors import InvalidInput, TooLarge
from roost.pin.files import history_at, load_plan


def graph_of(path):
    return read_graph([path])


DOCUMENT_READERS = [graph_of, read_latencies, read_plan, read_source, load_plan]


@pytest.fixture
def file(tmp_path):
    return tmp_path / "given"


@pytest.fixture
def pipe(file, monkeypatch):
    monkeypatch.setattr("roost.formats.text.PIPE_WAIT_S", 0.01)
    os.mkfifo(file)
    return file


@pytest.mark.parametrize("read", [*DOCUMENT_READERS, lambda path: read_trace([path])])
def test_a_pipe_without_a_writer_is_refused(read, pipe):
    with pytest.raises(InvalidInput, match="given: nothing writes to this pipe"):
        read(pipe)


def test_a_slow_writer_is_waited_for(pipe):
    writer = os.open(pipe, os.O_RDWR)

    def write():
        time.sleep(0.1)
        os.write(writer, b"numpy\r\n")
        os.close(writer)

    threading.Thread(target=write).start()
    assert read_text(pipe) == "numpy\n"


def test_a_piped_graph_is_not_opened_again_to_look_for_pins(pipe):
    assert history_at(pipe) is None


def test_a_compressed_history_is_still_a_history(file):
    history = {"format": "roost-pin-history", "version": 1, "project": "shop", "runs": []}
    file.write_bytes(gzip.compress(json.dumps(history).encode()))
    assert history_at(file).project == "shop"


@pytest.mark.parametrize("read", DOCUMENT_READERS)
def test_a_huge_file_that_is_no_text_is_refused_at_its_start(read, file):
    file.touch()
    os.truncate(file, 2**40)
    with pytest.raises(InvalidInput, match="not text"):
        read(file)


def test_the_size_limit_is_of_what_is_unpacked(file):
    file.write_bytes(gzip.compress(b"x" * (2**20 + 1)))
    with pytest.raises(TooLarge, match="limit of 1 MB"):
        read_json(file, 2**20)


@pytest.mark.parametrize("read", DOCUMENT_READERS)
def test_deep_json(read, file):
    file.write_text("[" * 200_000 + "]" * 200_000)
    with pytest.raises(InvalidInput, match="too deeply"):
        read(file)


@pytest.mark.parametrize("read", DOCUMENT_READERS[:4])
def test_json_of_too_many_values(read, file, monkeypatch):
    monkeypatch.setattr("roost.formats.documents.MAX_JSON_VALUES", 100)
    file.write_text(json.dumps([[]] * 60))
    with pytest.raises(TooLarge, match="limit of 100 values"):
        read(file)


def test_xml_of_too_many_tags(file):
    file.write_text(f"<topology>{'<a/>' * 1_000_000}</topology>")
    with pytest.raises(TooLarge, match="1,000,000 tags"):
        read_source(file)


@pytest.mark.parametrize("read", [graph_of, read_latencies])
def test_a_line_has_a_limit(read, file):
    file.write_text("a" * 2**23)
    with pytest.raises(TooLarge, match="8 MB for a line"):
        read(file)


@pytest.mark.parametrize("read", [graph_of, read_latencies])
def test_json_of_too_many_objects_is_refused_unparsed(read, file, monkeypatch):
    monkeypatch.setattr("roost.formats.documents.MAX_JSON_OBJECTS", 100)
    file.write_text("[" + "{}," * 101 + "not JSON")
    with pytest.raises(TooLarge, match="100 objects"):
        read(file)


def test_a_key_that_comes_late_is_refused_only_if_it_matters(file, monkeypatch):
    monkeypatch.setattr("roost.formats.tables.HEADER_RECORDS", 2)
    edge = {"from": "a", "to": "b", "calls": 1}
    file.write_text(json.dumps([edge, edge, edge | {"colour": "red"}]))
    assert graph_of(file).edges == {("a", "b"): (None, 3)}
    file.write_text(json.dumps([edge, edge, edge | {"bytes": 9}]))
    with pytest.raises(InvalidInput, match="record 3 is the first to have bytes"):
        graph_of(file)


def test_json_lines_has_no_limit_on_objects(file, monkeypatch):
    monkeypatch.setattr("roost.formats.documents.MB", 1000)
    monkeypatch.setattr("roost.formats.documents.MAX_JSON_OBJECTS", 100)
    file.write_text('{"from": "a", "to": "b"}\n' * 500)
    assert graph_of(file).edges == {("a", "b"): (None, 500)}


@pytest.mark.parametrize(
    ("read", "row_bytes"), [(graph_of, 1), (read_latencies, 16)], ids=["edges", "latencies"]
)
def test_a_table_is_streamed(read, row_bytes, file, monkeypatch):
    monkeypatch.setattr("roost.formats.tables.BATCH_CELLS", 1000)
    monkeypatch.setattr("roost.formats.sources.HEAD_BYTES", 1000)

    def peak_bytes(rows):
        file.write_text("source,target,ms\n" + "web,api,12\n" * rows)
        tracemalloc.start()
        try:
            read(file)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak_bytes(2000) + 100_000 + 20_000 * row_bytes > peak_bytes(22_000)


def test_records_that_each_have_keys_of_their_own(file):
    file.write_text(json.dumps([{"source": "a", "target": "b", f"k{n}": 1} for n in range(300)]))
    with pytest.raises(TooLarge, match="200 different keys"):
        graph_of(file)


def test_a_cpuset_costs_what_it_says_and_not_what_it_spans():
    assert parse_cpuset("0-16383," * 20_000 + " " * 500_000) == tuple(range(16384))


def test_a_line_of_only_a_no_break_space_is_blank(file):
    file.write_text("latency_ms\n5\n\xa0\n7\n", encoding="utf-8")
    assert list(read_latencies(file).seconds_by_node[None]) == [0.005, 0.007]
