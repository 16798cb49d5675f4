"""Web apps, streams, batches, GPUs, delayed calls and named components, in the usual pages."""

import re
import urllib.request

import pytest
from playwright.sync_api import expect

from dashboard.sample import card, go
from gpus.test_server import driver, held  # noqa: F401
from harness import wait_for

pytestmark = pytest.mark.long

APP = """
    import time
    import roost

    async def fail(scope, receive, send):
        if scope["type"] == "http":
            raise ValueError("no page")

    site = roost.web(fail, public=True)

    @roost.function
    def words():
        yield "one"

    @roost.function(batch=2)
    def pairs(item):
        return item

    @roost.function
    def make_pairs():
        list(pairs.map(range(2)))

    @roost.function(memory_mb=900, schedule="0 0 29 2 *")
    def sleeper():
        time.sleep(60)

    @roost.component
    class Counter:
        def read(self):
            return 0

    @roost.function
    def count():
        return Counter.options(name="hits")().read()
"""


def test_each_kind_of_call_says_what_it_is(server, page):
    url = server.deploy(APP, "kinds")["urls"]["site"]
    go(page, "functions/kinds.sleeper")
    expect(card(page, "Settings")).to_contain_text("0 0 29 2 *")

    with pytest.raises(urllib.error.HTTPError) as refusal:
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{url}/cart?pin=1234")
    refusal.value.close()
    server.request("POST", "/v1/functions/kinds.words/invoke", {})
    server.request("POST", "/v1/functions/kinds.count/calls", {}, {"Roost-Delay-S": "600"})
    server.call("kinds.make_pairs")
    assert server.call("kinds.count")["result"] == 0
    sleeper = server.spawn("kinds.sleeper")
    for path in ("/v1/functions", "/v1/dashboard/functions"):
        names = [each["name"] for each in server.get(path)["functions"]]
        assert "kinds.count" in names and "kinds.__components__" not in names

    go(page, "")
    expect(page.locator(".tiles")).to_contain_text("1 delayed")
    expect(card(page, "What Roost is doing")).to_contain_text(re.compile(r"hits \(.*Counter\)"))
    go(page, "nodes")
    expect(card(page, "node-1")).to_contain_text(re.compile(r"MB used, [\d.]+ [MG]B reserved"))
    go(page, "calls?q=kinds")
    rows = card(page, "Newest first").get_by_role("row")
    expect(rows.filter(has_text="kinds.words")).to_contain_text("stream")
    expect(rows.filter(has_text="in a batch of 2").first).to_contain_text("kinds.pairs")
    rows.filter(has_text="GET /cart").get_by_role("link").first.click()
    expect(card(page, "Error")).to_contain_text("no page")
    expect(page.locator(".content")).not_to_contain_text(re.compile("pin=|Arguments"))
    server.request("POST", f"/v1/calls/{sleeper}/cancel")


@pytest.mark.usefixtures("held")
def test_gpus_are_shown_with_their_node_and_their_call(user, visitor):
    server = user.serve()
    server.deploy("import roost, time\n@roost.function(gpus=2)\ndef model(s=0): time.sleep(s)")
    call = server.call("app.model")
    visitor.goto(f"{server.url}/#token={server.token}")
    visitor.get_by_role("navigation").get_by_role("link", name="Nodes").click()
    expect(card(visitor, "node-1")).to_contain_text("100% given out")
    go(visitor, f"calls/{call['id']}")
    expect(card(visitor, "Timeline")).to_contain_text(call["gpu"]["devices"][0])
    calls = [server.spawn("app.model", s=60) for _ in range(2)]
    assert wait_for(lambda: server.explained(calls[1])) == ["gpu_room"]
