"""With no option set, nodes in network namespaces of their own find each other."""

from pathlib import Path

import pytest

from cluster.machines import Machines, wait_until_ready
from cluster.switch import Switch, ip
from daemons import Nats
from harness import COMMAND

pytestmark = pytest.mark.long

SIZE_BYTES = 30_000_000
APP = f"""
import numpy, roost

@roost.function(labels=["own"])
def make(seed):
    return numpy.full({SIZE_BYTES}, seed, numpy.uint8)
""" + "".join(
    f"""
@roost.function(labels=["{name}"])
def last_{name}(data):
    return int(data[-1])
"""
    for name in "abc"
)
CLIENT = """
import roost
(ref,) = roost.Function.lookup("app.make").spawn_map([{seed}]).refs()
calls = [roost.Function.lookup(f"app.last_{{name}}").spawn(ref) for name in {names!r}]
assert {{call.result() for call in calls}} == {{{seed}}}
"""


def sent_bytes(pid, device):
    rows = (line.split() for line in Path(f"/proc/{pid}/net/dev").read_text().splitlines())
    return next(int(row[9]) for row in rows if row[0] == f"{device}:")


def test_a_value_spreads_from_a_servers_own_node_and_past_dropped_packets(network, tmp_path):
    with Switch() as switch, Nats(tmp_path / "nats", host="10.99.0.1") as nats:
        machines = Machines(tmp_path, "--bus", nats.url)
        try:
            head = machines.serve("head", "--host", "10.99.0.1", "--nodes", 1, "--label", "own")
            hosts = {name: switch.host() for name in "abc"}
            nodes = {
                name: machines.join(head, name, "--label", name, command=[*host.prefix, *COMMAND])
                for name, host in hosts.items()
            }
            wait_until_ready(head, *nodes)
            head.user.write("app.py", APP)
            head.user.roost("deploy", "app.py")

            def copies_sent(seed, names):
                ends = [(head.process.pid, "switch"), *((n.pid, "eth0") for n in nodes.values())]
                before = [sent_bytes(*end) for end in ends]
                head.user.python(CLIENT.format(seed=seed, names=names))
                moved = (sent_bytes(*end) - was for end, was in zip(ends, before, strict=True))
                return [round(each / SIZE_BYTES) for each in moved]

            from_head, *from_nodes = copies_sent(1, "abc")
            assert (from_head, sorted(from_nodes)) == (1, [0, 1, 1])

            # Whatever either sends to the other now vanishes.
            for own, other in ("ab", "ba"):
                nobody = ("lladdr", "02:00:00:00:00:01", "dev", "eth0")
                ip("neighbour", "replace", hosts[other].address, *nobody, prefix=hosts[own].prefix)
            assert copies_sent(2, "ab") == [2, 0, 0, 0]
        finally:
            machines.close()
