"""The dashboard in Chromium, on a real server."""

import json
import re
from pathlib import Path

import pytest
from playwright.sync_api import expect
from wsk import Wsk, pairs

import chatter
from dashboard.sample import MARKUP, card, go, new_namespace
from harness import needs_two_cores, wait_for
from proxy.nginx import Nginx

pytestmark = pytest.mark.long

MEDIA = Path(__file__).with_name("media.py")
SECTIONS = ("", "nodes", "functions", "calls", "jobs", "graph")

# A page that looks for the login wherever a page of the same server might find it.
PRYING_PAGE = """<body><script type="module">
  const attempt = (look) => Promise.resolve().then(look).catch((error) => error.name);
  const loaded = (frame) => new Promise((resolve) => (frame.onload = () => resolve(frame)));
  const token = await attempt(() => localStorage.getItem("roost.token"));
  const ask = async (headers) => (await fetch("/v1/calls", { headers, credentials: "include" })).ok;
  const frame = Object.assign(document.createElement("iframe"), { src: "/healthz" });
  document.body.append(frame);
  await loaded(frame);
  document.title = JSON.stringify({
    frame: await attempt(() => frame.contentWindow.localStorage["roost.token"]),
    window: await attempt(() => open("/").localStorage["roost.token"]),
    storage: token,
    unasked: await attempt(() => ask({})),
    with_token: await attempt(() => ask({ Authorization: `Bearer ${token}` })),
  });
</script>"""


def test_logging_in_and_out(visitor, server):
    assert visitor.goto(f"{server.url}/#/nodes").status == 401
    for token, shown in (("wrong", "The token is not this server's"), (server.token, "Happiness")):
        visitor.get_by_label("Token").fill(token)
        visitor.keyboard.press("Enter")
        expect(visitor.locator("main")).to_contain_text(shown)
    visitor.get_by_role("button", name="Log out").click()
    visitor.reload()
    expect(visitor.get_by_label("Token")).to_be_visible()

    visitor.goto(server.user.roost("dashboard").stdout.strip())
    expect(visitor.get_by_role("heading", name="Overview")).to_be_visible()
    assert server.token not in visitor.url
    visitor.reload()
    expect(visitor.get_by_role("heading", name="Overview")).to_be_visible()


def test_from_a_failed_call_to_its_traceback_and_reasons(server, page):
    server.call("shop.order", items=["tea", "cake"])
    card(page, "Worth a look").get_by_role("link", name="shop.price failed in").click()
    expect(card(page, "Timeline")).to_contain_text("It raised KeyError after")
    expect(page.get_by_label("Traceback")).to_contain_text('return {"tea": 3}[item]')
    expect(card(page, "Logs")).to_contain_text("looking up cake")
    reasons = card(page, "Why it ran where it did")
    expect(reasons).to_contain_text("Placed by the happiness policy")
    expect(reasons.get_by_role("row").filter(has_text="chosen")).to_contain_text("node-1")

    card(page, "Timeline").locator("a[href^='#/jobs/']").click()
    expect(card(page, "Progress")).to_contain_text("1 failed")
    expect(page.get_by_label("Traceback")).to_contain_text("KeyError: 'cake'")
    card(page, "Progress").locator("a[href^='#/calls/']").click()
    expect(card(page, "Calls that it made").get_by_role("link", name="shop.price")).to_have_count(2)


def test_a_crash_and_a_timeout_are_explained(server, page):
    go(page, f"calls/{server.call('shop.crash')['id']}")
    expect(card(page, "Timeline")).to_contain_text("That was the last of 2 attempts")
    expect(card(page, "Earlier attempts")).to_contain_text("Attempt 1 failed on node-1 (crash)")
    go(page, f"calls/{server.call('shop.hang')['id']}")
    expect(card(page, "Timeline")).to_contain_text("It timed out after")
    expect(card(page, "Error")).to_contain_text("timeout")


def test_markup_in_logs_names_and_results_is_text(server, page):
    echoed = server.call("shop.echo", value=[MARKUP, 2**64 + 1])["id"]
    failed = server.call("shop.complain", words=MARKUP)["id"]
    for address, place in (
        (f"calls/{echoed}", card(page, "Logs")),
        (f"calls/{echoed}", card(page, "Result").filter(has_text=str(2**64 + 1))),
        (f"calls/{failed}", card(page, "Timeline")),
        (f"calls/{failed}", page.get_by_label("Traceback")),
        ("calls?status=failed", card(page, "Newest first")),
        ("functions/shop.complain", card(page, "Worth a look")),
        ("functions/shop.echo", page.locator(".content > p")),
        ("nodes", card(page, "node-1")),
        (f"functions/{MARKUP}", page.get_by_role("heading", level=1)),
        (f"calls?function={MARKUP}", page.get_by_role("search")),
    ):
        go(page, address)
        expect(place).to_contain_text(MARKUP)
        expect(page.locator("main img, main b")).to_have_count(0)
        assert page.title() != "1"


def test_a_page_follows_a_call_as_it_waits_and_runs(server, page, tmp_path):
    stuck = server.spawn("shop.train")
    expect(card(page, "Worth a look")).to_contain_text("waiting for a node with its labels")
    go(page, f"calls/{stuck}")
    expect(card(page, "Why it waits")).to_contain_text("It is waiting for: labels")
    server.request("POST", f"/v1/calls/{stuck}/cancel")

    go(page, f"calls/{server.spawn('shop.hold', until=str(tmp_path / 'open'))}")
    expect(card(page, "Logs")).to_contain_text("waiting")
    expect(card(page, "Timeline")).to_contain_text("It has been running for")
    (tmp_path / "open").touch()
    expect(card(page, "Logs")).to_contain_text("waiting\nreleased")
    expect(card(page, "Timeline")).to_contain_text("succeeded")


def test_many_failures_do_not_hide_a_queue(server, page):
    stuck = server.spawn("shop.train")
    for name, key in {"order": "items", "price": "item", "hold": "until", "nap": "seconds"}.items():
        assert server.call(f"shop.{name}", **{key: None})["status"] == "failed"
    findings = card(page, "Worth a look")
    expect(findings).to_contain_text("shop.nap failed in")
    expect(findings.get_by_role("link", name="shop.train has 1 call waiting")).to_be_visible()
    server.request("POST", f"/v1/calls/{stuck}/cancel")


def test_a_jobs_straggler_is_found_beyond_the_calls_that_are_listed(server, page):
    parent = server.call("shop.naps", lengths=[3] + [0] * 60)["id"]
    job = server.get(f"/v1/calls?parent={parent}")["calls"][0]["job"]
    calls = server.get(f"/v1/calls?job={job}&limit=100")["calls"]
    slowest = max(calls, key=lambda call: call["finished_at"])
    go(page, f"jobs/{job}")
    expect(card(page, "Its slowest call")).to_contain_text(slowest["id"])
    expect(card(page, "Progress")).to_contain_text(re.compile(r"Took\d+\.\d\d s"))


def test_a_log_follows_its_end_until_the_reader_scrolls_away(server, page, tmp_path):
    go(page, f"calls/{server.spawn('shop.ramble', folder=str(tmp_path))}")
    log = page.get_by_role("group", name="Logs")
    expect(log).to_contain_text("part 0, line 59")
    log.evaluate("log => { log.scrollTop = log.scrollHeight }")
    (tmp_path / "0").touch()
    expect(log).to_contain_text("part 1, line 59")
    assert log.evaluate("log => log.scrollHeight - log.scrollTop - log.clientHeight") < 2
    log.evaluate("log => { log.scrollTop = 100 }")
    for part in "12":
        (tmp_path / part).touch()
    expect(log).to_contain_text("part 2, line 59")
    assert log.evaluate("log => log.scrollTop") == 100


def test_a_row_keeps_the_focus_as_it_rises(visitor, server):
    wsk = Wsk(server, "race")
    for name in ("hare", "tortoise"):
        wsk.action(name, "import time\ndef main(args): time.sleep(args['s']); return {}")
    wsk.invoke("tortoise", {"s": 0})
    wsk.invoke("hare", {"s": 0})
    visitor.goto(f"{server.url}/#token={wsk.token}")
    links = card(visitor, "Slowest functions").get_by_role("link")
    expect(links).to_have_count(2)
    expect(card(visitor, "Slowest functions").locator(".track")).to_have_count(2)
    name = links.last.inner_text()
    links.last.focus()
    wsk.invoke(name.removeprefix("wsk:").removesuffix(".main"), {"s": 3})
    expect(links.first).to_have_text(name)
    expect(links.first).to_be_focused()


def test_words_are_also_looked_for_in_errors(server, page):
    wanted = server.call("shop.price", item="crumpet")["id"]
    page.keyboard.press("/")
    page.keyboard.type("Crumpet")
    expect(card(page, "Newest first").locator("tbody")).to_contain_text(wanted)


def test_searching_by_keyboard_alone(server, page):
    wanted = server.call("shop.price", item="scone")["id"]
    for _ in range(60):
        server.call("shop.price", item="tea")
    page.keyboard.press("2")
    expect(page.get_by_role("heading", level=1)).to_have_text("Nodes")
    page.keyboard.press("4")
    rows = card(page, "Newest first").locator("tbody tr")
    expect(rows).to_have_count(50)
    page.get_by_role("link", name="Older").press("Enter")
    expect(rows.filter(has_text=wanted)).to_have_count(1)

    page.keyboard.press("/")
    page.keyboard.type("PRICE")
    page.keyboard.press("Tab")
    page.keyboard.type("scone")
    expect(rows).to_have_count(1)
    for _ in range(10):
        page.keyboard.press("Tab")
        if page.evaluate("document.activeElement.textContent") == wanted:
            break
    expect(page.get_by_role("button", name="Held")).to_be_visible()
    page.keyboard.press("Enter")
    expect(page.get_by_label("Traceback")).to_contain_text("KeyError: 'scone'")
    page.go_back()
    expect(page.get_by_label("Error text")).to_have_value("scone")


def test_every_page_fits_a_narrow_window_in_either_theme(server, page):
    call = server.call("shop.order", items=["tea", "x" * 300])["id"]
    job = server.get(f"/v1/calls?parent={call}")["calls"][0]["job"]
    page.set_viewport_size({"width": 360, "height": 700})
    for address in (*SECTIONS[1:], "", "functions/shop.price", f"calls/{call}", f"jobs/{job}"):
        page.locator(".content").evaluate("content => content.replaceChildren()")
        go(page, address)
        expect(page.locator(".content section.card").first).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") == 360, address

    stuck = [server.spawn("shop.train") for _ in range(2)]
    go(page, "functions")
    expect(page.get_by_text("2 queued")).to_be_visible()
    for each in stuck:
        server.request("POST", f"/v1/calls/{each}/cancel")
    go(page, f"jobs/{job}")

    def is_dark():
        colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
        return int(re.search(r"\d+", colour)[0]) < 128

    assert not is_dark()
    page.emulate_media(color_scheme="dark")
    assert is_dark()
    page.get_by_role("button", name="Theme").click()
    page.reload()
    expect(card(page, "Progress")).to_be_visible()
    assert not is_dark()


def test_long_names_fit_at_920_pixels(visitor, server):
    wsk, name = Wsk(server, "a-namespace-with-a-long-name"), "report_" * 12
    wsk.action(name, "def main(args): raise ValueError('no date ' * 50)")
    wsk.invoke(name, status=502)
    visitor.set_viewport_size({"width": 920, "height": 700})
    visitor.goto(f"{server.url}/#token={wsk.token}")
    expect(card(visitor, "Worth a look")).to_contain_text(name)
    overruns = "all => all.filter(each => each.scrollWidth > each.clientWidth + 1).length"
    for address in (f"functions/wsk:{name}.main", "", "nodes", "functions", "calls"):
        visitor.locator(".content").evaluate("content => content.replaceChildren()")
        go(visitor, address)
        expect(visitor.locator(".content")).to_contain_text(name)
        assert visitor.locator("html, .card, .scroller").evaluate_all(overruns) == 0, address
    for row in (".bar", ".filters"):
        assert visitor.locator(row).bounding_box()["height"] < 60, row


def test_a_long_list_of_functions_is_paged_in_the_address(visitor, server):
    token = new_namespace(server, "many")
    source = "".join(f"@roost.function\ndef f{n:03}(): pass\n" for n in range(201))
    app = server.user.write("many.py", f"import roost\n{source}")
    server.user.roost("deploy", app, env={"ROOST_NAMESPACE": "many"})
    visitor.goto(f"{server.url}/#token={token}")
    visitor.get_by_role("navigation").get_by_role("link", name="Functions").click()
    visitor.get_by_role("link", name="Next").click()
    visitor.reload()
    expect(visitor.locator(".more")).to_contain_text("Page 2 of 2, of 201 functions")
    expect(visitor.locator("tbody tr")).to_contain_text(["many.f200"])


def test_a_new_tenant_sees_what_to_do_and_nothing_of_others(visitor, server):
    theirs = server.call("shop.price", item="tea")["id"]
    visitor.goto(f"{server.url}/#token={new_namespace(server, 'tenant')}")
    hints = ("roost deploy", "Happiness", "roost deploy", "roost call", ".map(", ".remote")
    for address, hint in (
        *zip(SECTIONS, hints, strict=True),
        (f"calls/{theirs}", "Not found"),
        ("nowhere", "Nothing is at this address"),
    ):
        go(visitor, address)
        expect(visitor.locator(".content")).to_contain_text(hint)
        expect(visitor.locator("body")).not_to_contain_text("shop.")


def test_the_servers_own_token_chooses_the_namespace(server, visitor):
    new_namespace(server, "empty")
    call = server.call("shop.order", items=["tea"])["id"]
    job = server.get(f"/v1/calls?parent={call}")["calls"][0]["job"]
    visitor.goto(f"{server.url}/#token={server.token}")
    visitor.get_by_role("navigation").get_by_role("link", name="Functions").click()
    expect(visitor.locator(".content")).to_contain_text("shop.price")
    visitor.get_by_label("Namespace").select_option("empty")
    expect(visitor.locator(".content")).to_contain_text("No functions yet")

    # Each tab keeps the namespace of its own address.
    tab = visitor.context.new_page()
    tab.goto(f"{server.url}/#/jobs/{job}?ns=default")
    expect(card(tab, "Progress")).to_contain_text("shop.price")
    visitor.reload()
    expect(visitor.locator(".content")).to_contain_text("No functions yet")


def test_a_server_that_goes_away_is_reported_and_found_again(visitor, user):
    server = user.serve("--nodes", 0)
    visitor.goto(f"{server.url}/#token={server.token}")
    expect(card(visitor, "Worth a look")).to_contain_text("has no node")
    server.stop()
    expect(visitor.get_by_role("alert")).to_contain_text("The server does not answer. This is how")
    user.serve("--port", server.url.rpartition(":")[2])
    expect(card(visitor, "Worth a look")).to_contain_text("All is well")
    expect(visitor.get_by_role("alert")).to_be_hidden()


def test_a_web_actions_page_cannot_use_the_login(server, page):
    wsk = Wsk(server, "site")
    # It also tries to replace the sandbox with a policy of its own.
    policy = "sandbox allow-same-origin allow-scripts allow-popups"
    headers = {"Content-Type": "text/html", "Content-Security-Policy": policy}
    reply = {"headers": headers, "body": PRYING_PAGE}
    wsk.action("pry", f"def main(args): return {reply!r}", annotations={"web-export": True})
    url, tab = f"{server.url}/api/v1/web/site/default/pry", page.context.new_page()

    def findings():
        tab.goto(url)
        expect(tab).to_have_title(re.compile("with_token"))
        return json.loads(tab.title())

    assert findings() == {
        **dict.fromkeys(("storage", "frame", "window"), "SecurityError"),
        **dict.fromkeys(("unasked", "with_token"), "TypeError"),
    }
    # It is the sandbox that stops it. Even without that, no request has the login unasked.
    tab.route(url, lambda route: route.fulfill(body=PRYING_PAGE, content_type="text/html"))
    found = findings()
    assert (found["storage"], found["with_token"], found["unasked"]) == (server.token, True, False)


def test_openwhisks_actions_sequences_and_triggers_are_shown(visitor, server):
    wsk = Wsk(server, "whisk")
    wsk.ok("PUT", "packages/pkg")
    wsk.action("pkg/a & b", "def main(args): return args if args else {'error': 'nothing given'}")
    wsk.sequence("both", "/_/pkg/a & b", "/_/pkg/a & b")
    wsk.ok("PUT", "triggers/tick", {"parameters": pairs({"n": 1})})
    wsk.ok("PUT", "rules/r", {"trigger": "/_/tick", "action": "/_/both"})
    sequence = wsk.invoke("both", {"n": 1})["activationId"]
    failed = wsk.invoke("both", status=502)["activationId"]
    firing = wsk.ok("POST", "triggers/tick", {}, 202)["activationId"]
    visitor.goto(f"{server.url}/#token={wsk.token}")
    expect(card(visitor, "Slowest functions")).to_contain_text("wsk:pkg:a & b.main")
    for activation, shown in (
        (failed, "nothing given"),
        (firing, "wsk:both.sequence"),
        (sequence, "The controller carried it out"),
    ):
        go(visitor, f"calls?q={activation}")
        card(visitor, "Newest first").get_by_role("link", name=activation[16:]).click()
        expect(card(visitor, "Timeline")).to_be_visible()
        expect(visitor.locator(".content")).to_contain_text(shown)
        expect(visitor.locator(".content")).not_to_contain_text(re.compile("NaN|undefined|null"))
    card(visitor, "Timeline").get_by_role("link", name="wsk:both.sequence").click()
    expect(card(visitor, "Latest calls").locator("tbody tr")).to_have_count(3)
    go(visitor, "graph")
    card(visitor, "Who calls whom").get_by_role("link", name="wsk:pkg:a & b.main").click()
    expect(card(visitor, "Learned profile")).to_contain_text("wsk:both.sequence")


@needs_two_cores
def test_the_map_puts_functions_that_talk_on_one_domain(server, page):
    server.deploy(chatter.APP)
    go(page, "nodes")
    together = page.locator(".domain").filter(has_text="app.ann").filter(has_text="app.bob")
    wait_for(lambda: chatter.talk(server) and together.count() == 1, 60)
    expect(together).to_contain_text("Cache domain")


# Beside other tests, its calls can be too slow or too few to be fused.
@pytest.mark.slow
def test_fusion_moves_forecasts_and_slos_are_shown(server, page):
    server.user.roost("deploy", MEDIA)
    traffic = server.user.start("run", MEDIA)
    go(page, "graph")
    expect(card(page, "Who calls whom").get_by_role("link", name="media.thumbnail")).to_be_visible()
    expect(card(page, "Migrations")).to_contain_text(re.compile("Deduplicator.*client.*node-1"))
    expect(card(page, "Fused groups")).to_contain_text(re.compile("media.feed.*media.rank"))
    go(page, "functions/media.search")
    expect(card(page, "SLO attainment")).to_contain_text(re.compile("p95<400ms(met|missed)"))
    expect(card(page, "Learned profile")).to_contain_text(re.compile(r"CPU wanted\d\.\d\d cores"))
    forecast = card(page, "Forecast and calls")
    expect(forecast).to_contain_text(re.compile(r"[1-9]\d* calls, \d+ cold\s\d+% chance of a call"))
    traffic.kill()


def test_it_works_under_a_proxys_prefix(visitor, server, tmp_path):
    call = server.call("shop.price", item="cake")
    with Nginx(tmp_path, server.url) as nginx:
        visitor.goto(nginx.before(server).user.roost("dashboard").stdout.strip())
        expect(visitor.get_by_role("heading", name="Overview")).to_be_visible()
        visitor.goto(f"{nginx.url}/#/calls/{call['id']}")
        expect(card(visitor, "Logs")).to_contain_text("looking up cake")
        assert all(" /roost/" in line for line in nginx.answered)
