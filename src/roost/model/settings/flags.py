"""Settings that users give as a command's flags, which errors name as such."""

from collections.abc import Mapping

from roost.model.errors import InvalidInput


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def check_ranges(values: Mapping[str, float | None], **ranges: tuple[float, float]) -> None:
    """Raise InvalidInput for a value outside its range. One that is None or missing passes."""
    for name, (least, most) in ranges.items():
        value = values.get(name)
        if value is not None and not least <= value <= most:
            raise InvalidInput(f"{flag_of(name)} must be from {least:,} to {most:,}, not {value}")
