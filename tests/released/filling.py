"""A user who stores one of everything on a server, and notes how it looks."""

import json
from operator import itemgetter

from wsk import Wsk, pairs, zipped

from harness import wait_for
from released.samples import ask

SHOP = """
    import dataclasses, os, roost

    @dataclasses.dataclass
    class Order:
        item: str
        count: int

    class SoldOut(Exception):
        def __init__(self, item, *, left):
            super().__init__(f"{item}: {left} left")
            self.left = left

    @roost.function
    def edition():
        return "EDITION"

    @roost.function(secrets=["WORD"], memory_mb=512, timeout_s=60)
    def word():
        return os.environ["WORD"]

    @roost.function
    def echo(value):
        print("Žofie")
        os.write(2, b"on standard error\\n")
        return value

    @roost.function
    def later(value):
        return "EDITION", value

    @roost.function
    def order(item):
        return Order(item, echo.remote(2))

    @roost.function
    def handles():
        call = echo.spawn("spawned")
        call.result()
        return call, roost.Function.lookup("shop.edition")

    @roost.function(retries=1, retry_backoff_s=0)
    def sell(item):
        raise SoldOut(item, left=0)

    @roost.function
    def crash():
        os._exit(3)

    @roost.function
    def invert(number):
        return 1 / number

    @roost.function(slo="p99<30s")
    def timely(number):
        return number
"""

CLIENT = """
    import json, roost, shop

    def find(name):
        return roost.Function.lookup(f"shop.{name}")
"""

CLOCK = """
    # /// script
    # requires-python = ">=3.11"
    # dependencies = ["roost"]
    # ///
    import roost

    @roost.function(schedule="* * * * * *", timezone="Europe/Berlin")
    def tick():
        return "tock"
"""

MOVER = """
    import roost

    @roost.component(anchor="storage")
    class Store:
        def read(self):
            return bytes(512 * 1024)

    @roost.component
    class Filter:
        def first(self, store):
            return store.read()[:8]

    def main(until_moved: bool = False):
        store, mobile = Store(), Filter()
        placed = roost.where(mobile)
        mobile.first(store)
        while until_moved and roost.where(mobile) == "client":
            mobile.first(store)
        return placed
"""

DEPOT = """
    import os, roost

    @roost.component
    class Counter:
        def __init__(self, count):
            self.count = count

        def add(self):
            self.count += 1
            return self.count

    @roost.function
    def stage():
        return os.environ["STAGE"]

    @roost.function
    def ones(count):
        import numpy
        return numpy.ones(count)

    @roost.function(rate_limit="1000/h")
    def total(array):
        return float(array.sum())

    @roost.function
    def counter():
        return Counter.options(name="hits")(41)

    def hello(environ, start_response):
        start_response("200 OK", [])
        return [b"hello"]

    site = roost.web(hello, public=True)
"""

DEPOT_CLIENT = """
    import json, numpy, roost

    def find(name):
        return roost.Function.lookup(f"depot.{name}")
"""

ECHO = "def main(args):\n    print('echoed')\n    return args\n"


def fill(server):
    """Needs a node with the label `storage`."""
    user, own = server.user, f"Bearer {server.token}"
    user.roost("secret", "set", "WORD", "made-up word")
    versions = [
        server.deploy(SHOP.replace("EDITION", edition), "shop")["version"]
        for edition in ("first", "second")
    ]
    calls = _make_calls(server)
    tokens = {
        "invoke": user.json("token", "create", "--app", "shop", "--note", "a till")["token"],
        "revoked": (revoked := user.json("token", "create"))["token"],
    }
    user.roost("token", "revoke", revoked["id"])
    calls["by_token"] = server.request(
        "POST",
        "/v1/functions/shop.echo/calls",
        {"value": "once"},
        {"Authorization": f"Bearer {tokens['invoke']}", "Idempotency-Key": "order-1"},
    ).json["id"]

    user.roost("run", user.write("mover.py", MOVER), "--until-moved")
    (host,) = server.get("/v1/calls?function=mover.__components__")["calls"]
    server.final(host["id"])
    assert server.get(f"/v1/calls/{host['id']}/explain")["moves"]

    depot = _use_depot(server)

    paths = ["/v1/calls?function=shop.echo", "/v1/tokens", "/v1/secrets"]
    paths += [f"/v1/jobs/{job['id']}" for job in server.get("/v1/jobs")["jobs"]]
    paths += [f"/v1/functions/shop.{name}" for name in ("echo", "timely")]
    # The named component's host is still running, so its record will change.
    for call in filter(itemgetter("finished_at"), server.get("/v1/calls?limit=100")["calls"]):
        parts = ["", "/logs", "/explain", *["/result"] * (call["status"] == "succeeded")]
        paths += [f"/v1/calls/{call['id']}{part}" for part in parts]

    wsk = Wsk(server, "team")
    whisk_paths = _use_openwhisk(wsk)
    quota = {"calls_per_minute": 77, "memory_mb": 1024}
    server.request("PATCH", "/v1/namespaces/team", {"weight": 2.5, "openwhisk": quota})
    server.deploy(CLOCK, "clock")
    paths += ["/v1/namespaces", "/v1/apps"]
    commands = ["apps", "apps shop", "calls shop.echo", "functions shop.echo", "token"]
    commands += [f"jobs {depot['job']}"]
    commands += ["secret", "namespace", f"logs {calls['json']}", f"explain {calls['sold_out']}"]
    commands = [f"{line} --json" for line in commands]
    basic = wsk.authorization["Authorization"]
    return {
        "versions": versions,
        "calls": calls,
        "depot": depot,
        "tokens": tokens | {"server": server.token, "team": wsk.token},
        "key": wsk.auth,
        "authorizations": {"server": own, "team": basic},
        "printed": {line: json.loads(user.roost(*line.split()).stdout) for line in commands},
        "replies": {
            "server": {path: ask(server, own, path) for path in paths},
            "team": {path: ask(server, basic, path) for path in whisk_paths},
        },
    }


def queue_calls(server, tokens):
    """Needs a server that has no node."""
    pickled = """
    print(json.dumps({
        "queued_pickle": find("later").spawn(shop.Order("tea", 3)).id,
        "queued_blob": find("later").spawn(b"ab" * 600_000).id,
    }))
    """
    calls = json.loads(server.user.python(CLIENT + pickled).stdout)
    # With an invoke-only token, arguments have an encoding of their own.
    plain = """
    print(find("later").spawn(b"plain").id)
    """
    done = server.user.python(CLIENT + plain, env={"ROOST_TOKEN": tokens["invoke"]})
    calls["queued_plain"] = done.stdout.strip()
    calls["queued_json"] = server.spawn("shop.later", value={"a": [1, None]})
    calls["cancelled"] = server.spawn("shop.later", value=0)
    server.user.roost("cancel", calls["cancelled"])
    by_reference = """
    print(json.dumps({
        "queued_array": find("total").spawn(numpy.full(200_000, 2.0)).id,
        "queued_job": find("total").spawn_map([numpy.ones(2), numpy.ones(3)]).id,
        "delayed": find("stage").options(delay_s=20).spawn().id,
    }))
    """
    server.user.write("queued.json", server.user.python(DEPOT_CLIENT + by_reference).stdout)
    return calls


def _use_depot(server):
    """Stores a job, a reference, a named component, variables and a web app's port."""
    user = server.user
    urls = user.json("deploy", user.write("depot.py", DEPOT), "--env", "STAGE=made-up")["urls"]
    program = """
    job = find("ones").spawn_map([1, 200_000], key="nightly")
    job.wait()
    named = find("counter").spawn()
    named.result()
    given = find("total").spawn(roost.put(numpy.ones(200_000)))
    given.result()
    print(json.dumps({"job": job.id, "named": named.id, "given": given.id}))
    """
    return json.loads(user.python(DEPOT_CLIENT + program).stdout) | {"url": urls["site"]}


def _make_calls(server):
    pickled = """
    list(find("invert").map([1, 0, 4], return_exceptions=True))
    list(find("timely").map(range(2)))
    print(json.dumps({
        "order": find("order").spawn("tea").id,
        "handles": find("handles").spawn().id,
        "sold_out": find("sell").spawn("tea").id,
        "large": find("echo").spawn(b"ab" * 600_000).id,
    }))
    """
    calls = json.loads(server.user.python(CLIENT + pickled).stdout)
    for call_id in calls.values():
        server.final(call_id)
    calls["json"] = server.call("shop.echo", value={"naïve": [1.5, None]})["id"]
    calls["crash"] = server.call("shop.crash")["id"]
    server.call("shop.echo", value="ab" * 600_000)
    binary = {"Content-Type": "application/octet-stream"}
    assert server.request("POST", "/v1/functions/shop.echo/invoke", b"\0\xff", binary).status == 200
    return calls


def _use_openwhisk(wsk):
    wsk.ok("PUT", "packages/tools", {"parameters": pairs({"a": "package"})})
    binding = {"namespace": wsk.namespace, "name": "tools"}
    wsk.ok("PUT", "packages/bound", {"binding": binding, "parameters": pairs({"a": "binding"})})
    wsk.action("tools/echo", ECHO, params={"b": "action"}, limits={"timeout": 30_000})
    archive = zipped({"__main__.py": "def main(args):\n    return {'body': str(len(args) > 0)}\n"})
    wsk.action("page", archive, annotations={"web-export": True})
    wsk.sequence("both", "/_/tools/echo", "/_/page")
    wsk.ok("PUT", "triggers/bell", {"parameters": pairs({"c": "trigger"})})
    wsk.ok("PUT", "rules/ring", {"trigger": "/_/bell", "action": "/_/tools/echo"})
    alarm = {"lifecycleEvent": "CREATE", "triggerName": "/_/bell", "authKey": wsk.auth}
    wsk.result("/whisk.system/alarms/alarm", alarm | {"cron": "30 4 1 1 *"})

    fired = wsk.activation(wsk.ok("POST", "triggers/bell", {}, 202)["activationId"])
    ruled = wsk.activation(json.loads(fired["logs"][0])["activationId"])
    wait_for(lambda: wsk.logs(ruled))
    activations = [fired, ruled, wsk.invoke("both"), wsk.invoke("bound/echo", {"error": "no"}, 502)]
    paths = ["actions", "packages", "triggers", "rules", "limits", "triggers/bell", "rules/ring"]
    paths += [f"actions/{name}" for name in ("tools/echo", "page", "both")]
    paths += ["packages/tools", "packages/bound"]
    paths += [f"activations/{each['activationId']}" for each in activations]
    return ["/api/v1/namespaces", *(f"/api/v1/namespaces/_/{path}" for path in paths)]
