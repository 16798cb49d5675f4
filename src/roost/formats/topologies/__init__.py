"""Readers for descriptions of a machine's CPUs, caches and NUMA nodes."""

from pathlib import Path

from roost.policy.cores.topology import Topology


def read_topology(path: Path) -> Topology:
    """Read a topology in any format that Roost knows. `-` is standard input."""
    # Imported late: every server start reads sysfs, and needs no archives or XML for that.
    from roost.formats.topologies.read import read_source

    return read_source(path)
