"""To the SDK and the commands, a stop by SIGTERM and a restart are only a pause."""

import signal
import sys
from collections import Counter

import pytest

from harness import wait_for
from runtime.support import Gate, deploy_app, result, status, write_app

pytestmark = pytest.mark.long

APP = """
    @roost.function
    def hold(gate):
        wait_at(gate)
        return "held"

    @roost.function
    def note(gate, number, ballast=b""):
        with open(gate + ".visits", "a") as visits:
            print(number, file=visits)
        return number

    @roost.function(max_workers=1)
    def quick(gate=None):
        if gate:
            wait_at(gate)
"""

# Each way of calling goes on from before the stop until after the restart.
CLIENT = """
    import itertools
    from concurrent.futures import ThreadPoolExecutor

    effects, started, restarted = sys.argv[1:]
    note = roost.Function.lookup("app.note")

    def numbers(way):
        for count in itertools.count():
            if count == 3:
                visit(started)
            if count > 3 and os.path.exists(restarted + ".open"):
                return
            sent.append(way * 10**6 + count)
            yield way * 10**6 + count
            time.sleep(0.01)

    async def awaited(each):
        return [await note.remote_async(effects, number) for number in each]

    async def mapped(each):
        return [number async for number in note.map_async(itertools.repeat(effects), each)]

    def spawned(number):
        call = roost.Function.lookup("app.note").spawn(effects, number)
        call.status()
        return call.result()

    ways = [
        lambda each: list(note.map(itertools.repeat(effects), each)),
        lambda each: [note.remote(effects, number) for number in each],
        lambda each: [note.remote(effects, number, bytes(1_100_000)) for number in each],
        lambda each: [spawned(number) for number in each],
        lambda each: asyncio.run(awaited(each)),
        lambda each: asyncio.run(mapped(each)),
    ]
    sent = []
    with ThreadPoolExecutor(len(ways)) as pool:
        running = [pool.submit(way, numbers(index)) for index, way in enumerate(ways)]
        assert sorted(number for each in running for number in each.result()) == sorted(sent)
    print(*sent)
"""
WAYS = 6

PROGRAM = """
    @roost.function
    def say(text, gate=None):
        if gate:
            wait_at(gate)
        print(text, os.environ["STAGE"])

    def main(gate: str = "", restarted: str = ""):
        say.remote("during", gate)
        if restarted:
            wait_at(restarted)
        say.remote("after")
        print("main")
        say.spawn("last")
"""


def begin_to_stop(server):
    server.process.send_signal(signal.SIGTERM)
    wait_for(lambda: "draining" in server.log.read_text())


def refusals(server, code):
    lines = server.request("GET", "/metrics").body.decode().splitlines()
    return sum(float(e.split()[-1]) for e in lines if "refus" in e and f'"{code}"' in e)


def output_of(process):
    stdout, stderr = process.communicate(timeout=60)
    assert process.returncode == 0, stderr
    return stdout


def start_client(user, restarted, **options):
    effects, started = Gate(user.folder / "effects"), Gate(user.folder / "started")
    script = write_app(user, "client", CLIENT)
    client = user.start(script, effects, started, restarted, command=[sys.executable], **options)
    started.reached(WAYS)
    return client, effects


def check_client(client, effects, server):
    assert Counter(map(int, output_of(client).split())) == Counter(effects.visits)
    jobs = server.get("/v1/jobs")["jobs"]
    assert len(jobs) == 2 and not any(job["cancelled"] or job["failed"] for job in jobs)


def test_every_way_of_calling_outlasts_a_restart(user, gate, other_gate):
    server = user.serve()
    deploy_app(server, "app", APP)
    waiting = user.start("call", "app.hold", f'{{"gate": "{gate}"}}')
    gate.reached()
    client, effects = start_client(user, other_gate)
    begin_to_stop(server)
    refused = server.request("POST", "/v1/functions/app.quick/calls", {})
    assert refused.status == 503 and refused.headers["Retry-After"]
    assert refused.json["error"]["stopping"]
    wait_for(lambda: refusals(server, 429) > 2 * WAYS)
    gate.open()
    assert server.process.wait(60) == 0
    server = user.serve()
    other_gate.open()
    assert output_of(waiting) == '"held"\n'
    check_client(client, effects, server)


def test_runs_and_deploys_outlast_a_restart(user, gate, other_gate):
    server = user.serve()
    program = write_app(user, "program", PROGRAM)
    run = ("run", "--env", "STAGE=test", program)
    under_way = user.start(*run, "--gate", gate, "--restarted", other_gate)
    gate.reached()
    importing = Gate(user.folder / "importing")
    slow = write_app(user, "slow", f"{APP}\n    wait_at({importing!r})")
    deploy = user.start("deploy", slow)
    importing.reached()
    begin_to_stop(server)
    late = user.start(*run)
    wait_for(lambda: refusals(server, 503))
    gate.open()
    assert server.process.wait(60) == 0
    importing.open()
    server = user.serve()
    other_gate.open()
    for process in (under_way, late):
        assert output_of(process).startswith("during test\nafter test\nmain\nlast test\n")
    output_of(deploy)
    assert result(server.call("slow.quick")) is None


def test_calls_that_a_worker_had_not_begun_run_after_the_restart(user, gate):
    server = user.serve("--drain-s", 0)
    deploy_app(server, "app", APP)
    # Known to be quick, they travel in batches.
    source = f"""
        import roost
        quick = roost.Function.lookup("app.quick")
        list(quick.map([None] * 500))
        results = quick.map([{gate!r}] + [None] * 50, return_exceptions=True)
        print(*(getattr(each, "kind", each) for each in results))
    """
    client = user.start(user.write("client.py", source), command=[sys.executable])
    gate.reached()
    assert server.stop() == 0
    user.serve()
    assert output_of(client).split() == ["node_lost"] + ["None"] * 50


def test_callers_outlast_the_restart_of_a_leader_with_nodes_of_its_own(machines, gate, other_gate):
    user = machines.user("server")
    server = user.serve(*machines.flags)
    deploy_app(server, "app", APP)
    held = server.spawn("app.hold", gate=gate)
    gate.reached()
    client, effects = start_client(user, other_gate)
    begin_to_stop(server)
    assert status(server, held) == "running"
    gate.open()
    assert server.process.wait(60) == 0
    server = user.serve(*machines.flags)
    other_gate.open()
    assert result(server.final(held)) == "held"
    check_client(client, effects, server)
