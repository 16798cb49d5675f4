"""OpenWhisk's kinds of action, and the image in which it runs each."""

import re

# From Apache OpenWhisk's ansible/files/runtimes.json. A language's first kind is its default.
_IMAGES = {
    "nodejs:20": "action-nodejs-v20",
    "nodejs:18": "action-nodejs-v18",
    "python:3.10": "action-python-v3.10",
    "python:3.11": "action-python-v3.11",
    "swift:5.3": "action-swift-v5.3",
    "swift:5.7": "action-swift-v5.7",
    "java:8": "java8action",
    "php:8.1": "action-php-v8.1",
    "ruby:2.5": "action-ruby-v2.5",
    "go:1.20": "action-golang-v1.20",
    "dotnet:3.1": "action-dotnet-v3.1",
    "dotnet:6.0": "action-dotnet-v6.0",
    "rust:1.34": "action-rust-v1.34",
}
# Those of its earlier releases, which manifests still name.
_EARLIER_IMAGES = {
    "nodejs:12": "action-nodejs-v12",
    "nodejs:14": "action-nodejs-v14",
    "swift:5.1": "action-swift-v5.1",
    "swift:5.4": "action-swift-v5.4",
    "php:7.3": "action-php-v7.3",
    "php:7.4": "action-php-v7.4",
    "php:8.0": "action-php-v8.0",
    "go:1.15": "action-golang-v1.15",
    "dotnet:2.2": "action-dotnet-v2.2",
}
_ANY_VERSION = re.compile(r"python:3(\.[0-9]{1,2})?|nodejs:[0-9]{1,2}")

# Without `blackbox` and `sequence`, which have no runtime.
KINDS = tuple(_IMAGES)
_VERSIONS = ("python:3", *(f"python:3.{n}" for n in range(6, 15)))
_VERSIONS += tuple(f"nodejs:{n}" for n in range(6, 26, 2))
# For a client that wants a list of all that it may ask for.
NAMED_KINDS = tuple(dict.fromkeys((*KINDS, *_EARLIER_IMAGES, *_VERSIONS)))


def resolve_kind(kind: str) -> str | None:
    """The kind to store: `LANGUAGE` and `LANGUAGE:default` become a version. None if unknown."""
    if kind in _IMAGES or kind in _EARLIER_IMAGES or _ANY_VERSION.fullmatch(kind):
        return kind
    return _default(kind.removesuffix(":default"))


def runtime_image(kind: str) -> str | None:
    """The image that runs a kind. A version of Python or Node without one gets the default's."""
    if (known := resolve_kind(kind)) is None:
        return None
    images = _IMAGES | _EARLIER_IMAGES
    name = images.get(known) or images[_default(language(known)) or known]
    return f"openwhisk/{name}:nightly"


def runs_in_process(kind: str) -> bool:
    return language(kind) in ("python", "nodejs")


def language(kind: str) -> str:
    return kind.partition(":")[0]


def _default(name: str) -> str | None:
    return next((kind for kind in KINDS if language(kind) == name), None)
