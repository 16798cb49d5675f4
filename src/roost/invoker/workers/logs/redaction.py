"""Keeps a function's secrets out of its logs and errors."""

import re
from bisect import bisect_right
from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

from roost.invoker.workers.logs.secret_forms import MIN_HIDDEN_CHARS, masks_by_form
from roost.model.calls import Failure

# What `pprint` puts between the quoted pieces of a long string, and the start of that.
_SEAM = re.compile(rb"""['"]\r?\n {1,1000}b?['"]""")
_OPEN_SEAM = re.compile(rb"""['"]\r?(\n {0,1000}b?)?\Z""")
_MAX_SEAM_BYTES = 1005


class _Unwrapped:
    """Output with the pieces of each wrapped string joined again."""

    def __init__(self, wrapped: bytes) -> None:
        # The plain search is many times faster than the pattern's.
        self.data = _SEAM.sub(b"", wrapped) if b"\n " in wrapped else wrapped
        # For each piece: where it starts in `data`, and how many bytes were taken out before it.
        self._starts, self._removed_bytes = [0], [0]
        for seam in _SEAM.finditer(wrapped) if len(self.data) < len(wrapped) else ():
            self._starts.append(seam.start() - self._removed_bytes[-1])
            self._removed_bytes.append(seam.end() - self._starts[-1])

    def origin(self, at: int) -> int:
        """Where a byte of `data` was in the wrapped output."""
        return at + self._removed_bytes[bisect_right(self._starts, at) - 1]


class _Match(NamedTuple):
    start: int
    end: int
    mask: bytes


class Redactor:
    def __init__(self, secrets: Mapping[str, str]) -> None:
        self._secrets = secrets

    @cached_property
    def _masks(self) -> dict[bytes, bytes]:
        # Made at first need, since most workers print nothing.
        return masks_by_form(self._secrets)

    def text(self, text: str) -> str:
        data = text.encode(errors="surrogatepass")
        masked, _ = _masked(data, self.matches(data), 0, len(data))
        return masked.decode(errors="surrogatepass")

    def failure(self, failure: Failure) -> Failure:
        if not self._secrets:
            return failure
        traceback = failure.traceback and self.text(failure.traceback)
        arguments = failure.arguments and self.text(failure.arguments)
        message = self.text(failure.message)
        return failure._replace(message=message, traceback=traceback, arguments=arguments)

    def is_in(self, data: bytes) -> bool:
        return any(form in data for form in self._masks)

    def matches(self, data: bytes) -> list[_Match]:
        """Find the secrets in the data, by start and longest first. They may overlap."""
        found = self._find(data)
        if self._masks and len((unwrapped := _Unwrapped(data)).data) < len(data):
            found += (
                _Match(unwrapped.origin(start), unwrapped.origin(end - 1) + 1, mask)
                for start, end, mask in self._find(unwrapped.data)
            )
        return sorted(found, key=lambda match: (match.start, -match.end))

    def undecided_from(self, data: bytes) -> int:
        """Where the longest end of the data starts that more data could make into a secret."""
        first = self._prefix_from(data)
        if self._masks:
            unwrapped = _Unwrapped(data)
            seam = _OPEN_SEAM.search(unwrapped.data, len(unwrapped.data) - _MAX_SEAM_BYTES)
            joined = unwrapped.data[: seam.start()] if seam else unwrapped.data
            if len(joined) < len(data) and (start := self._prefix_from(joined)) < len(joined):
                first = min(first, unwrapped.origin(start))
        return first

    def _find(self, data: bytes) -> list[_Match]:
        found = []
        for form, mask in self._masks.items():
            end = 0
            while (start := data.find(form, end)) >= 0:
                found.append(_Match(start, end := start + len(form), mask))
        return found

    def _prefix_from(self, data: bytes) -> int:
        first, view = len(data), memoryview(data)
        for form in self._masks:
            start = max(0, len(data) - len(form) + 1)
            while (start := data.find(form[0], start, first)) >= 0:
                if form.startswith(view[start:]):
                    first = start
                start += 1
        return first


class StreamRedactor:
    """Masks one stream, however it is cut up, by holding back what may be the start of a secret."""

    def __init__(self, redactor: Redactor) -> None:
        self._redactor = redactor
        self._undecided = b""
        # How much of that has been given out, as it is or under a mask.
        self._given_bytes = 0

    @property
    def is_holding(self) -> bool:
        return self._given_bytes < len(self._undecided)

    def feed(self, data: bytes) -> bytes:
        """Return what can be shown now."""
        data = self._undecided + data
        cut = self._redactor.undecided_from(data)
        shown, end = _masked(data, self._redactor.matches(data), self._given_bytes, cut)
        self._undecided, self._given_bytes = data[cut:], end - cut
        return shown

    def release(self, *, only_harmless: bool) -> bytes:
        """Return what is held. If the rest of a secret follows after all, that is still masked."""
        if not self.is_holding:
            return b""
        data, matches = self._undecided, self._redactor.matches(self._undecided)
        bare, _ = _masked(data, [match._replace(mask=b"") for match in matches], 0, len(data))
        if only_harmless and len(bare.translate(None, b" \r\n")) >= MIN_HIDDEN_CHARS:
            return b""
        shown, self._given_bytes = _masked(data, matches, self._given_bytes, len(data))
        return shown


def _masked(data: bytes, matches: list[_Match], start: int, cut: int) -> tuple[bytes, int]:
    """Mask the data from `start` to `cut`. Also returns where it ended, as a match may pass it."""
    pieces: list[bytes] = []
    at = start
    for match in matches:
        if match.start < cut and match.end > at:
            # Overlapping and adjoining pieces of one secret get one mask.
            if match.start > at or pieces[-1:] != [match.mask]:
                pieces += (data[at : match.start], match.mask)
            at = match.end
    return b"".join((*pieces, data[at:cut])), max(at, cut)
