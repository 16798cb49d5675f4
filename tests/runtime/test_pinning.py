"""Re-pinning on a live server, which is told that this machine's CPUs form two domains."""

import os
import sys
import time
from pathlib import Path
from types import SimpleNamespace as Some

import pytest

from chatter import APP, planned, talk, talk_until_pinned
from dockerd import Dockerd
from harness import needs_two_cores, wait_for
from roost.formats.topologies import read_topology
from roost.host.docker.engine import Engine
from roost.invoker.context import NodeContext
from roost.invoker.decisions import pinning
from roost.invoker.docker.context import DockerContext
from roost.invoker.docker.sandbox import ContainerSandbox
from roost.model.cpusets import format_cpuset
from roost.model.errors import InvalidInput
from roost.model.nodes import NodeInfo, NodeReport
from roost.model.usage import Sample
from roost.server.node.slicing import machine_topology
from runtime.rig import in_event_loop, until

pytestmark = needs_two_cores

CPUS = sorted(os.sched_getaffinity(0))[:2]
BOTH = format_cpuset(CPUS)
IMAGE = "python:{}.{}-slim".format(*sys.version_info)


def describe(file, cpus):
    rows = "".join(f"{cpu},{cpu},{cpu},0,,{cpu},{cpu},{cpu},{cpu}\n" for cpu in cpus)
    file.write_text(f"# CPU,Core,Socket,Node,,L1d,L1i,L2,L3\n{rows}")
    return file


def serve(user, *flags):
    topology = describe(user.folder / "lscpu.txt", CPUS)
    server = user.serve(
        "--topology", topology, *flags, preexec_fn=lambda: os.sched_setaffinity(0, CPUS)
    )
    server.deploy(APP)
    return server


def node_in(folder):
    info = NodeInfo("node", tuple(CPUS), 2, 2**30, 8, 1.0, 1.0)
    topology = read_topology(describe(folder / "lscpu.txt", CPUS))
    return NodeContext(info, None, None, None, None, folder, None, topology=topology)


def check_pins_and_release(server):
    seen = {name: cpus for name, (cpus, _) in talk_until_pinned(server).items()}
    assert (seen["app.ann"], seen["app.cat"]) == (seen["app.bob"], seen["app.dan"])
    assert {seen["app.ann"], seen["app.cat"]} == set(map(str, CPUS))
    assert server.call("app.loner")["result"][0] == BOTH
    assert "app.ann, app.bob" in server.user.roost("nodes").stdout

    burst = [server.spawn("app.bob", data="", spin=True) for _ in range(3)]
    assert [server.final(call)["result"][0] for call in burst] == [BOTH] * 3
    wait_for(lambda: talk(server)["app.ann"][0] == BOTH)
    assert not planned(server).keys() & {"app.ann", "app.bob"}


@pytest.mark.slow
@pytest.mark.parametrize("flags", [[], ["--no-cgroups"]], ids=["default", "plain"])
def test_pairs_get_a_domain_each_until_a_burst(user, flags):
    check_pins_and_release(serve(user, *flags))


@pytest.fixture(scope="module")
def dockerd(network):
    with Dockerd() as dockerd:
        dockerd.make_image(IMAGE)
        yield dockerd


@pytest.mark.slow
def test_containers_are_pinned_and_released(dockerd, user):
    user.env["DOCKER_HOST"] = f"unix://{dockerd.socket}"
    check_pins_and_release(serve(user, "--sandbox", "docker"))


@pytest.mark.slow
@in_event_loop
async def test_a_container_is_weighed_once_it_runs(dockerd, tmp_path):
    engine, node = Engine(str(dockerd.socket)), node_in(tmp_path)
    sandbox = ContainerSandbox(
        DockerContext(node, engine, await engine.info(), "node", None), 1, None
    )
    sandbox.weigh(0.25)
    command = ["python3", "-c", "import time; time.sleep(600)"]
    sandbox.container.id = dockerd.docker("run", "-d", "--network=none", IMAGE, *command).strip()
    sandbox.on_forked(0, None, ())
    await until(lambda: not node.tasks)
    assert (await engine.container(sandbox.container.id))["HostConfig"]["CpuShares"] == 256
    await engine.remove(sandbox.container.id)
    sandbox.weigh(2)
    await until(lambda: not node.tasks)


@in_event_loop
async def test_a_failing_planner_costs_one_warning(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(pinning, "propose", lambda *_: 1 / 0)
    specs = [Some(namespace="n", code=Some(app="app"), function=Some(name=name)) for name in "ab"]
    workers = [Some(id=id(spec), spec=spec, created_s=0.0) for spec in specs]
    samples = {worker.id: Sample.zero(0.0) for worker in workers}
    pinner, report = pinning.Pinner(node_in(tmp_path), samples), NodeReport()

    def beat():
        pinner.note_call("n/app.a", workers[1], 10**6)
        assert pinner.observe(workers, report, ()) == report
        return caplog.messages

    await until(beat)
    later_s = time.monotonic() + 3 * pinning.MIN_INTERVAL_S
    await until(lambda: beat() and time.monotonic() > later_s)
    (warning,) = caplog.messages
    assert "planning failed: ZeroDivisionError" in warning


def test_nodes_of_one_domain_pin_nothing_and_load_no_planner(user):
    server = serve(user, "--nodes", 2, "--keep-alive-s", 60)
    talk(server)
    nodes = server.get("/v1/nodes")["nodes"]
    assert [[domain["cpus"] for domain in node["domains"]] for node in nodes] == [
        [str(cpu)] for cpu in CPUS
    ]
    assert [node["pins"] for node in nodes] == [[], []]
    maps = Path(f"/proc/{server.process.pid}/maps").read_text()
    assert "numpy" not in maps
    assert "metis" not in maps


def test_a_topology_must_list_the_cpus_and_is_cut_down_to_them(tmp_path):
    allowed = sorted(os.sched_getaffinity(0))
    with pytest.raises(InvalidInput, match=f"lacks the CPUs {allowed[0]},"):
        machine_topology(str(describe(tmp_path / "small", allowed[1:])))
    larger = machine_topology(str(describe(tmp_path / "large", [*allowed, 4000])))
    assert [cpu.id for cpu in larger.cpus] == allowed
