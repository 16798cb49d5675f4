"""Requests to one prefix of a bucket, through obstore. Each raises S3Failure if it fails."""

import asyncio
import os
import re
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, cast
from urllib.parse import urlsplit

from obstore.exceptions import BaseError
from obstore.store import S3Store

from roost.model.errors import InvalidInput, Unavailable
from roost.model.limits import MB
from roost.model.s3_address import S3Address
from roost.store.blobs.s3.failures import S3Failure, cause_of, is_missing_object

if TYPE_CHECKING:
    from obstore.store import ClientConfig, S3Config

# A transfer holds this many parts in memory, whatever the size of its blob.
PART_BYTES = 8 * MB
PARTS_AT_ONCE = 4
# S3 takes 10,000, so the parts of a blob of over 78 GB are larger.
MAX_PARTS = 10_000
# The timeout of one request, which moves at most a part.
REQUEST_S = 120.0
# The timeout of a request that moves only a few bytes.
SMALL_REQUEST_S = 10.0
# These take about two seconds, and spare a large upload from starting again for one bad reply.
RETRIES = 5

# In obstore's order of precedence.
_ENDPOINT_VARIABLES = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")


class Bucket:
    def __init__(self, address: S3Address, keys: Mapping[str, str]) -> None:
        """`keys` come from `take_keys`. obstore reads the other AWS_* variables itself."""
        self.address = address
        self._keys = keys
        self._endpoint = _endpoint()
        _check_region()
        # Not every server has the request that deletes several objects.
        config = cast("S3Config", {**keys, "disable_bulk_delete": True})
        if self._endpoint is not None:
            config["aws_endpoint_url_s3"] = self._endpoint
        try:
            self._store = S3Store(
                address.bucket, prefix=address.prefix or None, config=config,
                client_options=_client_options(self._endpoint),
                retry_config={"max_retries": RETRIES},
            )  # fmt: skip
        except (BaseError, ValueError) as error:
            why = str(error).partition("\n")[0]
            for value in keys.values():
                why = why.replace(value, "…")
            raise InvalidInput(f"the AWS_* variables cannot be used: {why:.200}") from None

    def at(self, address: S3Address) -> "Bucket":
        """Another bucket or prefix, with the same keys and endpoint."""
        return Bucket(address, self._keys)

    async def check(self) -> None:
        """Try all that the keys must allow, and raise Unavailable with the step that fails."""
        name, step = f"check-{secrets.token_hex(8)}", "list"
        try:
            with _requesting():
                async with asyncio.timeout(SMALL_REQUEST_S):
                    await self._store.list_with_delimiter_async(name)
            step = "write to"
            await self.write_text(name, "")
            step = "delete from"
            await self.delete(name)
            step = "read"
            await self.read_text(name)
        except S3Failure as failure:
            where = f" at {self._endpoint}" if self._endpoint else ""
            raise Unavailable(f"cannot {step} {self.address.url}{where}: {failure.cause}") from None

    async def read_text(self, name: str) -> str | None:
        """The start of a small object, or None if there is none."""
        with _requesting(may_be_missing=True):
            async with asyncio.timeout(SMALL_REQUEST_S):
                found = await self._store.get_async(name)
                return bytes(await anext(found.stream(), b"")).decode(errors="replace")
        return None

    async def write_text(self, name: str, text: str) -> None:
        with _requesting():
            async with asyncio.timeout(SMALL_REQUEST_S):
                await self._store.put_async(name, text.encode())

    async def size_bytes(self, name: str) -> int | None:
        """The object's size. None if it or the bucket is missing, since S3's reply is the same."""
        with _requesting(may_be_missing=True):
            return (await self._store.head_async(name))["size"]
        return None

    async def read(self, name: str, span: range) -> memoryview:
        with _requesting():
            data = await self._store.get_range_async(name, start=span.start, end=span.stop)
        return memoryview(data)

    async def upload(self, name: str, file: Path, size_bytes: int) -> None:
        part_bytes = max(PART_BYTES, size_bytes // MAX_PARTS + 1)
        with _requesting():
            await self._store.put_async(
                name, file, chunk_size=part_bytes, max_concurrency=PARTS_AT_ONCE
            )

    async def delete(self, name: str) -> None:
        with _requesting(may_be_missing=True):
            async with asyncio.timeout(SMALL_REQUEST_S):
                await self._store.delete_async(name)

    async def names(self, folder: str) -> set[str]:
        """The names of the objects under the folder, relative to it."""
        names: set[str] = set()
        with _requesting():
            async for page in self._store.list(folder, chunk_size=1000):
                names.update(each["path"].removeprefix(f"{folder}/") for each in page)
        return names


@contextmanager
def _requesting(*, may_be_missing: bool = False) -> Iterator[None]:
    try:
        yield
    except (BaseError, OSError, ValueError) as error:
        if not (may_be_missing and is_missing_object(error)):
            raise S3Failure(cause_of(error)) from None


def _check_region() -> None:
    for name in ("AWS_REGION", "AWS_DEFAULT_REGION"):
        # obstore panics on one that no URL or header can hold.
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", region := os.environ.get(name, "unset")):
            raise InvalidInput(f"{name} must be like eu-west-1, not {region!r:.60}")


def _endpoint() -> str | None:
    for name in _ENDPOINT_VARIABLES:
        if url := os.environ.get(name, "").strip():
            if not _is_endpoint(url):
                raise InvalidInput(f"{name} must be like https://HOST:PORT, with no password")
            return url.rstrip("/")
    return None


def _is_endpoint(url: str) -> bool:
    try:
        parts = urlsplit(url)
        has_host = bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
    is_plain = url.isascii() and url.isprintable() and not set(url) & set(' @?#"<>\\^`{|}')
    return parts.scheme in ("http", "https") and has_host and is_plain


def _client_options(endpoint: str | None) -> "ClientConfig":
    options: ClientConfig = {"timeout": timedelta(seconds=REQUEST_S)}
    if endpoint is not None and endpoint.startswith("http:"):
        options["allow_http"] = True
    elif file := os.environ.get("AWS_CA_BUNDLE"):
        try:
            options["root_certificate"] = Path(file).read_bytes()
        except OSError as error:
            raise InvalidInput(f"cannot read AWS_CA_BUNDLE, {file}: {error.strerror}") from None
    return options
