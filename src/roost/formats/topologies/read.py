"""Tells a topology's format from its content."""

import io
import re
import sys
from pathlib import Path

from roost.formats.documents import Document, json_values
from roost.formats.sources import ZIP_MAGIC, Source, blaming, decompressed
from roost.formats.text import open_input
from roost.formats.topologies.archives import read_tar, read_zip
from roost.formats.topologies.hwloc import read_hwloc
from roost.formats.topologies.lscpu import read_lscpu, read_lscpu_json
from roost.formats.topologies.saved import read_saved
from roost.formats.topologies.sysfs import Folder, read_dump
from roost.model.errors import InvalidInput, TooLarge
from roost.model.limits import MB
from roost.policy.cores.topology import Topology

MAX_ZIP_BYTES = 1024 * MB
MAX_TEXT_BYTES = 64 * MB


def read_source(path: Path) -> Topology:
    piped = str(path) == "-"
    with blaming("standard input" if piped else path):
        if not piped and path.is_dir():
            topology = read_dump(Folder(path))
        else:
            with sys.stdin.buffer if piped else open_input(path) as file:
                topology = _read_content(decompressed(file))
        if not topology.cpus:
            raise InvalidInput("it lists no CPU that is online")
    return topology


def _read_content(source: Source) -> Topology:
    if source.is_tar:
        return read_dump(read_tar(source))
    if source.head.startswith(ZIP_MAGIC):
        if len(data := io.BufferedReader(source).read(MAX_ZIP_BYTES + 1)) > MAX_ZIP_BYTES:
            raise TooLarge(f"the archive is over the limit of {MAX_ZIP_BYTES // MB:,} MB")
        return read_dump(read_zip(data))
    document = Document(source)
    text = document.text(MAX_TEXT_BYTES)
    if text.lstrip().startswith("<"):
        return read_hwloc(text.lstrip())
    if not document.is_json:
        return read_lscpu(text)
    # Some versions of lscpu write a bare dash for what they do not know.
    match next(json_values(re.sub(r'(?<=": )-(?=\s*[,}])', "null", text))):
        case {"domains": _} as saved:
            return read_saved(saved)
        case {"cpus": rows}:
            return read_lscpu_json(rows)
    raise InvalidInput("this JSON is not from `roost topology --json` or `lscpu -e -J`")
