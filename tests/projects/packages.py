"""Tiny packages, and indexes that serve them on loopback."""

import base64
import hashlib
import threading
import zipfile
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

USERNAME, PASSWORD = "reader", "open-sesame"

# A build backend that needs no index. It generates a module, as those that take a version from
# git do.
BACKEND = """
    import os, tomllib, zipfile

    def build_editable(folder, *_, **__):
        with open("pyproject.toml", "rb") as file:
            document = tomllib.load(file)
        project = document["project"]
        name, packages = project["name"].replace("-", "_"), document["tool"]["own"]["packages"]
        with open(f"{packages}/{name}/_version.py", "w") as file:
            file.write("GENERATED = True")
        needs = project.get("dependencies") or document["tool"]["own"].get("needs", [])
        lines = ["Metadata-Version: 2.1", f"Name: {name}", "Version: 3.1"]
        lines += [f"Requires-Dist: {each}" for each in needs]
        wheel_name, info = f"{name}-3.1-py3-none-any.whl", f"{name}-3.1.dist-info"
        with zipfile.ZipFile(f"{folder}/{wheel_name}", "w") as wheel:
            wheel.writestr(f"{name}.pth", os.path.abspath(packages))
            wheel.writestr(f"{info}/METADATA", "\\n".join(lines) + "\\n")
            wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\n")
            wheel.writestr(f"{info}/RECORD", "")
        return wheel_name

    build_wheel = build_editable
"""


def make_wheel(folder, name, version, *needs):
    folder.mkdir(parents=True, exist_ok=True)
    path, info = folder / f"{name}-{version}-py3-none-any.whl", f"{name}-{version}.dist-info"
    lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    lines += [f"Requires-Dist: {each}" for each in needs]
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr(f"{name}.py", f"VERSION = {version}")
        wheel.writestr(f"{info}/METADATA", "\n".join(lines) + "\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{info}/RECORD", "")
    return path


def add_wheel(index, name, version, *needs):
    """Put it in the index that is this folder."""
    folder = make_wheel(index / name, name, version, *needs).parent
    digests = {f.name: hashlib.sha256(f.read_bytes()).hexdigest() for f in folder.glob("*.whl")}
    links = [f'<a href="{file}#sha256={digest}">{file}</a>' for file, digest in digests.items()]
    (folder / "index.html").write_text("\n".join(links))


class _Handler(SimpleHTTPRequestHandler):
    def send_head(self):
        wanted = "Basic " + base64.b64encode(f"{USERNAME}:{PASSWORD}".encode()).decode()
        if self.path.startswith("/private") and self.headers["Authorization"] != wanted:
            return self.send_error(401)
        return super().send_head()

    def end_headers(self):
        self.send_header("Cache-Control", "no-store")
        super().end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def serving(folder):
    """Gives the URL of the folder. What is under `private` needs the password."""
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(_Handler, directory=folder)) as server:
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
            thread.join()
