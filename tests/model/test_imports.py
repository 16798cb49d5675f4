"""Roost's files import each other in one direction only."""

from graphlib import CycleError, TopologicalSorter

import grimp
import pytest


def test_no_files_import_each_other_in_a_circle():
    # The graph has the imports inside functions and under TYPE_CHECKING too.
    graph = grimp.build_graph("roost", cache_dir=None)
    assert graph.direct_import_exists(importer="roost.sdk.pending", imported="roost.sdk.outcome")
    importers = {name: graph.find_modules_that_directly_import(name) for name in graph.modules}
    try:
        TopologicalSorter(importers).prepare()
    except CycleError as error:
        pytest.fail(" imports ".join(error.args[1]))
