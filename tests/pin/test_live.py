"""`roost pin` against a real engine."""

import json
import os
import signal
import sys
from pathlib import Path

import pytest

from daemons import own_network, program
from dockerd import Dockerd
from harness import wait_for

pytestmark = pytest.mark.long

IMAGE = "talker"
TALKER = ["python3", "/talker.py"]
SHOP = {
    "web": "kept db 400 20000",
    "db": "serve",
    "jobs": "short cache 300 5000",
    "cache": "serve",
}


@pytest.fixture(scope="module")
def daemon():
    with own_network(), Dockerd() as daemon:
        talker = Path(__file__).with_name("talker.py").read_text()
        daemon.make_image(IMAGE, files={"/talker.py": talker})
        yield daemon


@pytest.fixture
def engine(daemon, user):
    user.env |= daemon.env
    yield daemon
    if left := daemon.docker("ps", "-aq").split():
        daemon.docker("rm", "-f", *left)


@pytest.fixture
def two_cpus():
    if not {0, 1} <= os.sched_getaffinity(0):
        pytest.skip("needs CPUs 0 and 1")


def start(engine, name, words, *flags):
    engine.docker("run", "-d", "--name", name, *flags, IMAGE, *TALKER, *words.split())


def sleeper(engine, name, *flags):
    engine.docker("run", "-d", "--name", name, "--network", "none", *flags, IMAGE, "sleep", 600)


def await_ready(engine, *names, times=1):
    for name in names:
        wait_for(lambda name=name: engine.docker("logs", name).count("ready") == times)


def talk(engine, *names):
    """What each of these clients says that it has sent and received."""

    def reports(name):
        return [line for line in engine.docker("logs", name).splitlines() if "{" in line]

    earlier = {name: len(reports(name)) for name in names}
    engine.docker("kill", "-s", "USR1", *names)
    return [json.loads(wait_for(lambda n=name: reports(n)[earlier[n] :])[0]) for name in names]


def begin_watch(user, *words):
    process = user.start("pin", "watch", "--json", "--duration", "10m", *words)
    assert "Watching" in (line := process.stderr.readline()), line
    return process


def end_watch(process, number=signal.SIGINT):
    process.send_signal(number)
    stdout, stderr = process.communicate(timeout=60)
    assert process.returncode == 0, stderr
    run = json.loads(stdout)
    return run, {(edge["caller"], edge["callee"]): edge for edge in run["edges"]}


def taps(engine, name):
    """The packet sockets in a container's network namespace that are bound to all protocols."""
    pid = engine.docker("inspect", "-f", "{{.State.Pid}}", name).strip()
    lines = Path(f"/proc/{pid}/net/packet").read_text().splitlines()[1:]
    return sum(line.split()[3] == "0003" for line in lines)


def cpus_of(engine, name):
    """By the kernel, for a process inside."""
    return engine.docker("exec", name, "grep", "Cpus_allowed_list", "/proc/1/status").split()[1]


def pin(user, *words, **options):
    return json.loads(user.roost("pin", *words, "--json", **options).stdout)


def two_domains(user):
    """The flags that plan as if CPUs 0 and 1 each had an L3 of its own."""
    header = "# CPU,Core,Socket,Node,,L1d,L1i,L2,L3\n"
    topology = user.write("lscpu.txt", header + "0,0,0,0,,0,0,0,0\n1,1,0,0,,1,1,1,1\n")
    return "--topology", topology, "--domains", 2


def write_plan(user, **cpus):
    services = {name: {"cpus": each} for name, each in cpus.items()}
    return user.write("plan.json", json.dumps({"services": services}))


def test_a_compose_stack_is_watched_planned_applied_and_undone(engine, user, two_cpus):
    services = {
        name: {"image": IMAGE, "command": [*TALKER, *words.split()]} for name, words in SHOP.items()
    }
    file = user.write("compose.yaml", json.dumps({"version": "3", "services": services}))
    engine.compose(file, "shop", "up", "-d", "--scale", "jobs=2")
    listed = engine.docker("ps", "--format", '{{.Names}} {{.Label "com.docker.compose.service"}}')
    service_of = dict(sorted(line.split() for line in listed.splitlines()))
    await_ready(engine, *service_of)
    everywhere = cpus_of(engine, next(iter(service_of)))
    started = engine.docker("inspect", "-f", "{{.State.StartedAt}}", *service_of)

    watching = begin_watch(user)
    *jobs, web = talk(engine, *(name for name, of in service_of.items() if of in ("jobs", "web")))
    run, edges = end_watch(watching)
    assert set(edges) == {("web", "db"), ("jobs", "cache")}
    for pair, truths in ((("web", "db"), [web]), (("jobs", "cache"), jobs)):
        for kind in ("bytes", "messages"):
            assert edges[pair][kind] == pytest.approx(sum(each[kind] for each in truths), rel=0.1)
    assert (run["project"], run["services"]["jobs"]["containers"]) == ("shop", 2)

    again = pin(user, "watch", "--duration", 2.5)
    assert again["runs"] == 2
    for use in again["services"].values():
        assert use["cpu_cores"] < 0.5 and use["memory_bytes"] > 2**20

    plan = pin(user, "plan", *two_domains(user))["services"]
    assert plan["web"] == plan["db"] != plan["jobs"] == plan["cache"]
    assert {plan["web"]["cpus"], plan["jobs"]["cpus"]} == {"0", "1"}

    applied = pin(user, "apply")["containers"]
    assert [each["status"] for each in applied] == ["pinned"] * 5
    for each in applied:
        assert each["effective"]["cpus"] == plan[each["service"]]["cpus"]
        assert cpus_of(engine, each["name"]) == plan[service_of[each["name"]]]["cpus"]

    assert [each["status"] for each in pin(user, "undo")["containers"]] == ["restored"] * 5
    assert {cpus_of(engine, name) for name in service_of} == {everywhere}
    assert engine.docker("inspect", "-f", "{{.State.StartedAt}}", *service_of) == started


def test_udp_ipv6_large_segments_and_several_networks(engine, user):
    engine.docker("network", "create", "--ipv6", "--subnet", "fd00:5::/64", "six")
    engine.docker("network", "create", "four")
    start(engine, "server", "serve", "--network", "six", "--ip6", "fd00:5::99")
    engine.docker("network", "connect", "four", "server")
    clients = {
        "bulk": ("kept server 8 8000000", "four"),
        "bulk6": ("kept fd00:5::99 8 8000000", "six"),
        # These datagrams are fragmented.
        "udp": ("udp server 100 9000", "four"),
        "udp6": ("udp fd00:5::99 100 9000", "six"),
    }
    for name, (words, network) in clients.items():
        start(engine, name, words, "--network", network)
    await_ready(engine, "server", *clients)

    watching = begin_watch(user)
    truths = dict(zip(clients, talk(engine, *clients), strict=True))
    _, edges = end_watch(watching, signal.SIGTERM)
    assert set(edges) == {(name, "server") for name in clients}
    for name, truth in truths.items():
        assert edges[name, "server"]["bytes"] == pytest.approx(truth["bytes"], rel=0.1)
    for name in ("udp", "udp6"):
        assert {kind: edges[name, "server"][kind] for kind in truths[name]} == truths[name]


def test_containers_that_come_and_go_or_have_no_network_of_their_own(engine, user):
    engine.docker("network", "create", "lives")
    start(engine, "server", "serve", "--network", "lives")
    # The host of this engine is the tests' own namespace.
    for name, network in (("sidecar", "container:server"), ("hosted", "host")):
        engine.docker("run", "-d", "--name", name, "--network", network, IMAGE, "sleep", 600)

    watching = begin_watch(user)
    start(engine, "late", "short server 50 1000", "--network", "lives")
    truths = []
    for life in (1, 2):
        await_ready(engine, "late", times=life)
        wait_for(lambda: taps(engine, "late") == 1)
        truths += talk(engine, "late")
        engine.docker(
            "restart" if life == 1 else "rm", *(["-t", 0] if life == 1 else ["-f"]), "late"
        )
    assert (taps(engine, "server"), taps(engine, "hosted")) == (1, 0)
    run, edges = end_watch(watching)

    assert list(edges) == [("late", "server")]
    assert edges["late", "server"]["bytes"] == pytest.approx(2 * truths[0]["bytes"], rel=0.1)
    unknown = {name for name, each in run["services"].items() if not each["traffic_known"]}
    assert unknown == {"sidecar", "hosted"}
    assert "hosted: they are on the host's network" in " ".join(run["notes"])
    assert "sidecar: they share another container's network" in " ".join(run["notes"])

    killed = begin_watch(user, "server")
    assert taps(engine, "server") == 1
    killed.kill()
    killed.wait()
    wait_for(lambda: taps(engine, "server") == 0)


def test_use_is_measured_with_and_without_privilege(engine, user):
    writes = "while :; do dd if=/dev/zero of=/f bs=64k count=4 conv=fsync; usleep 100000; done"
    engine.docker("run", "-d", "--name", "writer", IMAGE, "sh", "-c", writes)
    engine.docker(
        "run", "-d", "--name", "spinner", "--cpus", 0.2, IMAGE, "sh", "-c", "yes >/dev/null"
    )
    bare = [
        program("setpriv"),
        "--bounding-set=-all",
        "--inh-caps=-all",
        sys.executable,
        "-m",
        "roost",
    ]
    without = user.start("pin", "watch", "--json", "--duration", 4, command=bare)
    privileged = pin(user, "watch", "--duration", 4)
    unprivileged = json.loads(without.communicate(timeout=60)[0])

    assert privileged["services"]["writer"]["io_bytes_per_s"] > 100_000
    assert privileged["notes"] == []
    assert "needs root" in unprivileged["notes"][0]
    assert not unprivileged["services"]["spinner"]["traffic_known"]
    for run in (privileged, unprivileged):
        assert 0.05 < run["services"]["spinner"]["cpu_cores"] < 0.3
    assert {privileged["runs"], unprivileged["runs"]} == {1, 2}


def test_undo_writes_the_full_list_since_clearing_does_nothing(engine, user, two_cpus):
    sleeper(engine, "free")
    sleeper(engine, "set", "--cpuset-cpus", 1)
    sleeper(engine, "doomed")
    everywhere = cpus_of(engine, "free")
    pin(user, "apply", write_plan(user, free="1", set="0", doomed="0"))
    pin(user, "apply", write_plan(user, free="0", set="0-1"))
    engine.docker("update", "--cpuset-cpus", "", "--cpu-shares", 1024, "free")
    assert cpus_of(engine, "free") == "0"
    engine.docker("rm", "-f", "doomed")
    engine.docker("kill", "set")

    undone = {each["name"]: each for each in pin(user, "undo")["containers"]}
    assert undone["doomed"]["status"] == "gone"
    assert undone["free"]["effective"]["cpus"] == cpus_of(engine, "free") == everywhere
    engine.docker("start", "set")
    assert cpus_of(engine, "set") == "1"


def test_pins_stay_inside_the_cgroup_above(engine, user, two_cpus):
    sleeper(engine, "other")
    parent = next((each for each in engine.cgroups() if "cpuset" in each.parts), None)
    if parent is None:
        pytest.skip("needs the cpuset controller of cgroup v1")
    (parent / "narrow").mkdir()
    (parent / "narrow/cpuset.cpus").write_text("1")
    (parent / "narrow/cpuset.mems").write_text((parent / "cpuset.mems").read_text())
    sleeper(engine, "held", "--cgroup-parent", f"{parent.name}/narrow")

    refusal = user.roost("pin", "apply", write_plan(user, other="0", held="0"), status=2)
    assert "allowed only 1" in refusal.stderr
    assert engine.docker("inspect", "-f", "{{.HostConfig.CpusetCpus}}", "other").strip() == ""
    applied = pin(user, "apply", write_plan(user, held="0-1"))
    assert "Not enforced: CPUs 0 for held" in applied["notes"][0]
    assert applied["containers"][0]["effective"]["cpus"] == "1"
    assert pin(user, "undo")["containers"][0]["after"]["cpus"] == "1"

    # With nothing running, there is no cgroup to look at.
    engine.docker("kill", "other")
    beyond = user.write("far.json", '{"services": {"other": {"cpus": "0", "mems": "999"}}}')
    assert "memory nodes 999" in user.roost("pin", "apply", beyond, status=2).stderr


def test_the_benchmark_compares_and_cleans_up(engine, user, two_cpus):
    benchmark = [sys.executable, Path(__file__).parents[2] / "benchmarks/pinning.py"]
    flags = ["--image", IMAGE, "--chains", 2, "--pairs", 1, "--seconds", 0.2, "--json"]
    figures = json.loads(user.roost(*flags, *two_domains(user), command=benchmark).stdout)
    assert figures["cpusets"] == ["0", "1"]
    assert all(ratio["median"] > 0 for ratio in figures["ratios"].values())
    assert engine.docker("ps", "-aq") == ""
