"""A map's inputs on their way to the server: read lazily, encoded, and sent in batches."""

import operator
import reprlib
import sys
import time
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate, islice, repeat
from typing import TYPE_CHECKING, Any

from roost.model.errors import InvalidInput
from roost.model.limits import KB, MB
from roost.model.settings.options import check_key, check_option, refuse_delay
from roost.model.text import counted
from roost.sdk.calls import client
from roost.sdk.calls.arguments import Arguments, Encoder, Split, inline_bytes
from roost.sdk.calls.presence import Presence
from roost.sdk.calls.target import Target, new_key
from roost.sdk.outcome import Outcome

if TYPE_CHECKING:
    from roost.sdk.calls.digests import InputDigests

BATCH_BYTES = 2 * MB
# The arguments in one request, which then fits the 1 MB that proxies commonly allow.
REQUEST_BYTES = MB - 96 * KB
# What an upload or a reference takes at most in a request.
NAME_BYTES = 80
# Inputs that come slowly are sent as they come.
BATCH_GATHER_S = 0.02

_short = reprlib.Repr()
_short.maxstring = _short.maxother = 200


@dataclass(slots=True)
class Item:
    index: int
    args: tuple[Any, ...]
    size_bytes: int = 0
    arguments: Arguments = b""
    # In a job with a key.
    digest: str = ""
    outcome: Outcome | InvalidInput | None = None


class Inputs:
    """Reads, encodes and sends the inputs of one job."""

    def __init__(
        self,
        target: Target,
        iterables: tuple[Iterable[Any], ...],
        /,
        *,
        star: bool,
        stored: bool = False,
        max_concurrency: int | None = None,
        kwargs: Mapping[str, Any] | None = None,
        key: str | None = None,
        **unknown: Any,
    ) -> None:
        if unknown:
            raise TypeError(
                f"map() has no option {min(unknown)!r}; the function's own keyword arguments go "
                f"in kwargs={{{min(unknown)!r}: ...}}"
            )
        if not iterables:
            raise TypeError(f"{target.function}.map() needs an iterable of inputs")
        refuse_delay(target.options, "a map")
        if "key" in target.options:
            raise InvalidInput("options(key=) is for one call; give a map its key with map(key=)")
        check_option("max_concurrency", max_concurrency)
        self.job_id = new_key()
        self.presence = Presence(self.job_id)
        self.target = target
        self.key = None if key is None else check_key(key)
        hint = min(operator.length_hint(each, -1) for each in iterables)
        self.total = hint if hint >= 0 else None
        self.unsent: deque[Item] = deque()
        # What reading the next input raised.
        self.error: Exception | None = None
        # The server has some of them; it knows that it has all.
        self.is_begun = self.is_complete = False
        self.from_older_code = 0
        self._star = star
        self._kwargs = dict(kwargs or {})
        # A generator may give one object again and again, and change it in between.
        are_fixed = all(type(each) in (list, tuple, range, repeat) for each in iterables)
        shared = [*target.bound, *self._kwargs.values()]
        self._encoder = Encoder(target, shared, inputs_are_fixed=are_fixed)
        self._about = {"max_concurrency": max_concurrency, "stored": stored, "key": self.key}
        self._read = 0
        self._source: Iterator[tuple[Any, ...]] | None
        self._source = map(tuple, iterables[0]) if star else zip(*iterables, strict=False)
        self._digests: InputDigests | None = None

    @property
    def has_more(self) -> bool:
        return self._source is not None

    def gather(self, most: int) -> list[Item]:
        """Read a batch into `unsent`. An input that cannot be sent has the error as its outcome."""
        assert self._source is not None
        items: list[Item] = []
        deadline_s, left_bytes = time.monotonic() + BATCH_GATHER_S, BATCH_BYTES
        while len(items) < most and left_bytes > 0 and time.monotonic() < deadline_s:
            try:
                items.append(item := Item(self._read, next(self._source)))
            except Exception as error:
                self.error = None if isinstance(error, StopIteration) else error
                self._source = None
                break
            self._read += 1
            try:
                item.arguments = self._encoder.encode(item.args, self._kwargs)
                item.digest = self._digest(item.args) if self.key else ""
            except InvalidInput as error:
                item.outcome = error
            else:
                item.size_bytes = _upload(item.arguments)
                left_bytes -= item.size_bytes
                self.unsent.append(item)
        return items

    def send(self, most: int) -> tuple[list[Item], client.Accepted]:
        """Offer the first unsent inputs, perhaps none, and return those offered. Raises Busy."""
        items = list(islice(self.unsent, most))
        ends = accumulate(request_bytes(item.arguments) for item in items)
        del items[max(1, sum(end <= REQUEST_BYTES for end in ends)) :]
        last = not self.has_more and self.error is None and len(items) == len(self.unsent)
        job = {
            **self._about,
            "indexes": [item.index for item in items],
            "digests": [item.digest for item in items if self.key],
            "total": self._read if last else self.total,
            "last": last,
            # For an SLO's budget: as far as inputs without a length have been read.
            "fanout": self._read,
        }
        # Before the request, since an interrupted one may still arrive.
        self.is_begun = True
        accepted = client.submit(self.target, [i.arguments for i in items], self.job_id, job=job)
        # A redeploy in mid-map must not give one job two versions.
        self.target = self.target._replace(version=accepted.version)
        count = len(items) if self._about["stored"] else len(accepted.ids)
        for _ in range(count):
            self.unsent.popleft().arguments = b""
        self.is_complete = last and count == len(items)
        self.from_older_code += accepted.from_older_code
        if self.target.inline is None:
            self.presence.begin()
        if not self.is_complete:
            self.presence.show()
        return items, accepted

    def blame(self, error: Exception, item: Item) -> None:
        given = item.args[0] if len(item.args) == 1 and not self._star else item.args
        note = f"from {self.target.function}.map, input {item.index}"
        # Python refuses to write out an integer of thousands of digits.
        with suppress(ValueError):
            note += f": {_short.repr(given)}"
        annotate(error, note, roost_index=item.index, roost_input=given, roost_job=self.job_id)

    def close(self) -> None:
        self.presence.end()
        if self._digests is not None:
            self._digests.close()

    def _digest(self, args: tuple[Any, ...]) -> str:
        if self._digests is None:
            from roost.sdk.calls.digests import InputDigests

            self._digests = InputDigests(self._kwargs)
        return self._digests.next(self.target.bound + args)


def _upload(arguments: Arguments) -> int:
    """Send what is large before the next input is read. Returns the bytes that are this call's."""
    if not isinstance(arguments, Split):
        return len(arguments)
    unsent = [upload for upload in arguments.uploads if not upload.digest]
    for upload in unsent:
        upload.send()
    return request_bytes(arguments) + sum(upload.size_bytes for upload in unsent)


def request_bytes(arguments: Arguments) -> int:
    if not isinstance(arguments, Split):
        return len(arguments)
    names = len(arguments.uploads) + len(arguments.refs)
    return len(inline_bytes(arguments)) + NAME_BYTES * names


def annotate(error: Exception, note: str, **attributes: object) -> None:
    # Not by assignment or `add_note`, which a frozen dataclass refuses.
    notes = vars(error).get("__notes__")
    vars(error).update(attributes, __notes__=[*(notes if type(notes) is list else ()), note])


def say_from_older_code(count: int) -> None:
    if count:
        results = counted(count, "result")
        print(f"roost: {results} under this key came from older code", file=sys.stderr)
