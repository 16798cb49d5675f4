"""Readers for call graphs, and for what their services use."""

from roost.formats.graphs.read import read_graph
from roost.formats.graphs.usage import with_usage

__all__ = ["read_graph", "with_usage"]
