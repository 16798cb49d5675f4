"""`roost router` on real routes and queues, in a network namespace with no way out."""

import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from ipaddress import ip_network

import pytest

from daemons import own_network, program
from roost.cli.cluster.router import router
from roost.host.network.routes import Route
from roost.model.errors import InvalidInput, NotFound

NETWORK = "10.9.0.0/16"
HOPS = "nexthop via 10.1.0.2 weight 3 nexthop via 10.2.0.2 dev out2 onlink weight 2"


def run(name, words):
    return subprocess.check_output([program(name), *words.split()], text=True)


def routes():
    return run("ip", "-d route show table all") + run("ip", "-d -6 route show table 1000")


@pytest.fixture
def network(tmp_path, monkeypatch):
    """Two hops, of which the first is slow. Packets end at the far ends of their cables."""
    monkeypatch.setenv("ROOST_HOME", str(tmp_path))
    with own_network():
        for n, rate in ((1, "100kbit"), (2, "1gbit")):
            lines = f"""
                link add out{n} type veth peer end{n}
                link set out{n} addrgenmode none
                link set end{n} addrgenmode none
                link set out{n} up
                link set end{n} up
                address add 10.{n}.0.1/24 dev out{n}
                address add fd0{n}::1/64 dev out{n} nodad
                neighbour add 10.{n}.0.2 lladdr 02:00:00:00:00:01 dev out{n}
            """
            subprocess.run([program("ip"), "-b", "-"], input=lines, text=True, check=True)
            run("tc", f"qdisc add dev out{n} root tbf rate {rate} burst 100k limit 1m")
        run("ip", "route add fd09::/64 table 1000 mtu 1300 nexthop via fd01::2 nexthop via fd02::2")
        run("ip", f"route add {NETWORK} proto static metric 7 src 10.1.0.1 mtu 1400 {HOPS}")
        run("ip", f"route add {NETWORK} metric 9 via 10.1.0.2")
        yield


class Agent(subprocess.Popen):
    def __init__(self):
        command = [sys.executable, "-m", "roost", "router", NETWORK, "--json"]
        super().__init__(command, stdout=subprocess.PIPE, text=True)

    def __exit__(self, *details):
        self.kill()
        super().__exit__(*details)

    def weights_when(self, event):
        line = next(each for each in map(json.loads, self.stdout) if each["event"] == event)
        return [hop["weight"] for hop in line["hops"]]


def congest():
    with socket.socket(type=socket.SOCK_DGRAM) as link:
        link.setblocking(False)
        link.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 2**20)
        for _ in range(400):
            with suppress(BlockingIOError):
                link.sendto(bytes(1200), ("10.1.0.2", 9))


def weights():
    return Route(ip_network(NETWORK), 254).weights


@pytest.mark.parametrize(("destination", "table"), [(NETWORK, 254), ("fd09::/64", 1000)])
def test_only_the_weights_of_a_route_change(network, destination, table):
    before, route = routes(), Route(ip_network(destination), table)
    original = route.weights
    route.set_weights([256, 17])
    assert Route(ip_network(destination), table).weights == [256, 17]
    assert "weight 256" in routes()
    route.set_weights(original)
    assert routes() == before


def test_routes_that_it_cannot_balance_are_refused(network):
    run("ip", "route add 10.8.0.0/16 nexthop via 10.1.0.2 nexthop via 10.1.0.3")
    run("tc", "qdisc del dev out2 root")
    for destination, cause in (
        ("10.9.0.1/16", "is like"),
        ("default", "no route"),
        ("10.1.0.0/24", "only one"),
        ("10.8.0.0/16", "one device"),
        (NETWORK, "out2 has no queue"),
    ):
        with pytest.raises((InvalidInput, NotFound), match=cause):
            router(destination)


@pytest.mark.slow
def test_weight_leaves_a_congested_hop_and_comes_back_on_exit_and_after_a_crash(network, tmp_path):
    before = routes()
    for ending in (signal.SIGTERM, signal.SIGKILL):
        with Agent() as agent:
            assert agent.weights_when("started") == [3, 2]
            with pytest.raises(InvalidInput, match="another"):
                router(NETWORK, restore=True)
            congest()
            slow, fast = agent.weights_when("moved")
            assert slow / fast < 3 / 2
            assert routes() != before
            agent.send_signal(ending)
            if agent.wait() != 0:
                assert ending == signal.SIGKILL
                assert routes() != before
                router(NETWORK, restore=True)
        assert routes() == before
        assert not [name for name in os.listdir(tmp_path / "router") if "json" in name]


@pytest.mark.slow
def test_weights_that_someone_else_has_set_since_a_crash_stay(network):
    with Agent() as agent:
        agent.weights_when("started")
        congest()
        agent.weights_when("moved")
    Route(ip_network(NETWORK), 254).set_weights([5, 6])
    router(NETWORK, restore=True)
    assert weights() == [5, 6]
