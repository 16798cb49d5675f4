"""`roost node --address` and `--shares`, in a real cluster."""

import pytest

from cluster.machines import APP, Machines
from daemons import Nats
from runtime.support import deploy_app

pytestmark = pytest.mark.slow


def test_a_node_moves_large_values_over_its_addresses(network, tmp_path):
    with Nats(tmp_path / "nats") as nats:
        machines = Machines(tmp_path, "--bus", nats.url)
        try:
            head, stranger = machines.serve("head"), machines.user("stranger")
            for flags, cause in (
                (("--address", "203.0.113.9"), "not an address of this machine"),
                (("--shares", "disk"), "cpu, network, both or off"),
            ):
                assert cause in stranger.roost("node", *flags, status=2).stderr
            paths = ("--address", "127.0.0.2", "--address", f"127.0.0.3={head.url}")
            machines.join(head, "node", *paths, "--shares", "network")
            deploy_app(head, "app", APP)
            value = "".join(map(str, range(400_000)))
            assert head.call("app.echo", value=value)["status"] == "succeeded"
            with open("/proc/thread-self/net/tcp") as table:
                own_ends = {line.split()[1].partition(":")[0] for line in table}
            assert {"0200007F", "0300007F"} <= own_ends
        finally:
            machines.close()
