"""A survey of Python's standard library, in three functions with three different appetites.

    roost run --profiles examples/survey.py [FOLDER]

None of them says what it needs. Roost measures that, and places the later calls accordingly.
"""

import ast
import hashlib
import os
import sysconfig
import tempfile
import threading
import time
import urllib.parse
import urllib.request
from collections import Counter
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import roost

STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))
FILES_PER_CALL = 25
SKIPPED_FOLDERS = {"site-packages", "dist-packages", "test", "tests", "idle_test"}
# The mirror is on this machine, so it answers as slowly as one across a network would.
MIRROR_DELAY_S = 0.01


@roost.function
def parse(paths: list[Path]) -> tuple[int, Counter[str]]:
    """Count the files' functions, and what they import. CPU-bound."""
    functions, imports = 0, Counter[str]()
    for path in paths:
        try:
            tree = ast.parse(path.read_bytes())
        except (SyntaxError, ValueError):
            print(f"skipped {path.name}, which does not parse")
            continue
        for node in ast.walk(tree):
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                functions += 1
            elif isinstance(node, ast.Import):
                imports.update(alias.name for alias in node.names)
    return functions, imports


@roost.function(retries=1)
def back_up(paths: list[Path], folder: str) -> list[str]:
    """Copy files to the disk, and checksum what comes back from it. Disk-bound."""
    checksums = []
    for path in paths:
        with tempfile.TemporaryFile(dir=folder) as copy:
            copy.write(path.read_bytes())
            copy.flush()
            os.fsync(copy.fileno())
            os.posix_fadvise(copy.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            copy.seek(0)
            checksums.append(hashlib.sha256(copy.read()).hexdigest())
    return checksums


@roost.function(timeout_s=60)
def download(urls: list[str]) -> list[str]:
    """Fetch files from a mirror and checksum them. Network-bound."""
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    checksums = []
    for url in urls:
        with direct.open(url) as response:
            checksums.append(hashlib.sha256(response.read()).hexdigest())
    return checksums


class MirrorHandler(SimpleHTTPRequestHandler):
    def do_GET(self) -> None:
        time.sleep(MIRROR_DELAY_S)
        super().do_GET()

    def log_message(self, format: str, *args: Any) -> None:
        pass


class Mirror(ThreadingHTTPServer):
    request_queue_size = 128


def main(folder: Path = STANDARD_LIBRARY) -> None:
    folder = folder.resolve()
    files = [
        path
        for path in sorted(folder.rglob("*.py"))
        if path.is_file() and not SKIPPED_FOLDERS & set(path.relative_to(folder).parts)
    ]
    batches = [files[i : i + FILES_PER_CALL] for i in range(0, len(files), FILES_PER_CALL)]
    print(f"Surveying {len(files):,} Python files in {len(batches)} batches")

    with (
        Mirror(("127.0.0.1", 0), partial(MirrorHandler, directory=str(folder))) as mirror,
        # Not in /tmp, which may be memory.
        tempfile.TemporaryDirectory(prefix="survey-", dir=".") as backups,
    ):
        threading.Thread(target=mirror.serve_forever, daemon=True).start()

        def url(path: Path) -> str:
            name = urllib.parse.quote(str(path.relative_to(folder)))
            return f"http://127.0.0.1:{mirror.server_port}/{name}"

        # All three kinds of call run at once.
        copies = [back_up.spawn(batch, os.path.abspath(backups)) for batch in batches]
        downloads = [download.spawn([url(path) for path in batch]) for batch in batches]
        parsed = list(parse.map(batches))
        matches = sum(
            on_disk == on_mirror
            for copy, fetched in zip(copies, downloads, strict=True)
            for on_disk, on_mirror in zip(copy.result(), fetched.result(), strict=True)
        )
        mirror.shutdown()

    imports = sum((counts for _, counts in parsed), Counter[str]())
    favourites = ", ".join(f"{name} ({count})" for name, count in imports.most_common(5))
    print(f"They define {sum(functions for functions, _ in parsed):,} functions.")
    print(f"Most imported: {favourites}.")
    print(f"{matches:,} of {len(files):,} copies on disk match the mirror's.")
