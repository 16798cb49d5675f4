"""Named components, on one server and in a cluster."""

import signal
import sys
import textwrap

import pytest

from cluster.machines import wait_until_ready
from harness import wait_for

pytestmark = pytest.mark.long

APP = """
import asyncio, os, signal, threading
from concurrent.futures import ThreadPoolExecutor
import pytest, roost

@roost.component
class Counter:
    def __init__(self, start=0):
        self.total = int(start)

    def add(self, n=1):
        self.total += n
        return self.total

    def release(self):
        return {release}

    def twice(self, own):
        own.add()
        return own.add(), self

    def crash(self):
        os.kill(os.getpid(), signal.SIGKILL)

@roost.component
class Mailbox:
    def __init__(self):
        self.queue = asyncio.Queue()

    async def take(self):
        return await self.queue.get()

    def put(self, item):
        self.queue.put_nowait(item)

    def checkpoint(self):
        raise NotImplementedError("no way")

    def restore(self, state): ...

    crash = Counter.crash

visits = Counter.options(name="visits")(100)

@roost.function
def visit(counter=None):
    return (counter or visits).add()

def main():
"""


def run(user, body, release=1, **options):
    source = APP.format(release=release) + textwrap.indent(textwrap.dedent(body), "    ")
    return user.roost("run", user.write("app.py", source), **options)


def listed(server):
    return {each["name"]: each for each in server.get("/v1/components")["components"]}


def test_programs_and_functions_share_one_component_with_its_first_code(server):
    run(
        server.user,
        """
        with ThreadPoolExecutor(4) as pool:
            made = list(pool.map(lambda _: Counter.options(name="hits")(5), range(4)))
        hits = made[0]
        assert sorted(visit.map(made)) == [6, 7, 8, 9] and visit.remote() == 101
        assert hits.twice(hits) == (11, hits)
        spawned = hits.add.spawn(10)
        assert hits.total == 21 == spawned.result() and roost.where(hits) == "node-1"
        with pytest.raises(TypeError, match="unsupported operand"):
            hits.add("x")
        with pytest.raises(ValueError, match="invalid literal"):
            Counter.options(name="bad")("x")
        assert Counter.options(name="bad")(1).add() == 2

        async def exchange(box):
            taking = asyncio.gather(box.take(), box.take())
            box.put.spawn(1), box.put.spawn(2)
            return sorted(await taking)

        assert asyncio.run(exchange(Mailbox.options(name="box")())) == [1, 2]
        with pytest.raises(roost.InvalidInput, match="only a named component"):
            Mailbox()
        with roost.inline():
            assert visit.remote(Counter.options(name="hits")()) == 1
        """,
    )
    # A constructor has raised above.
    wait_for(lambda: server.causes() == {"checkpoint", "exception"})
    run(
        server.user,
        """
        hits = Counter.options(name="hits")(0)
        assert (hits.add(), Counter.lookup("hits").release()) == (22, 1)
        with pytest.raises(roost.InvalidInput, match="is a Counter"):
            Mailbox.lookup("hits")
        assert [each.name for each in roost.named_components()] == ["bad", "box", "hits", "visits"]
        roost.free("hits")
        Counter.options(name="hits")()
        with pytest.raises(roost.NotFound, match="has been removed"):
            hits.add()
        assert hits.release() == 2

        box = Mailbox.lookup("box")
        for call in box.crash, box.crash:
            with pytest.raises(roost.RemoteError, match="no checkpoint: NotImplementedError"):
                call()
        """,
        release=2,
    )
    assert "box --delete" in server.user.roost("components").stdout
    assert server.causes() == {"component_lost"}
    server.user.roost("components", "box", "--delete")
    assert "box" not in listed(server)


def test_it_outlasts_an_embedded_server_and_resumes_after_a_crash(user):
    first = run(user, "print(Counter.options(name='hits')().add(7))")
    assert "1 named component will" in first.stderr
    run(
        user,
        """
        hits = Counter.lookup("hits")
        assert hits.total == 7
        with pytest.raises(roost.RemoteError, match="as it was at its checkpoint"):
            hits.crash()
        assert hits.add() == 8
        """,
    )


def test_it_survives_its_controller_and_resumes_after_its_node(machines):
    first = machines.serve("first")
    nodes = {name: machines.join(first, name) for name in ("a", "b")}
    run(first.user, "Mailbox.options(name='box')().put(1); Counter.options(name='hits')().add(5)")
    hosts = {name: each["call"] for name, each in listed(first).items()}
    second = machines.serve("second")
    first.stop(signal.SIGKILL)
    wait_until_ready(second, "a", "b")
    # The mailbox has no checkpoint, so its host must have lived on.
    run(second.user, "assert Mailbox.lookup('box').take.spawn().result() == 1")
    assert {name: each["call"] for name, each in listed(second).items()} == hosts

    before = listed(second)["hits"]
    second.request("PUT", f"/v1/nodes/{before['node']}/drain")
    run(second.user, "assert Counter.lookup('hits').add() == 6")
    wait_for(lambda: listed(second)["hits"]["node"] != before["node"])
    run(second.user, "assert Counter.lookup('hits').add() == 7")
    second.request("DELETE", f"/v1/nodes/{before['node']}/drain")

    taken_at = listed(second)["hits"]["checkpoint_at"]
    run(second.user, "Counter.lookup('hits').total = 50")
    wait_for(lambda: listed(second)["hits"]["checkpoint_at"] != taken_at)
    nodes[listed(second)["hits"]["node"]].kill()
    wait_for(lambda: listed(second)["hits"]["losses"], 60)
    run(
        second.user,
        """
        hits = Counter.lookup("hits")
        with pytest.raises(roost.RemoteError, match="was lost") as lost:
            hits.add()
        assert lost.value.kind == "node_lost" and hits.total in (7, 50)
        """,
    )


def test_a_plain_script_sends_its_classes_along(user):
    script = user.write(
        "script.py",
        """
        import dataclasses, roost

        @dataclasses.dataclass
        class Item:
            number: int

        @roost.component
        class Shelf(dict):
            def add(self, item):
                self[len(self)] = item
                return item

        @roost.function
        def stock():
            return Shelf.options(name="shelf")().add(Item(2))

        assert stock.remote() == Item(2)
        assert Shelf.options(name="other")().add(Item(1)) == Item(1)
        print(len(Shelf.lookup("shelf")), Shelf.lookup("other")[0])
        """,
    )
    for count in (1, 2):
        ran = user.roost(script, command=[sys.executable])
        assert ran.stdout == f"{count} Item(number=1)\n"
        assert "2 named components" in ran.stderr
