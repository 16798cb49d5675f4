"""What a request to OpenWhisk's API asks: its flags, its page of a list and its body."""

import asyncio
import codecs
from typing import Any, NamedTuple, TypeVar

from msgspec import Raw
from starlette.requests import Request

from roost.api.http.handling import decode_json, read_body
from roost.model.errors import InvalidInput
from roost.model.limits import MB
from roost.openwhisk.activations.invocations import MAX_PAYLOAD_BYTES
from roost.openwhisk.names import Name, check_name, check_path, readable, writable

T = TypeVar("T")

DEFAULT_LISTED = 30
MAX_LISTED = 200
# 48 MB of code as base64, with parameters and annotations.
MAX_ACTION_BODY_BYTES = 68 * MB
MAX_ENTITY_BODY_BYTES = 4 * MB
# The store counts in 64 bits, and ids are nanoseconds.
MAX_NUMBER = 2**63 // 1_000_000

_FLAGS = dict.fromkeys(("true", "yes", "on", "1"), True)
_FLAGS |= dict.fromkeys(("false", "no", "off", "0"), False)


class ApiRequest(NamedTuple):
    """A request with a valid key."""

    request: Request
    # The key's namespace, and the one in the path, which may still be `_`.
    own: str
    namespace: str
    # What follows the collection in the path.
    rest: list[str]
    transaction: str

    def name_to_read(self) -> Name:
        return Name(readable(self.namespace, self.own), check_path("/".join(self.rest)))

    def name_to_write(self, *, in_package: bool = False) -> Name:
        check = check_path if in_package else check_name
        return Name(writable(self.namespace, self.own), check("/".join(self.rest)))

    def flag(self, name: str, *, default: bool = False) -> bool:
        # The JavaScript client writes out an option that its caller passed on unset.
        text = self.request.query_params.get(name, "").lower()
        if text in ("", "undefined", "null"):
            return default
        if text not in _FLAGS:
            raise InvalidInput(f"{name} must be true or false, not {text!r:.40}")
        return _FLAGS[text]

    def number(self, name: str, most: int = MAX_NUMBER) -> int | None:
        text = self.request.query_params.get(name, "")
        if text in ("", "undefined", "null"):
            return None
        if not (text.isascii() and text.isdigit() and len(text) < 20 and int(text) <= most):
            raise InvalidInput(f"{name} must be a whole number from 0 to {most}, not {text!r:.40}")
        return int(text)

    def page(self) -> tuple[int, int]:
        """How many to skip, and how many to list."""
        limit = self.number("limit", MAX_LISTED)
        return self.number("skip") or 0, DEFAULT_LISTED if limit is None else limit or MAX_LISTED

    async def body(self, shape: type[T], limit_bytes: int = MAX_ENTITY_BODY_BYTES) -> T:
        data = await read_body(self.request, limit_bytes)
        if data[:64].removeprefix(codecs.BOM_UTF8).strip() in (b"", b"null") and len(data) <= 64:
            data = b"{}"
        if len(data) > MB:
            return await asyncio.to_thread(decode_json, data, shape)
        return decode_json(data, shape)

    async def payload(self) -> dict[str, Any]:
        return await self.body(dict[str, Raw], MAX_PAYLOAD_BYTES)
