"""5,000 calls through a whole cluster while its parts die. Every machine has its own namespace."""

import signal
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import roost
from cluster.machines import Machines, leads, statuses, wait_until_ready
from cluster.switch import Switch
from daemons import Nats, Postgres, cluster_of
from harness import wait_for
from runtime.support import deploy_app

CALLS_PER_FAULT = 1000
CALLS_PER_S = 80
RESUME_WITHIN_S = 15

APP = """
    @roost.function
    def work(number, effects):
        with open(effects, "a") as file:
            print(number, file=file)
        time.sleep(0.15)
        return number

    @roost.function(retries=5)
    def probe():
        pass

    @roost.function(schedule="* * * * * *")
    def tick():
        pass
"""

WITH_WRONG_CLOCK = """
import time
true_ns = time.time_ns
time.time_ns = lambda: true_ns() + {} * 10**9
time.time = lambda: time.time_ns() / 1e9
from roost.cli.main import main
main()
"""


class Cluster:
    def __init__(self, switch, folder):
        hosts = [switch.host() for _ in range(3)]
        self.nats = cluster_of(
            [Nats(folder / h.address, host=h.address, prefix=h.prefix) for h in hosts]
        )
        for server in self.nats:
            switch.enter_context(server)
        host = switch.host()
        self.postgres = switch.enter_context(Postgres(host=host.address, prefix=host.prefix))
        bus = ",".join(server.url for server in self.nats)
        self.machines = Machines(folder, "--bus", bus, "--store", self.postgres.url)
        switch.callback(self.machines.close)
        self._clocks_s = {"c1": 0, "c2": -5, "n1": 3600, "n2": -3600, "n3": 0}
        self.hosts = {name: switch.host() for name in self._clocks_s}
        self.servers = {name: self.serve(name) for name in ("c1", "c2")}
        self.nodes = {
            name: self.machines.join(self.leader, name, command=self._command(name))
            for name in ("n1", "n2", "n3")
        }

    @property
    def leader(self):
        return wait_for(lambda: next(filter(leads, self.servers.values()), None), 60)

    def serve(self, name):
        flags = ("--host", self.hosts[name].address, "--port", 7667)
        return self.machines.serve(name, *flags, command=self._command(name))

    # Each fault yields once it has struck, and then mends what it broke.

    def kill_a_node(self):
        self.nodes["n1"].kill()
        yield
        wait_for(lambda: "n1" not in statuses(self.leader))
        self.nodes["n1"] = self.machines.start_node("n1", command=self._command("n1"))

    def kill_the_leading_controller(self):
        (name,) = [name for name, server in self.servers.items() if leads(server)]
        self.servers[name].stop(signal.SIGKILL)
        yield
        self.servers[name] = self.serve(name)

    def kill_the_nats_leader(self):
        (account,) = self.nats[0].jetstream_state()["account_details"]
        leaders = {
            each["name"][-2:]: each["cluster"]["leader"] for each in account["stream_detail"]
        }
        # That of the results' stream, and so one through which calls pass.
        (victim,) = [server for server in self.nats if server.name == leaders["up"]]
        victim.stop(signal.SIGKILL)
        yield
        victim.start()

    def restart_postgresql(self):
        self.postgres.stop()
        self.postgres.start()
        yield

    def cut_off_a_node(self):
        self.hosts["n2"].cut_off()
        yield
        wait_for(lambda: "n2" not in statuses(self.leader))
        self.hosts["n2"].plug_in()

    def _command(self, name):
        launcher = WITH_WRONG_CLOCK.format(self._clocks_s[name])
        return [*self.hosts[name].prefix, sys.executable, "-c", launcher]


def send(work, numbers, effects, acknowledged):
    """Odd numbers may be retried."""
    began_s = time.monotonic()

    def one(place, number):
        time.sleep(max(0, began_s + place / CALLS_PER_S - time.monotonic()))
        acknowledged[number] = work.options(retries=3 * (number % 2)).spawn(number, effects)

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(one, range(len(numbers)), numbers))


def records_of(server, function):
    records, before = [], ""
    while page := server.get(f"/v1/calls?function={function}&limit=2000{before}")["calls"]:
        records += page
        before = f"&before={page[-1]['id']}"
    return records


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_no_call_is_lost_or_run_twice_and_service_resumes(network, tmp_path, monkeypatch):
    effects, acknowledged, outcomes, resumed_s = str(tmp_path / "effects"), {}, {}, {}
    with Switch() as switch, ThreadPoolExecutor(1) as sender:
        cluster = Cluster(switch, tmp_path)
        deploy_app(cluster.leader, "app", APP)
        monkeypatch.setenv("ROOST_URL", ",".join(s.url for s in cluster.servers.values()))
        monkeypatch.setenv("ROOST_TOKEN", cluster.leader.token)
        work, probe = roost.Function.lookup("app.work"), roost.Function.lookup("app.probe")
        faults = [
            cluster.kill_a_node, cluster.kill_the_leading_controller, cluster.kill_the_nats_leader,
            cluster.restart_postgresql, cluster.cut_off_a_node,
        ]  # fmt: skip
        for index, fault in enumerate(faults):
            wait_until_ready(cluster.leader, *cluster.nodes)
            numbers = range(index * CALLS_PER_FAULT, (index + 1) * CALLS_PER_FAULT)
            sending = sender.submit(send, work, numbers, effects, acknowledged)
            wait_for(lambda n=numbers[200]: n in acknowledged)
            struck_s = time.monotonic()
            next(steps := fault())
            # Several, since one could slip through before the fault has its effect.
            for _ in range(10):
                probe.remote()
            resumed_s[fault.__name__] = round(time.monotonic() - struck_s, 1)
            next(steps, None)
            sending.result()
            outcomes |= {number: outcome_of(acknowledged[number]) for number in numbers}
        wait_until_ready(cluster.leader, *cluster.nodes)
        records = records_of(cluster.leader, "app.work")
        firings = Counter(each["scheduled_at"] for each in records_of(cluster.leader, "app.tick"))

    print("Resumed after, in seconds:", resumed_s, Counter(outcomes.values()))
    # One record for each call, and still what its caller was told.
    assert sorted((each["id"], each["status"]) for each in records) == sorted(
        (call.id, "succeeded" if outcomes[number] == "result" else "failed")
        for number, call in acknowledged.items()
    )
    assert len(records) == len(faults) * CALLS_PER_FAULT
    runs = Counter(map(int, Path(effects).read_text().split()))
    for number, outcome in outcomes.items():
        if number % 2:
            assert outcome == "result" and runs[number] >= 1
        else:
            assert (outcome, runs[number]) in (("result", 1), ("node_lost", 0), ("node_lost", 1))
    assert "node_lost" in outcomes.values() and max(runs.values()) > 1
    assert max(firings.values()) == 1
    assert max(resumed_s.values()) <= RESUME_WITHIN_S


def outcome_of(call):
    try:
        call.result(60)
    except roost.RemoteError as error:
        return error.kind
    return "result"
