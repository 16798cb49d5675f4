"""A cluster's servers and nodes, each with a home of its own."""

import json
import signal

from harness import User, wait_for

KEY = "made-up-key-of-every-cluster-in-the-tests"
APP = """
    @roost.function
    def echo(value=None):
        return value

    @roost.function
    def hold(gate):
        print("before")
        wait_at(gate)
        print("after")
        return "done"

    @roost.function(retries=1)
    def hold_again(gate):
        wait_at(gate)

    @roost.function
    def parent(gate):
        return hold.remote(gate)
"""


class Machines:
    def __init__(self, folder, *flags):
        self.flags = flags
        self._folder = folder
        self._users = {}

    def user(self, name):
        if name not in self._users:
            (self._folder / name).mkdir(exist_ok=True)
            self._users[name] = User(self._folder / name)
            self._users[name].env["ROOST_KEY"] = KEY
        return self._users[name]

    def serve(self, name, *flags, **options):
        return self.user(name).serve("--nodes", 0, *self.flags, *flags, **options)

    def start_node(self, name, *flags, **options):
        user = self.user(name)
        with (user.folder / "server-node.log").open("a") as log:
            return user.start("node", "--json", "--name", name, *flags, stderr=log, **options)

    def joined(self, name, node):
        line = node.stdout.readline()
        assert line, (self.user(name).folder / "server-node.log").read_text()
        assert json.loads(line) == {"name": name}
        return node

    def join(self, server, name, *flags, **options):
        return self.joined(name, self.start_node(name, "--join", ticket(server), *flags, **options))

    def close(self):
        for user in self._users.values():
            for process in user._processes:
                process.send_signal(signal.SIGCONT)
        # Nodes were started last, and stop quickest while they have a controller.
        for user in reversed(self._users.values()):
            user.close()


def ticket(server, **settings):
    reply = server.request("POST", "/v1/tickets", settings)
    assert reply.status == 201, reply.body
    return reply.json["ticket"]


def statuses(server):
    """Empty while no controller leads."""
    try:
        reply = server.request("GET", "/v1/nodes")
    except OSError:
        return {}
    return {node["name"]: node["status"] for node in reply.json.get("nodes", ())}


def leads(server):
    try:
        return server.request("GET", "/v1/nodes").json.get("controllers", [None])[0] == server.url
    except OSError:
        return False


def wait_until_ready(server, *names):
    wait_for(lambda: all(statuses(server).get(name) == "ready" for name in names))
