"""Compresses files, and checks each archive by reading it back."""

import gzip
import hashlib
import shutil
from pathlib import Path

INPUTS = ["notes.txt", "broken.gz", "large"]
FILES = {"notes.txt": "first\nsecond\n", "broken.gz": "this was never compressed"}


def run(name):
    if name == "large":
        Path(name).write_bytes(bytes(range(256)) * 8000)
    if not name.endswith(".gz"):
        with open(name, "rb") as source, gzip.GzipFile(f"{name}.gz", "wb", mtime=0) as target:
            shutil.copyfileobj(source, target)
        name += ".gz"
        Path(name).chmod(0o440)
    with gzip.open(name) as file:
        content = file.read()
    print(hashlib.sha256(content).hexdigest(), name)
    return content
