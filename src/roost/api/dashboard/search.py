"""Finds calls a bounded step at a time. Each step says where the next would begin."""

from dataclasses import replace
from typing import NamedTuple, get_args

from roost.api.dashboard.briefs import latency_s
from roost.model.calls import Status
from roost.store.interface import StoreReader
from roost.store.windows import Brief, Sieve, Window, index_key

# What one step may look at in the database, and how many of those rows it may decode.
STEP_ROWS = 20_000
STEP_RECORDS = 500
# Up to this many functions that match a piece of a name are each read by their own index.
MAX_INDEXED_FUNCTIONS = 10
MAX_FUNCTION_NAMES = 2000


class Search(NamedTuple):
    sieve: Sieve
    # Pieces of its function's name and of its error, in any letter case.
    name: str = ""
    error: str = ""


async def find_calls(store: StoreReader, search: Search, before: int | None, limit: int) -> Window:
    sieve, name, error = search.sieve, search.name.casefold(), search.error.casefold()
    if error:
        if sieve.status not in (None, "failed"):
            return Window([], None)
        sieve = replace(sieve, status="failed", error=error)
    sieves = await _by_function(store, sieve, name) if name else None
    sifts_here = bool(error or (name and sieves is None))
    if sieves is None:
        whole_job = sieve.job is not None and sieve.status is None
        sieves = [replace(sieve, status=s) for s in get_args(Status)] if whole_job else [sieve]

    calls: list[Brief] = []
    edge = None
    for each in sieves:
        most = max(limit + 1, STEP_RECORDS // len(sieves) if sifts_here else 0)
        window = await store.call_window(each, before, STEP_ROWS // len(sieves), most)
        calls += window.calls
        edge = max(edge or 0, window.edge or 0) or None
    found = [
        call
        for call in sorted(calls, key=lambda call: -call.id)
        if call.id >= (edge or 0)
        and name in call.function.casefold()
        and latency_s(call) >= (sieve.min_s or 0)
    ]
    return Window(found[:limit], found[limit - 1].id if len(found) > limit else edge)


async def _by_function(store: StoreReader, sieve: Sieve, name: str) -> list[Sieve] | None:
    """None if another index is better, or the name narrows too little."""
    if index_key(sieve):
        return None
    names = await store.called_functions(MAX_FUNCTION_NAMES)
    matching = [each for each in names if name in each.casefold()]
    if len(names) == MAX_FUNCTION_NAMES or len(matching) > MAX_INDEXED_FUNCTIONS:
        return None
    return [replace(sieve, function=each) for each in matching]
