import gzip
import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from roost.formats.graphs import read as reader
from roost.formats.graphs import read_graph
from roost.formats.graphs.edges import read_edge_list
from roost.formats.graphs.metis import read_metis
from roost.formats.graphs.tally import add_up
from roost.formats.tables import Text
from roost.model.errors import InvalidInput
from roost.policy.cores.graph import Graph, Traffic, Use
from traces import SHARED, needs_shared


@pytest.fixture
def read(tmp_path):
    def read(*contents):
        paths = [tmp_path / f"file{number}" for number in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            data = content if isinstance(content, str | bytes) else json.dumps(content)
            path.write_bytes(data if isinstance(data, bytes) else data.encode())
        return read_graph(paths)

    return read


@needs_shared
@pytest.mark.parametrize(
    ("name", "services", "edges", "calls"),
    [
        ("call-graphs/dsb-social.jaeger-deps.json", 12, 19, 243_896),
        ("call-graphs/dsb-hotel.jaeger-traces.json", 6, 5, 250),
        ("call-graphs/jaeger-ui-large.jaeger-deps.json", 1238, 4271, 2_985_281),
        ("call-graphs/yelp.zipkin.json", 6, 6, 7),
        ("call-graphs/messaging-kafka.zipkin.json", 2, 1, 3),
        ("call-graphs/bookinfo.istio-bytes.csv", 7, 7, 0),
        ("call-graphs/alibaba-2021.csv.gz", 131, 172, 628),
        ("call-graphs/format-only.otlp.json", 1, 0, 0),
        ("metis/4elt.graph", 15_606, 45_878, 45_878),
        ("metis/test.mgraph", 766, 1314, 1314),
        ("metis/add20.graph", 2395, 7462, 7462),
    ],
)
def test_real_graphs(name, services, edges, calls):
    graph = read_graph([SHARED / name])
    assert (len(graph.services), len(graph.edges)) == (services, edges)
    assert sum(edge.messages or 0 for edge in graph.edges.values()) == calls


def link(parent, child, calls):
    return {"parent": parent, "child": child, "callCount": calls}


def test_files_add_up_and_calls_to_oneself_are_left_out(read):
    graph = read(
        [link("a", "b", 2), link("c", "c", 1)],
        {"data": [link("a", "b", "3")], "errors": None},
        "from,to,bytes\na,b,100\nb,a,7\n",
    )
    assert graph.edges == {("a", "b"): (100, 5), ("b", "a"): (7, None)}
    assert set(graph.services) == {"a", "b", "c"} and "itself" in graph.notes[0]


def test_a_folder_passes_over_other_files_and_counts_each_once(tmp_path):
    (tmp_path / "deps.gz").write_bytes(gzip.compress(json.dumps([link("a", "b", 2)]).encode()))
    (tmp_path / "use.csv").write_text("service,cpu,memory\na,1,5\n")
    graph = read_graph([tmp_path, tmp_path / "deps.gz"])
    assert graph.edges == {("a", "b"): (None, 2)} and "use.csv" in graph.notes[0]


def test_periods_add_and_use_is_averaged_over_them():
    total = add_up([Graph({"a": Use(1, 8)}, {}, 30), Graph({"a": Use(5)}, {}, 10)])
    assert (total.period_s, total.services) == (40, {"a": Use(2, 8)})


def zipkin(id, parent, service, kind=None, peer=None, **tags):
    return {
        "traceId": "f1",
        "id": id,
        "parentId": parent,
        "kind": kind,
        "localEndpoint": {"serviceName": service},
        "remoteEndpoint": {"serviceName": peer},
        "tags": tags,
    }


def test_a_shared_span_is_one_call_and_its_children_are_the_servers(read):
    spans = [
        zipkin("1", None, "web", "SERVER"),
        zipkin("2", "1", "web", "CLIENT", "api", request_size="10", response_size="90"),
        zipkin("2", "1", "api", "SERVER", "web"),
        zipkin("3", "2", "auth", "SERVER"),
        zipkin("4", "2", "api", "CLIENT", "auth", request_size="40"),
        zipkin("5", "2", "api", "CLIENT", "mysql"),
    ]
    graph = read([spans[:2]], spans[1:])
    assert graph.edges == {("web", "api"): (100, 1), ("api", "auth"): (80, 2)}
    assert "mysql" in graph.notes[0] and "mysql" not in graph.services
    assert read(spans, "source,target\nmysql\n").edges["api", "mysql"] == (None, 1)


def test_messages_go_from_producer_to_consumer(read):
    spans = [zipkin("1", None, "shop", "PRODUCER", "kafka")]
    spans += [zipkin(id, "1", "mail", "CONSUMER", "kafka") for id in "23"]
    assert read(spans).edges == {("shop", "mail"): (None, 2)}


def test_jaeger_processes_and_span_ids_belong_to_their_trace(read):
    def trace(id, caller, callee):
        size = {"key": "http.response_content_length", "value": 64}
        child = {"references": [{"refType": "CHILD_OF", "spanID": "01"}], "tags": [size]}
        return {
            "traceID": id,
            "spans": [
                {"spanID": "2", "processID": "q", **child},
                {"spanID": "1", "processID": "p"},
            ],
            "processes": {"p": {"serviceName": caller}, "q": {"serviceName": callee}},
        }

    graph = read({"data": [trace("a", "x", "y"), trace("b", "y", "z")]})
    assert graph.edges == {("x", "y"): (64, 1), ("y", "z"): (64, 1)}


def test_otlp_lines_old_and_new(read):
    def line(service, key, **span):
        resource = {"attributes": [{"key": "service.name", "value": {"stringValue": service}}]}
        batch = {"resource": resource, key: [{"spans": [{"traceId": "a", **span}]}]}
        return json.dumps({"resourceSpans": [batch]})

    size = [{"key": "http.request.body.size", "value": {"intValue": "12"}}]
    lines = [
        line("api", "scopeSpans", spanId="2", parentSpanId="1", kind=2, attributes=size),
        '{"resourceMetrics": []}',
        line("web", "instrumentationLibrarySpans", spanId="1", kind="SPAN_KIND_CLIENT"),
        line("mail", "scopeSpans", spanId="3", kind=5, links=[{"traceId": "a", "spanId": "2"}]),
    ]
    assert read("\n".join(lines)).edges == {("web", "api"): (12, 1), ("api", "mail"): (None, 1)}


@pytest.mark.parametrize(
    ("content", "traffic"),
    [
        ("source,target,calls,bytes\na,b,3,1200\n", (1200, 3)),
        ("Report\n\nBytes;Callee;Caller\n1.200;b;a\n;;\n".encode("utf-16"), (1200, None)),
        ('srcService\tdstService\trequestCount\na\tb\t"1,200"\n', (None, 1200)),
        ("client,server,bytes_sent,bytes_received,error_count\na,b,1KiB,6,9\n", (1030, None)),
        ("from,to,tx_bytes,rx_bytes,total_bytes\na,b,1,2,3\n", (3, None)),
        ("from,to,calls,avg_bytes\na,b,3,10\n", (30, 3)),
        ("from,to,traffic_mb\na,b,1.5\n", (1.5e6, None)),
        ("# source target weight\na b 0.5\n", (None, 0.5)),
        ("source_service_id,target_service_id,calls\na,b,4\n", (None, 4)),
        ("a,b,900,3\n", (900, 3)),
        ("# a comment\na b 3\n", (None, 3)),
        ("a,b\na,b\n", (None, 2)),
        ({"edges": [{"source": "a", "target": "b", "bytes": 5}]}, (5, None)),
    ],
)
def test_edge_lists(read, content, traffic):
    assert read(content).edges == {("a", "b"): traffic}


def test_a_first_row_may_look_like_a_header(read):
    assert read("client,server,17\n").edges == {("client", "server"): (None, 17)}


@given(st.text('ab1.,;"\t \n#-', max_size=30), st.sampled_from(["", "from,to,calls\n"]))
def test_any_table_is_read_or_refused(rows, header):
    with suppress(InvalidInput):
        graph = read_edge_list(Text(iter((header + rows).splitlines(keepends=True))))
        assert {name for edge in graph.edges for name in edge} <= graph.services.keys()


def test_rows_without_a_service_are_left_out_and_a_call_recorded_twice_counts_once(read):
    rows = ["t,0.1,web,api", "t,0.1,web,api", "t,0.1,web,db", "u,0.1,web,api"]
    rows += ["t,0.2,,api", "t,0.3,web,", "t,0,(?),web", "t,1,UNKNOWN,web", "t,2,web,UNAVAILABLE"]
    graph = read("\n".join(["traceid,rpcid,um,dm", *rows]))
    assert graph.edges == {("web", "api"): (None, 2), ("web", "db"): (None, 1)}
    assert set(graph.services) == {"web", "api", "db"}
    assert "left out: 5." in graph.notes[0] and "repeats: 1." in graph.notes[1]
    assert "left out: 1." in read("um,dm\nweb,api\n,web\n").notes[0]


def test_calls_that_are_not_given_are_unknown(read):
    graph = read("source,target,calls,bytes\nweb,api,n/a,3400\napi,db,10,500\nTotal,,10,3900\n")
    assert graph.edges == {("web", "api"): (3400, None), ("api", "db"): (500, 10)}
    assert graph.notes == ("The total on line 4 is left out.", "Rows whose calls are unknown: 1.")


def test_names_that_differ_in_case_get_a_note(read):
    graph = read("source,target,calls\nweb,api,1\nWEB,api,2\n")
    assert len(graph.services) == 3 and "web and WEB" in graph.notes[0]


@pytest.mark.parametrize("other", ["café", "naïve"])
def test_names_in_two_encodings_are_refused(read, other):
    with pytest.raises(InvalidInput, match=r"'café' is in UTF-8.*mixes two encodings"):
        read("from,to\ncafé,db\n".encode() + f"{other},api\n".encode("latin-1"))


def test_null_in_a_record_names_no_service(read):
    graph = read([{"from": "a", "to": "b"}, {"from": "db", "to": None}])
    assert (list(graph.services), list(graph.edges)) == (["a", "b", "db"], [("a", "b")])


@pytest.mark.parametrize(
    "header", ["trace,span,parent,service", "traceID;spanID;parentSpanID;serviceName"]
)
def test_spans_as_csv(read, header):
    rows = "t,1,,web\nt,2,1,api\nt,3,2,api\nt,4,3,db\nu,2,1,api\nu,1,null,web\n"
    graph = read(f"{header}\n{rows.replace(',', ';' if ';' in header else ',')}")
    assert graph.edges == {("web", "api"): (None, 2), ("api", "db"): (None, 1)}


@pytest.mark.parametrize(
    "ids", ["9, 10,9.0 11,10.0", "0, 1,0 2,1", "0, 1,0.0 2,1.0", "1,0 2,1 3,2", "0,0 1,0 2,1"]
)
def test_spans_that_are_numbered_from_zero_or_saved_by_pandas(read, ids):
    web, api, db = ids.split()
    graph = read(f"trace,span,parent,service\nt,{web},web\nt,{api},api\nt,{db},db\n")
    assert graph.edges == {("web", "api"): (None, 1), ("api", "db"): (None, 1)}
    assert not graph.notes


PAIRS = st.tuples(st.integers(1, 6), st.integers(1, 6)).filter(lambda pair: pair[0] < pair[1])


@given(st.dictionaries(PAIRS, st.integers(1, 99)), st.booleans(), st.integers(0, 2), st.booleans())
def test_metis_files_of_every_format(edges, sizes, ncon, weighted):
    lines = ["% a comment", f"6 {len(edges)} {sizes:d}{ncon > 0:d}{weighted:d} {ncon or ''}"]
    for vertex in range(1, 7):
        row = [9] * sizes + [vertex] * ncon
        for pair, weight in edges.items():
            row += [sum(pair) - vertex, weight][: 1 + weighted] if vertex in pair else []
        lines += [" ".join(map(str, row)), "%"]
    graph = read_metis(lines)
    assert list(graph.services) == list("123456")
    assert graph.weights == ({str(v): (v,) * ncon for v in range(1, 7)} if ncon else None)
    assert graph.edges == {
        (str(a), str(b)): Traffic(None, w if weighted else 1) for (a, b), w in edges.items()
    }


def test_isolated_vertices_at_the_end_need_no_lines(read):
    assert list(read("3 1\n2\n1").services) == ["1", "2", "3"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "empty"),
        ("Dear reader, this is prose.\nIt goes on.\n", "not a call graph"),
        ("services:\n  web:\n    image: x\n", "Compose"),
        ({"data": []}, "no services"),
        ({"hello": 1}, "not a call graph"),
        ('[{"parent": "a"', "cut short"),
        pytest.param("[" * 100_000, "nests", id="deep"),
        ([link("a", "b", -1)], "callCount"),
        ("one,other,calls\na,b,4\n", "columns such as source,target"),
        ([{"traceId": "1", "id": "1", "binaryAnnotations": []}], "Zipkin v1"),
        ({"resourceSpans": [{"scopeSpans": 3}]}, "OTLP"),
        ("from,to,calls\na,b,many\n", "line 2: calls 'many' is not a number"),
        ("from,to,calls\na,b,-2\n", "negative"),
        ("from,to,calls\na,b,1,2\n", "4 columns"),
        ("3 2\n2\n1 3\n", "ends after 2 of its 3"),
        ("2 1\n2\n\n", "do not list their edge alike"),
        ("2 2\n2\n1\n", "says 2 edges"),
        ("2 1\n3\n1\n", "not between 1 and 2"),
        ("2 1 1\n2\n1 1\n", "lacks its edge's weight"),
        ("999999999 0\n", "over the limit"),
    ],
)
def test_bad_input_names_the_file_and_the_cause(read, content, cause):
    with pytest.raises(InvalidInput, match=f"file0: .*{cause}"):
        read(content)


def test_the_size_limit_is_of_what_is_unpacked(read, monkeypatch):
    monkeypatch.setattr(reader, "MAX_LINES", 999)
    with pytest.raises(InvalidInput, match="over the limit"):
        read(gzip.compress(b"a,b\n" * 1000))


def test_a_history_of_pin_watch_is_a_graph(read):
    run = {
        "started_at": "2026-01-01T00:00:00Z",
        "period_s": 10,
        "services": {"a": {"cpu_cores": 0.5}, "b": {}},
        "edges": [{"caller": "a", "callee": "b", "bytes": 900, "messages": 3}],
    }
    graph = read({"format": "roost-pin-history", "version": 1, "runs": [run]})
    assert (graph.period_s, graph.services["a"].cpu_cores) == (10, 0.5)
    assert graph.edges == {("a", "b"): (900, 3)}
