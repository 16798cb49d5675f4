"""Finds calls a bounded step at a time. Each step says where the next would begin."""

from dataclasses import replace
from typing import NamedTuple, get_args

from roost.api.dashboard.call_rows import latency_s
from roost.model.calls import Status
from roost.store.reader import StoreReader
from roost.store.windows import CallSummary, Window, WindowFilter, index_key

# What one step may look at in the database, and how many of those rows it may decode.
STEP_ROWS = 20_000
STEP_RECORDS = 2000
# Up to this many functions that match a piece of a name are each read by their own index.
MAX_INDEXED_FUNCTIONS = 10
MAX_FUNCTION_NAMES = 2000


class Search(NamedTuple):
    which: WindowFilter
    # Words in any letter case: in its function's name or its error; and of failed calls alone.
    anywhere: str = ""
    error: str = ""


async def find_calls(store: StoreReader, search: Search, before: int | None, limit: int) -> Window:
    which, words = search.which, search.anywhere.casefold().split()
    filters, checks_words = [], bool(words or search.error)
    if not search.error:
        whole_job = which.job is not None and which.status is None
        filters = [replace(which, status=s) for s in get_args(Status)] if whole_job else [which]
        if words and (named := await _by_function(store, which, words)) is not None:
            filters = named
    if checks_words and which.status in (None, "failed"):
        all_words = (*words, *search.error.casefold().split())
        filters.append(replace(which, status="failed", words=all_words))

    calls: dict[int, CallSummary] = {}
    edge = None
    for each in filters:
        is_exact = not checks_words or (each.function != which.function)
        most = limit + 1 if is_exact else max(limit + 1, STEP_RECORDS // len(filters))
        window = await store.call_window(each, before, STEP_ROWS // len(filters), most)
        calls |= {c.id: c for c in window.calls if each.words or _is_named(c.function, words)}
        edge = max(edge or 0, window.edge or 0) or None
    found = [
        call
        for call in sorted(calls.values(), key=lambda call: -call.id)
        if call.id >= (edge or 0) and latency_s(call) >= (which.min_s or 0)
    ]
    return Window(found[:limit], found[limit - 1].id if len(found) > limit else edge)


def _is_named(function: str, words: list[str]) -> bool:
    return all(word in function.casefold() for word in words)


async def _by_function(
    store: StoreReader, which: WindowFilter, words: list[str]
) -> list[WindowFilter] | None:
    """None if another index is better, or the words narrow too little."""
    if index_key(which):
        return None
    names = await store.called_functions(MAX_FUNCTION_NAMES)
    matching = [each for each in names if _is_named(each, words)]
    if len(names) == MAX_FUNCTION_NAMES or len(matching) > MAX_INDEXED_FUNCTIONS:
        return None
    return [replace(which, function=each) for each in matching]
