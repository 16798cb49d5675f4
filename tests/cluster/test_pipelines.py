"""Pipelines over real nodes: what is copied, and what the end of a node or a controller costs."""

import signal
from contextlib import suppress

import pytest

from cluster.machines import Machines, wait_until_ready
from harness import wait_for

pytestmark = pytest.mark.long

SIZE_BYTES = 3_000_000
APP = f"""
    import os, time
    import roost

    def wait_at(gate):
        open(gate + ".reached", "w").close()
        while not os.path.exists(gate):
            time.sleep(0.02)

    # Without a record of its payloads no timer has its result stored, however slow the test is.
    @roost.function(labels=["maker"], retries=1, keep_payloads=False)
    def make(gate, byte):
        wait_at(gate)
        return bytes([byte]) * {SIZE_BYTES}

    @roost.function(labels=["maker"])
    def keep(byte):
        return bytes([byte]) * {SIZE_BYTES}

    @roost.function(labels=["maker"], retries=1)
    def add_here(gate, data):
        wait_at(gate)
        return sum(data)

    @roost.function(labels=["taker"])
    def add_there(gate, data):
        wait_at(gate)
        return sum(data)
"""
CLIENT = """
import os, roost
make, keep, taker = (roost.Function.lookup(f"app.{{n}}") for n in ("make", "keep", {taker!r}))
made = make.spawn(os.path.abspath("first"), 2)
print(made.id, taker.spawn(os.path.abspath("last"), made.ref).id)
"""


@pytest.fixture
def machines(nats, tmp_path):
    machines = Machines(tmp_path, "--bus", nats.url)
    yield machines
    machines.close()


def begin(machines, taker):
    """A controller, the maker's node, and the ids of a provisional call and of its taker."""
    head = machines.serve("head")
    node = machines.join(head, "left", "--label", "maker")
    wait_until_ready(head, "left")
    head.user.write("app.py", APP)
    head.user.roost("deploy", "app.py")
    made, taken = head.user.python(CLIENT.format(taker=taker)).stdout.split()
    head.user.write("first", "")
    return head, node, made, taken


def large_files(user):
    """The inode of each, by path."""
    found = {}
    for path in user.home.rglob("blobs/*"):
        # It may be renamed or deleted at any moment.
        with suppress(FileNotFoundError):
            if (status := path.stat()).st_size >= SIZE_BYTES:
                found[path] = status.st_ino
    return found


def reach_last(head):
    wait_for((head.user.folder / "last.reached").exists)


@pytest.mark.parametrize("taker", ["add_here", "add_there"])
def test_an_intermediate_result_never_reaches_the_controller(machines, taker):
    head, _, made, taken = begin(machines, taker)
    machines.join(head, "right", "--label", "taker")
    reach_last(head)
    assert head.get(f"/v1/calls/{made}")["status"] == "running"
    assert not large_files(head.user)
    head.user.write("last", "")
    assert head.final(taken)["result"] == 2 * SIZE_BYTES
    assert head.get(f"/v1/calls/{made}")["intermediate"]
    wait_for(lambda: not large_files(machines.user("left")))


@pytest.mark.parametrize("taker", ["add_here", "add_there"])
def test_a_node_that_dies_in_a_pipeline_loses_no_final_result(machines, taker):
    head, node, made, taken = begin(machines, taker)
    lookup = "import roost; keep = roost.Function.lookup('app.keep'); "
    kept = head.user.python(lookup + "print(keep.spawn(7).id)").stdout.strip()
    assert head.final(kept)["status"] == "succeeded"
    wait_for(lambda: len({*large_files(machines.user("left")).values()}) == 2)
    node.kill()
    node.wait()
    for path in large_files(machines.user("left")):
        path.unlink()
    # Under the same name, so that its loss is known at once.
    machines.join(head, "left", "--label", "maker", "--label", "taker")
    head.user.write("last", "")
    assert head.final(taken)["result"] == 2 * SIZE_BYTES
    assert head.final(made)["attempts"] == 2
    head.user.python(f"import roost; assert roost.Call.from_id({kept!r}).result()[-1] == 7")


@pytest.mark.parametrize("which", ["controller", "node"])
def test_a_restart_that_spares_the_result_does_not_run_its_call_again(machines, which):
    head, node, made, taken = begin(machines, "add_there")
    wait_for(lambda: large_files(machines.user("left")))
    if which == "controller":
        head.stop(signal.SIGKILL)
        head = machines.serve("head", "--port", head.url.rpartition(":")[2])
    else:
        node.terminate()
        node.wait()
    head.user.write("last", "")
    machines.join(head, "right", "--label", "taker")
    assert head.final(taken)["result"] == 2 * SIZE_BYTES
    assert (head.final(made)["status"], head.final(made)["attempts"]) == ("succeeded", 1)


def test_arguments_that_nodes_have_fetched_are_deleted_with_their_records(machines):
    head = machines.serve("head", "--max-store-gb", 0.02)
    machines.join(head, "right", "--label", "taker")
    head.deploy(APP)
    head.user.python(f"""
        import os, roost
        open("open", "w").close()
        add = roost.Function.lookup("app.add_there")
        for byte in range(16):
            data = bytes([byte]) * {SIZE_BYTES}
            add.remote(os.path.abspath("open"), roost.put(data) if byte % 2 else data)
    """)
    wait_for(lambda: len(list((head.user.home / "blobs").iterdir())) < 10)
