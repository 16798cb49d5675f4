"""The ranges of a function's and a call's settings, checked alike by the SDK and the server."""

from roost.model.errors import InvalidInput

CALL_OPTIONS = ("memory_mb", "timeout_s", "retries")
MAX_NAME_CHARS = 128

# name: (whole numbers only, least, most)
_RANGES: dict[str, tuple[bool, float, float]] = {
    "memory_mb": (True, 8, 16 * 1024 * 1024),
    "timeout_s": (False, 0.001, 365 * 86400),
    "retries": (True, 0, 100),
    "cpu_cores": (True, 1, 1024),
}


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


def check_function_name(name: object) -> str:
    if not isinstance(name, str) or not name.isidentifier() or len(name) > MAX_NAME_CHARS:
        raise InvalidInput(
            f"a function's name must be a Python identifier of at most {MAX_NAME_CHARS} "
            f"characters, not {name!r:.60}; give one with @roost.function(name=...)"
        )
    return name
