"""This machine's topology, as far as this process may use it."""

from collections.abc import Collection
from pathlib import Path

from roost.formats.topologies.sysfs import Folder, read_sysfs
from roost.host.machine import allowed_cpus, allowed_mems
from roost.model.errors import InvalidInput
from roost.policy.cores.topology import Place, Topology, name_cpus

_CPU_FOLDER = "sys/devices/system/cpu"


def this_machine(root: Path = Path("/")) -> Topology:
    """Read this machine's topology. If /sys is unreadable, the allowed CPUs form one domain."""
    tree = Folder(root)
    cpus = allowed_cpus()
    mems = allowed_mems(root) or None
    if not tree.names(f"{_CPU_FOLDER}/cpu{cpus[0]}"):
        return _flat(cpus, mems, "it is hidden")
    try:
        # LXCFS renumbers the list of online CPUs, but those that we may run on are surely online.
        return read_sysfs(tree, _CPU_FOLDER, cpus).within(cpus, mems)
    except InvalidInput as error:
        return _flat(cpus, mems, str(error))


def _flat(cpus: Collection[int], mems: tuple[int, ...] | None, cause: str) -> Topology:
    place = Place(node=mems[0] if mems and len(mems) == 1 else None)
    return Topology(
        name_cpus(dict.fromkeys(cpus, place)),
        dict.fromkeys(mems or ()),
        caches_known=False,
        notes=(f"/sys cannot be read ({cause}), so each CPU counts as a core of one domain.",),
    )
