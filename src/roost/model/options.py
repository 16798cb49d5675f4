"""The ranges of a function's and a call's settings, checked alike by the SDK and the server."""

from typing import Any

from roost.model.errors import InvalidInput

CALL_OPTIONS = ("memory_mb", "timeout_s", "retries", "retry_backoff_s")
MAX_SECRETS_PER_FUNCTION = 32
MAX_NAME_CHARS = 128
MAX_KEY_CHARS = 255
MAX_LABELS = MAX_LABEL_CHARS = 64

# name: (whole numbers only, least, most)
_RANGES: dict[str, tuple[bool, float, float]] = {
    "memory_mb": (True, 8, 16 * 1024 * 1024),
    "timeout_s": (False, 0.001, 365 * 86400),
    "retries": (True, 0, 100),
    "retry_backoff_s": (False, 0, 3600),
    "cpu_cores": (True, 1, 1024),
    "min_warm": (True, 0, 4096),
    "keep_alive_s": (False, 0, 365 * 86400),
    "max_workers": (True, 1, 1_000_000),
    "concurrency": (True, 1, 1000),
    "max_concurrency": (True, 1, 1_000_000),
}
FUNCTION_OPTIONS = tuple(name for name in _RANGES if name != "max_concurrency")


def check_option(name: str, value: object) -> None:
    """Raise InvalidInput unless `value` is None or within the option's range."""
    if value is None:
        return
    whole, least, most = _RANGES[name]
    if (
        isinstance(value, bool)
        or not isinstance(value, int | float)
        or (whole and not isinstance(value, int))
        or not least <= value <= most
    ):
        kind = "a whole number" if whole else "a number"
        raise InvalidInput(f"{name} must be {kind} from {least:,} to {most:,}, not {value!r:.60}")


def checked_options(**options: Any) -> dict[str, Any]:
    """Those that are not None."""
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


def check_key(key: str) -> str:
    if not (0 < len(key.strip()) <= MAX_KEY_CHARS and key.isascii() and key.isprintable()):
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


def check_function_name(name: object) -> str:
    if not isinstance(name, str) or not name.isidentifier() or len(name) > MAX_NAME_CHARS:
        raise InvalidInput(
            f"a function's name must be a Python identifier of at most {MAX_NAME_CHARS} "
            f"characters, not {name!r:.60}; give one with @roost.function(name=...)"
        )
    return name
