"""A made-up engine on a socket, with a made-up kernel, for other machines and for faults."""

import hashlib
import json
import socketserver
import tempfile
import threading
from http.server import BaseHTTPRequestHandler
from pathlib import Path

from roost.model.cpusets import format_cpuset, parse_cpuset


class FakeEngine:
    """Eight CPUs in two memory nodes, on cgroup v2. Like Docker, it ignores an empty cpuset."""

    def __init__(self, root):
        self.proc, self.sys = root / "proc", root / "sys"
        self.info = {"OSType": "linux", "NCPU": 8, "CPUSet": True}
        self.api_versions = ("1.44", "1.52")
        self.versions_asked = []
        self.end_of_pull = {"status": "Downloaded"}
        self.containers = {}
        self.updates = []
        # Called with a container's name before its update. May return "refuse", "discard",
        # "not in the kernel" or "hang up".
        self.on_update = lambda name: None
        self.hang_up = threading.Event()
        _write(self.sys / "devices/system/cpu/online", "0-7")
        _write(self.sys / "devices/system/node/online", "0-1")
        self.allow("0-7", "0-1")
        # Not under pytest's own folder, whose path is too long for a socket.
        self._folder = tempfile.TemporaryDirectory(prefix="roost-engine-")
        self.socket = Path(self._folder.name, "socket")
        self._server = socketserver.ThreadingUnixStreamServer(str(self.socket), _Handler)
        self._server.engine = self
        threading.Thread(target=self._server.serve_forever, args=(0.005,)).start()

    def close(self):
        self.hang_up.set()
        self._server.shutdown()
        self._server.server_close()
        self._folder.cleanup()

    def allow(self, cpus, mems):
        self._allowed = {"cpus": cpus, "mems": mems}
        for kind, text in self._allowed.items():
            _write(self.sys / f"fs/cgroup/docker/cpuset.{kind}.effective", text)

    def add(self, name, project=None, service=None, *, cpus="", running=True, seen=True):
        key, pid = hashlib.sha256(name.encode()).hexdigest(), 5_000_000 + len(self.containers)
        labels = {"com.docker.compose.project": project, "com.docker.compose.service": service}
        self.containers[key] = {
            "Id": key,
            "Name": f"/{name}",
            "State": {"Running": running, "Pid": pid if running else 0},
            "Config": {"Labels": labels if project else None},
            "HostConfig": {"CpusetCpus": cpus, "CpusetMems": "", "NetworkMode": "default"},
            "NetworkSettings": {"Networks": {"a": {"IPAddress": f"10.0.0.{len(self.containers)}"}}},
        }
        _write(self.proc / f"{pid}/cgroup", f"0::/docker/{key}/init" if seen else "0::/stranger")
        self._enforce(key)

    def named(self, name):
        return next(each for each in self.containers.values() if each["Name"] == f"/{name}")

    def cpusets(self):
        return {
            each["Name"][1:]: (each["HostConfig"]["CpusetCpus"], each["HostConfig"]["CpusetMems"])
            for each in self.containers.values()
        }

    def update(self, key, body):
        name = self.containers[key]["Name"][1:]
        self.updates.append((name, body))
        fault = self.on_update(name)
        if fault == "refuse":
            return 500, {"message": "runc said no"}
        if fault == "discard":
            return 200, {"Warnings": ["Cpuset discarded."]}
        self.containers[key]["HostConfig"] |= {field: text for field, text in body.items() if text}
        if fault != "not in the kernel":
            self._enforce(key)
        return None if fault == "hang up" else (200, {"Warnings": None})

    def _enforce(self, key):
        for kind, allowed in self._allowed.items():
            asked = parse_cpuset(self.containers[key]["HostConfig"][f"Cpuset{kind.title()}"])
            effective = format_cpuset(set(asked) & set(parse_cpuset(allowed))) or allowed
            _write(self.sys / f"fs/cgroup/docker/{key}/cpuset.{kind}.effective", effective)


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        engine = self.server.engine
        version, *route = self.path.partition("?")[0].split("/")[1:]
        oldest, newest = engine.api_versions
        engine.versions_asked.append(version)
        match route:
            case [] if version == "_ping":
                self.wfile.write(f"HTTP/1.1 200 OK\r\nApi-Version: {newest}\r\n\r\nOK".encode())
            case _ if not f"v{oldest}" <= version <= f"v{newest}":
                self._reply(400, {"message": f"client version {version} is not supported"})
            case ["images", "create"]:
                self._reply(200, {"status": "Pulling"}, engine.end_of_pull)
            case ["info"]:
                self._reply(200, engine.info)
            case ["containers", "json"]:
                self._reply(200, list(map(_summary, engine.containers.values())))
            case ["events"]:
                self._reply(200)
                engine.hang_up.wait()
            case ["containers", key, "json"] if key in engine.containers:
                self._reply(200, engine.containers[key])
            case ["containers", key, "stats"] if key in engine.containers:
                self._reply(200, *map(_half_a_core, range(1, 4)))
            case ["containers", key, "update"] if key in engine.containers:
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                if answer := engine.update(key, body):
                    self._reply(*answer)
            case _:
                self._reply(404, {"message": "no such thing"})

    do_POST = do_GET

    def _reply(self, status, *values):
        lines = [f"HTTP/1.1 {status} -\r\n\r", *map(json.dumps, values)]
        self.wfile.write("".join(f"{line}\n" for line in lines).encode())


def _summary(details):
    return {
        "Id": details["Id"],
        "Names": [f"/linked{details['Name']}", details["Name"]],
        "Labels": details["Config"]["Labels"],
        "State": "running" if details["State"]["Running"] else "exited",
    }


def _half_a_core(second):
    return {
        "read": f"2026-01-01T00:00:0{second}Z",
        "cpu_stats": {"cpu_usage": {"total_usage": second * 500_000_000}},
        "memory_stats": {"usage": 2**20},
    }


def _write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text + "\n")
