"""The kernel's /sys/devices/system, live or copied.

Parts are told apart by the CPUs that share them, since ids repeat or are -1.
"""

import os
import re
from collections.abc import Callable, Collection, Hashable, Sequence
from pathlib import Path
from typing import Protocol

from roost.model.cpusets import MAX_CPUS, MAX_NODES, parse_cpuset, parse_mask
from roost.model.errors import InvalidInput
from roost.policy.cores.topology import Place, Topology, name_cpus

# The longest real one is a list of every other CPU of 8,192.
MAX_ATTRIBUTE_BYTES = 64 * 1024
_MAX_FOLDERS_SEARCHED = 2000
_CPU_FOLDERS = ("sys/devices/system/cpu", "devices/system/cpu", "system/cpu", "cpu", ".")

# Each has a list and a mask, under the kernel's newer name and its older one.
_CORE = ("core_cpus_list", "thread_siblings_list", "core_cpus", "thread_siblings")
_PACKAGE = ("package_cpus_list", "core_siblings_list", "package_cpus", "core_siblings")


class Tree(Protocol):
    """Files in a folder or an archive. One that is missing or unreadable reads as empty."""

    def read(self, path: str) -> bytes: ...

    def names(self, path: str) -> list[str]: ...


class Folder:
    def __init__(self, root: Path) -> None:
        self._root = root

    def read(self, path: str) -> bytes:
        try:
            # A dump could hold a named pipe, on which a plain open would wait for ever.
            descriptor = os.open(f"{self._root}/{path}", os.O_RDONLY | os.O_NONBLOCK)
        except OSError:
            return b""
        try:
            return os.read(descriptor, MAX_ATTRIBUTE_BYTES)
        except OSError:
            return b""
        finally:
            os.close(descriptor)

    def names(self, path: str) -> list[str]:
        try:
            return os.listdir(f"{self._root}/{path}")
        except OSError:
            return []


def read_dump(tree: Tree) -> Topology:
    """Finds the dump under whatever folders lead to it."""
    level = ["."]
    searched = 0
    while level and (searched := searched + len(level)) <= _MAX_FOLDERS_SEARCHED:
        found = [folder for top in level if (folder := _cpu_folder(tree, top))]
        if len(found) > 1:
            first, second = map(os.path.normpath, found[:2])
            raise InvalidInput(f"it holds several machines, such as {first} and {second}; give one")
        if found:
            return read_sysfs(tree, found[0])
        level = [
            f"{top}/{name}"
            for top in level
            for name in sorted(tree.names(top))
            if not name.startswith((".", "__MACOSX"))
        ]
    raise InvalidInput("this is no dump of sysfs: it has no sys/devices/system/cpu/cpu0 or such")


def _cpu_folder(tree: Tree, top: str) -> str | None:
    for folder in (f"{top}/{each}" for each in _CPU_FOLDERS):
        cpus = _numbered(tree, folder, "cpu")
        described = any(tree.names(f"{folder}/cpu{cpu}/topology") for cpu in cpus)
        if described or (folder.endswith("system/cpu") and (cpus or tree.read(f"{folder}/online"))):
            return folder
    return None


def read_sysfs(tree: Tree, folder: str, known_online: Collection[int] = ()) -> Topology:
    """Read a topology from the `folder` that holds cpu0, and the nodes' folder beside it."""
    folders = {cpu: f"{folder}/cpu{cpu}" for cpu in sorted({*_online(tree, folder), *known_online})}
    cores = _groups(folders, lambda path: _cpus(tree, f"{path}/topology", _CORE))
    packages = _groups(folders, lambda path: _cpus(tree, f"{path}/topology", _PACKAGE))
    caches = _groups(folders, lambda path: _l3(tree, f"{path}/cache"))
    node_folder = f"{folder}/../node"
    nodes = _numbered(tree, node_folder, "node", MAX_NODES)
    node_of = {
        cpu: node
        for node in reversed(nodes)
        for cpu in _cpus(tree, f"{node_folder}/node{node}", ("cpulist", "cpumap"))
    }
    notes = []
    if not node_of:
        node_of = {
            cpu: node
            for cpu, path in folders.items()
            for node in _numbered(tree, path, "node", MAX_NODES)
        }
        if not node_of and len(nodes) <= 1:
            node_of = dict.fromkeys(folders, nodes[0] if nodes else 0)
            notes.append("No NUMA nodes are described, so all CPUs count as one node.")
        nodes = sorted({*nodes, *node_of.values()})
    places = {}
    for cpu, path in folders.items():
        package = packages.get(cpu, _id(tree, path, "physical_package_id"))
        core = cores.get(cpu)
        if core is None and (core_id := _id(tree, path, "core_id")):
            core = (package, node_of.get(cpu), core_id)
        places[cpu] = Place(core, caches.get(cpu), node_of.get(cpu), package)
    if bare := sum(place.core is None for place in places.values()):
        notes.append(f"{bare:,} CPUs have no topology files; each counts as a core.")
    memory = {node: _memory_bytes(tree, node_folder, node) for node in nodes}
    distances = _distances(tree, node_folder, nodes)
    return Topology(name_cpus(places), memory, distances, notes=tuple(notes))


def _text(tree: Tree, path: str) -> str:
    # sysfs gives every file's size as a page, so tar pads them with zeros.
    return tree.read(path).decode(errors="replace").strip("\0\ufeff \t\r\n")


def _numbered(tree: Tree, folder: str, prefix: str, limit: int = MAX_CPUS) -> list[int]:
    matches = (re.fullmatch(rf"{prefix}([0-9]{{1,9}})", name) for name in tree.names(folder))
    numbers = sorted(int(match[1]) for match in matches if match)
    if numbers and numbers[-1] >= limit:
        raise InvalidInput(f"{prefix}{numbers[-1]} is over the limit of {limit - 1:,}")
    return numbers


def _cpus(tree: Tree, folder: str, names: Sequence[str]) -> tuple[int, ...]:
    """Read CPUs from the first of the files `names` that lists any."""
    for name in names:
        parse = parse_cpuset if name.endswith(("list", "online", "memory")) else parse_mask
        try:
            if cpus := parse(_text(tree, f"{folder}/{name}")):
                return cpus
        except InvalidInput as error:
            raise InvalidInput(f"{os.path.normpath(folder)}/{name}: {error}") from None
    return ()


def _online(tree: Tree, folder: str) -> list[int]:
    listed = _cpus(tree, folder, ("online",)) or _numbered(tree, folder, "cpu")
    return [cpu for cpu in listed if _text(tree, f"{folder}/cpu{cpu}/online") != "0"]


def _groups(
    folders: dict[int, str], sharers: Callable[[str], tuple[int, ...]]
) -> dict[int, Hashable]:
    """Group the CPUs that share a part. Asking one of each group spares thousands of reads."""
    groups: dict[int, Hashable] = {}
    for cpu, path in folders.items():
        if cpu not in groups and (members := sharers(path)):
            for member in (cpu, *members):
                groups.setdefault(member, cpu)
    return groups


def _l3(tree: Tree, folder: str) -> tuple[int, ...]:
    for index in reversed(_numbered(tree, folder, "index")):
        path = f"{folder}/index{index}"
        if _text(tree, f"{path}/level") == "3" and _text(tree, f"{path}/type") != "Instruction":
            return _cpus(tree, path, ("shared_cpu_list", "shared_cpu_map"))
    return ()


def _id(tree: Tree, cpu_folder: str, name: str) -> str | None:
    text = _text(tree, f"{cpu_folder}/topology/{name}")
    return text if text.isdecimal() else None


def _memory_bytes(tree: Tree, folder: str, node: int) -> int | None:
    if found := re.search(
        r"MemTotal:\s*(\d{1,18}) kB", _text(tree, f"{folder}/node{node}/meminfo")
    ):
        return int(found[1]) * 1024
    with_memory = _cpus(tree, folder, ("has_memory",))
    return 0 if with_memory and node not in with_memory else None


def _distances(tree: Tree, folder: str, nodes: Sequence[int]) -> dict[tuple[int, int], int]:
    distances: dict[tuple[int, int], int] = {}
    for node in nodes:
        row = re.findall(r"\d{1,9}", _text(tree, f"{folder}/node{node}/distance"))
        # A row has the online nodes in order, or else every node by its number.
        by_node = dict(zip(nodes, row, strict=True) if len(row) == len(nodes) else enumerate(row))
        if not by_node.keys() >= set(nodes):
            return {}
        distances |= {(node, other): int(by_node[other]) for other in nodes}
    return distances
