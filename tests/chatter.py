"""An app with two pairs of functions that talk, and what its workers say of where they are."""

from harness import wait_for

APP = """
    import os, time
    import roost

    def whereabouts():
        status = dict(line.split(":", 1) for line in open("/proc/self/status"))
        return [status[f"{kind}_allowed_list"].strip() for kind in ("Cpus", "Mems")]

    def converse(helper):
        for _ in range(5):
            theirs = helper.remote("x" * 50_000)
            time.sleep(0.03)
        return [whereabouts(), theirs]

    @roost.function
    def ann():
        return converse(bob)

    @roost.function
    def bob(data, spin=False):
        if spin:
            child, began_s = os.fork(), time.monotonic()
            while (s := time.monotonic() - began_s) < 0.3 or (
                s < 20 and len(os.sched_getaffinity(0)) == 1
            ):
                pass
            os.waitpid(child, 0) if child else os._exit(0)
        return whereabouts()

    @roost.function
    def cat():
        return converse(dan)

    @roost.function
    def dan(data):
        return whereabouts()

    @roost.function
    def loner():
        return whereabouts()
"""


def talk(server):
    """One round of both pairs. Gives each function's CPUs and memory nodes, from the kernel."""
    records = [server.final(call) for call in [server.spawn("app.ann"), server.spawn("app.cat")]]
    assert [record["error"] for record in records] == [None, None], records
    seen = [where for record in records for where in record["result"]]
    return dict(zip(["app.ann", "app.bob", "app.cat", "app.dan"], seen, strict=True))


def planned(server):
    (node,) = server.get("/v1/nodes")["nodes"]
    return {pin["function"]: [pin["cpus"], pin["mems"]] for pin in node["pins"]}


def talk_until_pinned(server, timeout_s=60):
    """Until all four are in the plan, and are where it says."""

    def cpus(places):
        return {name: where[0] for name, where in places.items()}

    return wait_for(lambda: cpus(seen := talk(server)) == cpus(planned(server)) and seen, timeout_s)
