"""The URL of a place in S3, and the keys to it. Importing this does not load obstore."""

import re
from collections.abc import Mapping, MutableMapping
from typing import NamedTuple

from roost.model.errors import InvalidInput

_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*://")
# Only characters that no S3 server and no client escapes, so that the prefix is what it seems.
_URL = re.compile(r"s3://([A-Za-z0-9][\w.-]{1,254})((?:/(?!\.\.?(?:/|$))[\w.=-]+)*)/?", re.ASCII)
MAX_URL_CHARS = 512

# By variable, the name of obstore's option.
_KEY_OPTIONS = {
    "AWS_ACCESS_KEY_ID": "access_key_id",
    "AWS_SECRET_ACCESS_KEY": "secret_access_key",
    "AWS_TOKEN": "session_token",
    "AWS_SESSION_TOKEN": "session_token",
    "AWS_SSE_CUSTOMER_KEY_BASE64": "sse_customer_key_base64",
    "AWS_WEB_IDENTITY_TOKEN_FILE": "web_identity_token_file",
    "AWS_ROLE_ARN": "role_arn",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI": "container_credentials_relative_uri",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI": "container_credentials_full_uri",
    "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE": "container_authorization_token_file",
    "AWS_METADATA_ENDPOINT": "metadata_endpoint",
}
# Each is enough to sign requests with.
_KEY_SOURCES = (
    {"access_key_id", "secret_access_key"},
    {"web_identity_token_file", "role_arn"},
    {"container_credentials_relative_uri"},
    {"container_credentials_full_uri", "container_authorization_token_file"},
    {"metadata_endpoint"},
)


class S3Address(NamedTuple):
    bucket: str
    # Empty, or with no slash at either end.
    prefix: str

    @property
    def url(self) -> str:
        return f"s3://{self.bucket}/{self.prefix}".rstrip("/")


def parse_address(blobs: str | None) -> S3Address | None:
    """The address in a value of `--blobs`, or None if that is not a URL."""
    if blobs is None or not _SCHEME.match(blobs):
        return None
    if len(blobs) > MAX_URL_CHARS or (match := _URL.fullmatch(blobs)) is None:
        # The value is not shown, since it may hold keys.
        raise InvalidInput(
            "--blobs takes a folder or s3://BUCKET/PREFIX, with a prefix of letters, digits and "
            "_-.=/ alone; keys and the endpoint go in AWS_* variables"
        )
    return S3Address(match[1], match[2].lstrip("/"))


def take_keys(environment: MutableMapping[str, str]) -> Mapping[str, str]:
    """Take S3's keys out of the environment, which the builds of apps' packages inherit."""
    given = ((option, environment.pop(name, "").strip()) for name, option in _KEY_OPTIONS.items())
    keys = {option: value for option, value in given if value}
    # Left to itself, obstore would ask a cloud's metadata address, and blame the network.
    if not any(source <= keys.keys() for source in _KEY_SOURCES):
        raise InvalidInput(
            "--blobs s3://… needs AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or the variables "
            "of a role; profiles and the files in ~/.aws are not read"
        )
    if not all(value.isascii() and value.isprintable() for value in keys.values()):
        raise InvalidInput("the keys in the AWS_* variables must be printable ASCII")
    return keys
