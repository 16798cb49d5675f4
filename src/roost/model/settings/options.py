"""The ranges of a function's and a call's settings, checked alike by the SDK and the server."""

import re
from collections.abc import Container
from posixpath import normpath
from typing import Any, NamedTuple

from roost.model.errors import InvalidInput
from roost.model.settings.rate_limit import parse_rate_limit
from roost.model.settings.slo import parse_slo

CALL_OPTIONS = ("memory_mb", "timeout_s", "retries", "retry_backoff_s", "slo", "delay_s")
MAX_SECRETS_PER_FUNCTION = 32
MAX_NAME_CHARS = 128
MAX_KEY_CHARS = 255
MAX_LABELS = MAX_LABEL_CHARS = 64
MAX_MOUNTS = 32
MAX_CALLED_APPS = MAX_APP_CHARS = 64
MAX_PATH_CHARS = 1024
# A container needs these for itself.
_RESERVED_FOLDERS = ("roost", "proc", "sys", "dev")

# name: (whole numbers only, least, most)
RANGES: dict[str, tuple[bool, float, float]] = {
    "memory_mb": (True, 8, 16 * 1024 * 1024),
    "timeout_s": (False, 0.001, 365 * 86400),
    "retries": (True, 0, 100),
    "retry_backoff_s": (False, 0, 3600),
    "cpu_cores": (True, 1, 1024),
    "gpus": (False, 0, 64),
    "min_warm": (True, 0, 4096),
    "keep_alive_s": (False, 0, 365 * 86400),
    "max_workers": (True, 1, 1_000_000),
    "concurrency": (True, 1, 1000),
    "batch": (True, 1, 10_000),
    "batch_wait_s": (False, 0, 3600),
    "min_cores": (False, 0.01, 1024),
    "min_mb_per_s": (False, 0.001, 1_000_000),
    "input_mb": (False, 0.001, 1e9),
    "max_concurrency": (True, 1, 1_000_000),
    "weight": (False, 0.01, 100),
    "delay_s": (False, 0, 366 * 86400),
}
_PARSERS = {"slo": parse_slo, "rate_limit": parse_rate_limit}
_NOT_FOR_FUNCTIONS = ("max_concurrency", "weight", "delay_s")
FUNCTION_OPTIONS = (*_PARSERS, *(name for name in RANGES if name not in _NOT_FOR_FUNCTIONS))


def check_option(name: str, value: object) -> None:
    """Raise InvalidInput unless `value` is None or within the option's range."""
    if value is None:
        return
    if name in _PARSERS:
        _PARSERS[name](value)
        return
    whole, least, most = RANGES[name]
    if (
        isinstance(value, bool)
        or not isinstance(value, int | float)
        or (whole and not isinstance(value, int))
        or not least <= value <= most
    ):
        kind = "a whole number" if whole else "a number"
        raise InvalidInput(f"{name} must be {kind} from {least:,} to {most:,}, not {value!r:.60}")
    if name == "gpus" and value > 1 and value % 1:
        raise InvalidInput(f"gpus must be a whole number or a fraction below 1, not {value!r}")


def checked_options(**options: Any) -> dict[str, Any]:
    """Check the options' ranges, and return the options that are not None."""
    for name, value in options.items():
        check_option(name, value)
    return {name: value for name, value in options.items() if value is not None}


def check_secret_name(name: object) -> str:
    if (
        not (isinstance(name, str) and name.isascii() and name.isidentifier())
        or len(name) > MAX_NAME_CHARS
    ):
        raise InvalidInput(
            "a secret is named as an environment variable is, such as DB_PASSWORD, in at most "
            f"{MAX_NAME_CHARS} letters, digits and underscores"
        )
    return name


def check_secret_names(names: object) -> tuple[str, ...]:
    if not isinstance(names, list | tuple | set | frozenset):
        raise InvalidInput('secrets must be a list of names, such as ["DB_PASSWORD"]')
    if len(names) > MAX_SECRETS_PER_FUNCTION:
        raise InvalidInput(f"a function can have {MAX_SECRETS_PER_FUNCTION} secrets, and no more")
    return tuple(sorted(set(map(check_secret_name, names))))


def check_called_apps(apps: object) -> tuple[str, ...]:
    if not isinstance(apps, list | tuple | set | frozenset) or len(apps) > MAX_CALLED_APPS:
        raise InvalidInput(f'calls must be a list of up to {MAX_CALLED_APPS} apps, as ["billing"]')
    for app in apps:
        if not (isinstance(app, str) and 0 < len(app) <= MAX_APP_CHARS and "." not in app):
            raise InvalidInput(
                f"calls takes apps' names, as `roost apps` has them, not {app!r:.80}"
            )
    return tuple(sorted(set(apps)))


def refuse_delay(options: Container[str], what: str) -> None:
    if "delay_s" in options:
        raise InvalidInput(f"delay_s is for spawn(), and not for {what}")


def check_key(key: object) -> str:
    if not (
        isinstance(key, str)
        and 0 < len(key.strip()) <= MAX_KEY_CHARS
        and key.isascii()
        and key.isprintable()
    ):
        raise InvalidInput(f"an idempotency key is 1 to {MAX_KEY_CHARS} printable ASCII characters")
    return key.strip()


def check_labels(labels: object) -> tuple[str, ...]:
    if not isinstance(labels, list | tuple | set | frozenset):
        raise InvalidInput('labels must be a list of names, such as ["gpu"]')
    if len(labels) > MAX_LABELS:
        raise InvalidInput(f"there can be at most {MAX_LABELS} labels, not {len(labels)}")
    for label in labels:
        if not (
            isinstance(label, str) and 0 < len(label) <= MAX_LABEL_CHARS and label.isprintable()
        ):
            raise InvalidInput(
                f"a label is 1 to {MAX_LABEL_CHARS} printable characters, not {label!r:.80}"
            )
    return tuple(sorted(set(labels)))


def check_image(image: object) -> str | None:
    if image is not None and not (
        isinstance(image, str)
        and re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.:/@-]{0,511}", image)
        and ".." not in image
    ):
        raise InvalidInput(f'image must be a name such as "python:3.12-slim", not {image!r:.80}')
    return image


class Mount(NamedTuple):
    host: str
    container: str
    writable: bool = False

    def __str__(self) -> str:
        return f"{self.host}:{self.container}{':rw' if self.writable else ''}"


def read_mount(text: str) -> Mount:
    """HOST[:CONTAINER][:ro|rw]"""
    paths = text.split(":")
    mode = paths.pop() if len(paths) > 1 and paths[-1] in ("ro", "rw") else "ro"
    if len(paths) > 2 or not all(
        path.startswith("/") and path.isprintable() and len(path) <= MAX_PATH_CHARS
        for path in paths
    ):
        raise InvalidInput(
            "a mount is HOST:CONTAINER, both absolute paths, with :rw if it is to be writable, "
            f"not {text!r:.200}"
        )
    host, container = (normpath("/" + path.lstrip("/")) for path in (paths[0], paths[-1]))
    if container.split("/")[1] in ("", *_RESERVED_FOLDERS):
        raise InvalidInput(f"nothing can be mounted at {container}; choose a path such as /data")
    return Mount(host, container, mode == "rw")


def check_mounts(mounts: object) -> tuple[str, ...]:
    """Check mounts given as strings, paths, (host, container[, mode]) tuples or a dict."""
    given = list(mounts.items()) if isinstance(mounts, dict) else mounts
    if not isinstance(given, list | tuple):
        raise InvalidInput('mounts must be a list, such as ["/srv/data:/data"], or a dict')
    if len(given) > MAX_MOUNTS:
        raise InvalidInput(f"a function can have {MAX_MOUNTS} mounts, and no more")
    read = [
        read_mount(":".join(map(str, each)) if isinstance(each, list | tuple) else str(each))
        for each in given
    ]
    targets = [mount.container for mount in read]
    if twice := [target for target in targets if targets.count(target) > 1]:
        raise InvalidInput(f"two mounts are at {twice[0]}")
    return tuple(map(str, read))


def check_function_name(name: object) -> str:
    if not isinstance(name, str) or not name.isidentifier() or len(name) > MAX_NAME_CHARS:
        raise InvalidInput(
            f"a function's name must be a Python identifier of at most {MAX_NAME_CHARS} "
            f"characters, not {name!r:.60}; give one with @roost.function(name=...)"
        )
    return name
