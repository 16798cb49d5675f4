"""Reading many records in bounded memory, though each may hold an error of half a megabyte."""

from array import array
from collections.abc import Iterable, Sequence

from roost.model.calls import Failure
from roost.model.limits import KB

PAGE_BYTES = 512 * KB
# A query for many records brings those up to this size with it, and the others are read in pages.
SMALL_RECORD_BYTES = 8 * KB
SHORT_MESSAGE_CHARS = 1000


def paged(sizes: Iterable[tuple[int, int]]) -> list[Sequence[int]]:
    """Group (id, bytes) pairs, in their order, into pages of ids."""
    pages: list[array[int]] = []
    left_bytes = 0
    for call_id, size_bytes in sizes:
        if size_bytes > left_bytes:
            # A slow client's pages are kept for as long as it reads, and an array is compact.
            pages.append(array("q"))
            left_bytes = PAGE_BYTES
        pages[-1].append(call_id)
        left_bytes -= size_bytes
    return list(pages)


def shortened(failure: Failure | None) -> Failure | None:
    """A failure cut to what a row of a list shows."""
    return failure and failure._replace(
        message=failure.message[:SHORT_MESSAGE_CHARS], traceback=None
    )
