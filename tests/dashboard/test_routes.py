"""What the dashboard reads: who may, what it adds up to, and what is refused."""

import re
from importlib import resources

import pytest

from dashboard.sample import bearer, new_namespace
from harness import wait_for

pytestmark = pytest.mark.long

ROOT = "/v1/dashboard"
LISTS = ("session", "overview", "nodes", "functions", "calls", "jobs")


def test_the_page_and_its_files_hold_no_data_and_parse_no_markup(server):
    page = server.request("GET", "/")
    anonymous = server.request("GET", "/", None, bearer(""))
    assert (page.status, anonymous.status, anonymous.body) == (200, 401, page.body)
    policy = anonymous.headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy and "unsafe" not in policy
    for file in resources.files("roost.api.dashboard").joinpath("static").iterdir():
        path = f"{ROOT}/static/{file.name}"
        reply = server.request("GET", path, None, bearer(""))
        assert reply.body == file.read_bytes()
        assert not re.search(rb"innerHTML|outerHTML|insertAdjacentHTML|\.cookie", reply.body)
        again = server.request("GET", path, None, {"If-None-Match": reply.headers["ETag"]})
        assert again.status == 304
    assert server.request("GET", f"{ROOT}/static/routes.py").status == 404


def test_a_token_sees_its_own_namespace_and_one_that_only_invokes_sees_nothing(server):
    call = server.call("shop.order", items=["tea"])["id"]
    job = server.get(f"{ROOT}/calls?parent={call}")["calls"][0]["job"]
    tenant = bearer(new_namespace(server, "tenant"))
    invoker = bearer(server.request("POST", "/v1/tokens", {"app": "shop"}).json["token"])
    searches = [f"calls?q={call}", f"calls?q={job}", f"calls?job={job}", f"calls?parent={call}"]
    searches += ["calls?q=shop", "calls?function=shop.price", f"jobs?q={job}", "jobs?q=shop"]
    things = [f"call?id={call}", f"job?id={job}", "function?name=shop.price"]
    for path in (*LISTS, *searches, *things):
        own = server.request("GET", f"{ROOT}/{path}")
        assert own.status == 200 and (b"shop." in own.body or path in ("session", "overview")), path
        reply = server.request("GET", f"{ROOT}/{path}", None, tenant)
        assert reply.status == (404 if path in things else 200), path
        assert path in things or not re.search(rb"shop|default", reply.body), path
        for headers in (invoker, tenant | {"Roost-Namespace": "default"}):
            assert server.request("GET", f"{ROOT}/{path}", None, headers).status == 403


@pytest.mark.parametrize(
    ("path", "status", "complaint"),
    [
        ("calls?status=lost", 400, "there are queued"),
        ("calls?start=hot", 400, "no start 'hot'"),
        ("calls?min_s=nan", 400, "min_s must be a number"),
        ("calls?before=soon", 400, "16 hexadecimal digits"),
        ("calls?q=" + "x" * 501, 400, "500 characters"),
        ("nodes?page=0", 400, "page must be a number"),
        ("jobs?before=-1", 400, "before must be a number"),
        ("call?id=ffffffffffffffff", 404, "no call"),
        ("job?id=%00", 404, "no job"),
        ("function?name=", 404, "no function"),
    ],
    ids=lambda each: str(each)[:20],
)
def test_bad_input_is_refused_with_its_cause(server, path, status, complaint):
    reply = server.request("GET", f"{ROOT}/{path}")
    assert reply.status == status and complaint in reply.json["error"]["message"]


@pytest.mark.parametrize("query", ["q=%25", "q=%00", "q=%ff", "q=" + "f" * 16, "node=%27"])
def test_odd_words_find_nothing(server, query):
    assert server.get(f"{ROOT}/calls?{query}") == {"calls": [], "next": None}


def test_a_calls_phases_add_up_to_its_latency(server):
    calls = [server.call(f"shop.{name}") for name in ("crash", "hang")]
    calls.append(server.call("shop.order", items=["tea"]))
    calls.append(server.request("POST", f"/v1/calls/{server.spawn('shop.train')}/cancel").json)
    views = [server.get(f"{ROOT}/call?id={call['id']}") for call in calls]
    for view in views:
        assert sum(view["phases"].values()) == pytest.approx(view["latency_s"], abs=0.002)
    assert views[0]["phases"]["backoff"] > 0.05
    assert list(views[3]["phases"]) == ["queued"]


def test_jobs_are_paged_without_a_gap(server):
    for _ in range(30):
        server.call("shop.order", items=["tea"])
    first = server.get(f"{ROOT}/jobs?q=PRICE")
    second = server.get(f"{ROOT}/jobs?q=PRICE&before={first['next']['before']}")
    listed = [job["id"] for job in server.get("/v1/jobs?limit=100")["jobs"]]
    assert [job["id"] for job in first["jobs"] + second["jobs"]] == listed
    assert second["next"] is None


def test_a_long_queue_does_not_hide_the_calls_that_ended(server, tmp_path):
    server.call("shop.one_by_one", until=str(tmp_path))
    failed = server.call("shop.one_by_one", until=None)["id"]
    ids = [server.spawn("shop.one_by_one", until=str(tmp_path / "open")) for _ in range(210)]

    def listed():
        (view,) = server.get(f"{ROOT}/functions?q=one_by_one")["functions"]
        # A summary that was read a moment ago is given again.
        return view["queued"] == 209 and view["recent"]["calls"] == 2 and view

    for view in (wait_for(listed), server.get(f"{ROOT}/function?name=shop.one_by_one")):
        assert (view["recent"]["calls"], view["recent"]["last_failure"]["id"]) == (2, failed)

    def queues():
        findings = server.get(f"{ROOT}/function?name=shop.one_by_one")["findings"]
        return [(each["call"], each["cause"]) for each in findings if each["kind"] == "queue"]

    assert wait_for(queues) == [(ids[1], "max_workers")]
    (tmp_path / "open").touch()


def test_each_minute_has_its_calls_beside_the_forecast(server):
    def minutes():
        return server.get(f"{ROOT}/function?name=shop.echo")["minutes"]

    server.call("shop.echo", value=0)
    counted = sum(minute["calls"] for minute in wait_for(minutes))
    for value in range(3):
        server.call("shop.echo", value=value)
    assert sum(minute["calls"] for minute in minutes()) == counted + 3
    assert 0 < wait_for(lambda: minutes()[-1]["chance"]) <= 1
