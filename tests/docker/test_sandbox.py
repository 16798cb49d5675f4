"""The Docker sandbox on a real engine. Containers are dear, so each test asks several things."""

import json
import os
import signal
import socket
import sys
import threading
import time
from contextlib import suppress

import pytest

from dockerd import Dockerd
from harness import User, wait_for
from roost.host.docker.engine import Engine
from runtime.rig import in_event_loop
from web.front import FRONT, SHOUTED
from web.visitor import fetch

pytestmark = pytest.mark.long

DEFAULT_IMAGE = "python:{}.{}-slim".format(*sys.version_info)
# Its registry is a closed port in the tests' own network.
MISSING_IMAGE = "127.0.0.1:1/missing"
MB = 2**20

APP = """
    import asyncio, os, signal, socket, subprocess, sys, time
    import roost

    ready = []

    def prepare():
        ready.append(True)

    @roost.function(secrets=["PASSWORD"], setup=prepare, memory_mb=200)
    def run(code):
        scope = dict(globals())
        exec(code, scope)
        return scope.get("result")

    @roost.function
    def twice(data):
        return data * 2

    @roost.function(timeout_s=0.5)
    def spin():
        subprocess.Popen(["sleep", "600"], start_new_session=True)
        while True:
            pass

    @roost.function(concurrency=2)
    async def meet(seen=[]):
        seen.append(1)
        while len(seen) < 2:
            await asyncio.sleep(0.01)
        return socket.gethostname()
"""


class Tap:
    """Passes requests on to the engine, and keeps their first lines."""

    def __init__(self, engine):
        self.requests = []
        self.path = engine.folder / "tap.sock"
        self._engine = engine
        self._listener = socket.create_server(str(self.path), family=socket.AF_UNIX)
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=[client], daemon=True).start()

    def _serve(self, client):
        with client, socket.socket(socket.AF_UNIX) as server:
            server.connect(str(self._engine.socket))
            self.requests.append(client.recv(200, socket.MSG_PEEK).partition(b"\r")[0].decode())
            threading.Thread(target=self._copy, args=[client, server], daemon=True).start()
            self._copy(server, client)

    def _copy(self, source, sink):
        with suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)


@pytest.fixture(scope="module")
def engine(network):
    with Dockerd() as engine:
        engine.make_image(DEFAULT_IMAGE)
        yield engine
    assert not engine.cgroups()


@pytest.fixture(scope="module")
def tap(engine):
    tap = Tap(engine)
    yield tap
    tap.close()


@pytest.fixture(scope="module")
def server(engine, tap, tmp_path_factory):
    # Far longer than a socket's address can be.
    folder = tmp_path_factory.mktemp("docker") / ("long" * 30)
    folder.mkdir()
    user = User(folder)
    user.env["DOCKER_HOST"] = f"unix://{tap.path}"
    # With a fixed keep-alive, no forecast starts containers behind a test's back.
    flags = ("--sandbox", "docker", "--memory-mb", 8000, "--keep-alive-s", 600)
    server = user.serve(*flags, umask=0o077)
    user.roost("secret", "set", "PASSWORD", stdin="open-sesame")
    server.deploy(APP)
    yield server
    user.close()


def run(server, code):
    record = server.call("app.run", code=code)
    assert record["status"] == "succeeded", record["error"]
    return record


def containers(engine, function=None):
    label = f"roost.function={function}" if function else "roost.node"
    return engine.docker("ps", "-aq", "--filter", f"label={label}").split()


def test_a_worker_is_confined(server, engine):
    code = f"""result = dict(
        status=open("/proc/self/status").read(), secret=os.environ["PASSWORD"] == "open-sesame",
        ready=ready, cpus=sorted(os.sched_getaffinity(0)), app=os.listdir("/roost/app"),
        library=sorted(os.listdir("/roost/lib/roost")),
        seen=[os.path.exists(p) for p in {[str(server.user.home), str(engine.socket)]}],
        writable=[os.access("/roost/" + p, os.W_OK) for p in ("app", "lib", "link")],
        written=open("new.txt", "w").write(open("app.py").read()[:3]),
    )"""
    seen = run(server, code)["result"]
    for line in ("Uid:\t65534", "CapBnd:\t0000000000000000", "NoNewPrivs:\t1"):
        assert line in seen["status"]
    assert seen["secret"] and seen["ready"] == [True] and seen["written"] == 3
    assert seen["cpus"] == sorted(os.sched_getaffinity(0)) and seen["app"] == ["app.py"]
    assert set(seen["library"]) - {"__pycache__", "__init__.py", "py.typed"} == {
        "components", "joblib.py", "_libraries",
        "model", "sdk", "wire", "worker",
    }  # fmt: skip
    assert not any(seen["seen"] + seen["writable"])
    inspected = engine.docker("inspect", *containers(engine, "app.run"))
    assert (
        "open-sesame" not in inspected and "worker." + run(server, "")["version"] not in inspected
    )
    assert json.loads(inspected)[0]["HostConfig"]["PidsLimit"] == 4096


def test_containers_cannot_reach_each_other(server, engine):
    run(server, "ready.append(socket.create_server(('', 8080)))")
    (details,) = json.loads(engine.docker("inspect", *containers(engine, "app.run")))
    (address,) = (each["IPAddress"] for each in details["NetworkSettings"]["Networks"].values())
    reach = f"socket.create_connection(({address!r}, 8080), 0.5).close()"
    run(server, reach)
    source = f"import socket, roost\n@roost.function\ndef f(): {reach}\ndef main(): f.remote()"
    neighbour = server.user.write("neighbour.py", source)
    assert "TimeoutError" in server.user.roost("run", neighbour, status=1).stderr
    run(server, "ready.pop().close()")


def test_nested_calls_large_values_and_logs(server):
    code = (
        "print('hello'); result = [len(twice.remote(b'x' * 3_000_000)), os.listdir('/roost/link')]"
    )
    record = run(server, code)
    assert record["result"][0] == 6_000_000 and record["start"] == "warm"
    assert sorted(record["result"][1]) == ["control", "relay"]
    assert "hello" in server.user.roost("logs", record["id"]).stdout
    left = [path.name for path in server.user.home.glob("nodes/*/containers/*/*/*")]
    assert set(left) == {"control", "relay"}
    failed = server.call("app.run", code="1 / 0")["error"]
    assert failed["type"] == "ZeroDivisionError" and 'File "app.py"' in failed["traceback"]


def test_usage_comes_from_the_container(server):
    burn = "import time\\nwhile time.process_time() < 0.3: pass"
    usage = run(server, f"subprocess.run([sys.executable, '-c', '{burn}'])")["usage"]
    assert 0.3 <= usage["cpu_s"] < 0.45 and "net_bytes" not in usage["partial"]
    # No socket's own counters would show this.
    code = """
with socket.socket(type=socket.SOCK_DGRAM) as link:
    link.bind(("127.0.0.1", 0))
    for _ in range(100):
        link.sendto(bytes(10_000), link.getsockname()); link.recv(10_000)
with open("file", "wb") as file:
    file.write(b"x" * 50 * 2**20)
"""
    usage = run(server, code)["usage"]
    assert usage["net_bytes"] == pytest.approx(2_000_000, rel=0.05)
    assert usage["peak_memory_bytes"] == pytest.approx(50 * MB, rel=0.3)
    assert usage["io_bytes"] == pytest.approx(50 * MB, rel=0.1)
    assert run(server, "")["usage"]["cpu_s"] < 0.01


def test_heartbeats_carry_the_engines_stats_and_a_cancel_ends_the_container(server, engine):
    run(server, "")
    (before,) = containers(engine, "app.run")
    call = server.spawn("app.run", code="while True: pass")

    def measured_by_the_engine():
        # Only the Engine's readings lack a wait.
        rates = [w["usage"] for w in workers(server) if w["state"] == "busy" and w["usage"]]
        return [
            each for each in rates if each["cpu_wait_cores"] is None and each["cpu_cores"] > 0.1
        ]

    (rates,) = wait_for(measured_by_the_engine)
    assert rates["cpu_cores"] < 1.15
    server.user.roost("cancel", call)
    record = server.final(call)
    assert record["status"] == "cancelled" and record["usage"]["cpu_s"] > 0.1
    wait_for(lambda: before not in containers(engine))


def workers(server):
    return server.get("/v1/nodes")["nodes"][0]["workers"]


def test_limits_and_crashes(server, engine):
    timed_out = server.call("app.spin")
    assert timed_out["error"]["kind"] == "timeout" and timed_out["start"] == "cold"
    assert 0.05 < timed_out["usage"]["cpu_s"] < 1
    wait_for(lambda: not containers(engine, "app.spin"))
    assert server.call("app.run", code="b'x' * 300 * 2**20")["error"]["kind"] == "memory"
    error = server.call("app.run", code="os.kill(os.getpid(), signal.SIGTERM)")["error"]
    assert (error["kind"], error["message"]) == ("crash", "the worker was killed by SIGTERM")
    wait_for(lambda: not containers(engine, "app.run"))
    run(server, "")
    call = server.spawn("app.run", code="time.sleep(60)")
    engine.docker("kill", *containers(engine, "app.run"))
    assert server.final(call)["error"]["kind"] == "crash"


@in_event_loop
async def test_only_exit_codes_that_can_be_signals_are_taken_for_them(engine):
    client = Engine(str(engine.socket))
    for code, expected in {127: 127, 128: 128, 137: -9, 192: -64, 193: 193, 255: 255}.items():
        command = [DEFAULT_IMAGE, "sh", "-c", f"exit {code}"]
        container = engine.docker("run", "-d", "--network=none", *command).strip()
        assert await client.wait(container) == expected
        await client.remove(container)


def test_concurrent_calls_share_a_container(server):
    calls = [server.spawn("app.meet") for _ in range(2)]
    (host,) = {server.final(call)["result"] for call in calls}
    assert host


def test_roost_run_with_mounts_and_images(server, engine, tmp_path):
    (tmp_path / "in.txt").write_text("given")
    tmp_path.chmod(0o777)
    engine.make_image("bare", python=False)
    too_old = "#!/bin/sh\necho its Python is 3.8, and Roost needs 3.11 or later; exit 1\n"
    engine.make_image("old", python=False, files={"/usr/bin/python3": too_old})
    script = f"""
        import os, roost

        @roost.function(mounts={{"{tmp_path}": "/out:rw", "{tmp_path}/in.txt": "/in.txt"}})
        def copy():
            with open("/out/out.txt", "w") as file:
                file.write(open("/in.txt").read())
            return os.statvfs("/in.txt").f_flag & os.ST_RDONLY

        refused = [
            roost.function(name=f"f{{n}}", **options)(lambda: 0)
            for n, options in enumerate([
                dict(mounts=["{server.user.home}:/home"]), dict(image="bare"), dict(image="old"),
                dict(image="{MISSING_IMAGE}"),
            ])
        ]

        def main():
            print(copy.remote())
            for function in refused:
                try:
                    function.remote()
                except roost.RemoteError as error:
                    print(str(error).splitlines()[0])
    """
    said = server.user.roost("run", server.user.write("tries.py", script)).stdout.splitlines()
    assert said[0] == "1" and (tmp_path / "out.txt").read_text() == "given"
    assert "would expose Roost's home" in said[1]
    assert "the image bare has no python3" in said[2]
    assert "the image old cannot run Roost: its Python is 3.8" in said[3]
    assert f"the image {MISSING_IMAGE} is not on node-1 and could not be pulled" in said[4]
    wait_for(lambda: not containers(engine, "tries.copy"))


def test_requirements_are_built_in_a_container_and_kept(server, engine, tap):
    user = server.user
    user.write("shop/requirements.txt", "--no-index\n./tiny\n")
    user.write("shop/shop.py", "import roost, tiny\n@roost.function\ndef by(): return tiny.BY\n")
    system = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    user.write("shop/tiny/pyproject.toml", system)
    backend = """
        import os, zipfile

        def build_wheel(folder, *_, **__):
            metadata = "Metadata-Version: 2.1\\nName: tiny\\nVersion: 1\\n"
            name, info = "tiny-1-py3-none-any.whl", "tiny-1.dist-info/"
            with zipfile.ZipFile(f"{folder}/{name}", "w") as wheel:
                wheel.writestr("tiny/__init__.py", f"BY = {os.getuid()}")
                wheel.writestr(info + "METADATA", metadata)
                wheel.writestr(info + "WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\n")
                wheel.writestr(info + "RECORD", "")
            return name
    """
    user.write("shop/tiny/backend.py", backend)
    del tap.requests[:]
    since = time.time()
    user.roost("deploy", "shop")
    assert server.call("shop.by")["result"] == 65534
    # The build, the import and the worker.
    assert sum("/containers/create" in line for line in tap.requests) == 3
    connections = ("--filter", "event=connect", "--format", "{{.Actor.Attributes.name}}")
    networks = engine.docker("events", "--since", since, "--until", time.time(), *connections)
    assert networks.split() == ["roost-isolated"] * 3


def test_no_stats_request_is_on_a_calls_path_with_30_containers(server, engine, tap):
    server.deploy("import roost\n@roost.function(min_warm=30)\ndef one(): return 1\n", "crowd")
    assert len(containers(engine, "crowd.one")) == 30
    wait_for(lambda: len([w for w in workers(server) if w["usage"]]) >= 30)
    del tap.requests[:]
    times_s = []
    for _ in range(100):
        began_s = time.monotonic()
        record = server.call("crowd.one")
        times_s.append(time.monotonic() - began_s)
        assert record["start"] == "warm" and record["usage"]["cpu_s"] is not None
    assert not [line for line in tap.requests if "/stats" in line]
    assert sorted(times_s)[90] < 0.25


def test_a_web_app_calls_a_batch_function_and_reads_a_stream(server):
    url = server.deploy(FRONT, "front")["urls"]["api"]
    assert [fetch(url).body for _ in range(2)] == [SHOUTED + b"http"] * 2


def test_a_normal_stop_removes_every_container(server, engine):
    assert containers(engine)
    assert server.stop() == 0
    assert not containers(engine)


def test_no_container_starts_on_a_network_that_does_not_isolate(engine, user):
    user.env |= engine.env
    engine.docker("network", "rm", "roost-isolated", check=False)
    engine.docker("network", "create", "roost-isolated")
    server = user.serve("--sandbox", "docker")
    app = user.write("small.py", "import roost\n@roost.function\ndef f(): pass")
    try:
        said = user.roost("deploy", app, status=1).stderr
    finally:
        engine.docker("network", "rm", "roost-isolated")
    assert (
        "`docker network rm roost-isolated`" in said
        and "isolation_failed" in server.log.read_text()
    )
    user.roost("deploy", app)
    assert server.call("small.f")["status"] == "succeeded"


def test_an_app_brings_its_own_image_and_a_crash_leaves_no_container(engine, user):
    user.env |= engine.env
    flags = ("--sandbox", "docker", "--image", MISSING_IMAGE)
    server = user.serve(*flags)
    source = "import roost\n@roost.function{}\ndef spin():\n    while True: pass\n"
    said = user.roost("deploy", user.write("plain.py", source.format("")), status=1).stderr
    assert MISSING_IMAGE in said and "--image" in said
    server.deploy(f"IMAGE = {DEFAULT_IMAGE!r}\n" + source.format("(image=IMAGE)"))
    server.spawn("app.spin")
    wait_for(lambda: [each for each in workers(server) if each["state"] == "busy"])
    (running,) = containers(engine)
    label = engine.docker("inspect", "-f", '{{index .Config.Labels "roost.node"}}', running).strip()
    server.stop(signal.SIGKILL)
    wait_for(lambda: not containers(engine))
    # One that had been created and not yet started cannot notice the crash.
    engine.docker("create", "--label", f"roost.node={label}", DEFAULT_IMAGE, "true")
    others = engine.docker("create", "--label", "roost.node=other", DEFAULT_IMAGE, "true")
    user.serve(*flags)
    assert containers(engine) == [others[:12]]
    checks = {each["name"]: each for each in user.json("doctor", status=1)["checks"]}
    assert checks["call"]["status"] == "failed" and MISSING_IMAGE in checks["call"]["detail"]
    assert "--sandbox docker can be used" in checks["docker"]["detail"]


def test_without_an_engine_the_server_says_so_in_one_line(user):
    said = user.roost("serve", "--port", 0, "--sandbox", "docker", status=2).stderr
    assert len(said.splitlines()) == 1 and "no-docker" in said and "DOCKER_HOST" in said


def test_fused_calls_and_components_work_between_containers(tap, user):
    user.env["DOCKER_HOST"] = f"unix://{tap.path}"
    server = user.serve("--sandbox", "docker", "--label", "storage")
    server.deploy("""
        import os, socket, roost

        @roost.function(memory_mb=100)
        def inner(how):
            return os._exit(3) if how == "exit" else how

        @roost.function
        def outer():
            assert [inner.remote(n) for n in range(200)] == list(range(200))
            try:
                inner.remote("exit")
            except roost.RemoteError as error:
                return error.kind

        @roost.component
        class Place:
            def name(self):
                return socket.gethostname()

        @roost.function
        def travel():
            place = Place()
            before = place.name()
            roost.move(place, "storage")
            return before != place.name()
    """)
    record = server.call("app.outer")
    assert record["result"] == "crash"
    (last,) = server.get(f"/v1/calls?parent={record['id']}&status=failed")["calls"]
    assert server.get(f"/v1/calls/{last['id']}/explain")["cores"]["fused_into"] == "app.outer"
    record = server.call("app.travel")
    assert record["result"] is True, record["error"]


def test_calls_wait_while_the_engine_is_down(engine, user):
    user.env |= engine.env
    server = user.serve("--sandbox", "docker")
    server.deploy("import roost\n@roost.function\ndef one(): return 1\n")
    engine.stop()
    try:
        calls = [server.spawn("app.one") for _ in range(2)]
        wait_for(lambda: "no answer from Docker" in user.roost("explain", calls[0]).stdout)
        assert {server.get(f"/v1/calls/{call}")["status"] for call in calls} == {"queued"}
        wait_for(lambda: server.causes() == {"obstacle", "sandbox"})
        assert server.explained(calls[0]) == ["sandbox"]
    finally:
        engine.start()
    records = [server.final(call) for call in calls]
    assert [(each["result"], each["attempts"]) for each in records] == [(1, 1)] * 2


def test_the_engine_is_asked_for_a_workers_gpu(engine, tap, user):
    user.env["DOCKER_HOST"] = f"unix://{tap.path}"
    user.env.pop("CUDA_VISIBLE_DEVICES", None)
    server = user.serve("--sandbox", "docker", "--gpus", "0")
    server.deploy("import roost\n@roost.function(gpus=1)\ndef f(): ...")
    record = server.call("app.f")
    assert len(record["gpu"]["devices"]) == 1
    # An engine without NVIDIA's toolkit says what it was asked for.
    assert record["status"] == "succeeded" or "[[gpu]]" in record["error"]["message"]


def test_containers_that_outgrow_their_node_are_paused(engine, tap, user):
    user.env["DOCKER_HOST"] = f"unix://{tap.path}"
    server = user.serve("--sandbox", "docker", "--memory-mb", 600)
    server.deploy("""
        import time, roost

        @roost.function
        def grow():
            held = []
            for _ in range(100):
                held.append(b"x" * (4 << 20))
                time.sleep(0.03)
            return len(held)
    """)
    records = [server.final(call) for call in [server.spawn("app.grow") for _ in range(2)]]
    assert [each["result"] for each in records] == [100, 100]
    assert max(each["paused_s"] for each in records) > 0
