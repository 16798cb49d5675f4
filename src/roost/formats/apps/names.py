"""The names that apps and namespaces may have."""

import unicodedata

from roost.model.errors import InvalidInput

MAX_NAME_CHARACTERS = 64


def check_app_name(name: str) -> str:
    """Return `name` in Unicode's composed form, or raise `InvalidInput`."""
    name = unicodedata.normalize("NFC", name)
    if len(name) > MAX_NAME_CHARACTERS:
        raise InvalidInput(
            f"the app name {name[:20]!r}… has {len(name)} characters; "
            f"the limit is {MAX_NAME_CHARACTERS}"
        )
    if not name or not all(map(_fits_a_name, name)):
        raise InvalidInput(f"{name!r} cannot be an app's name: use only letters, digits, _ and -")
    return name


def app_name(given: str | None, default: str) -> str:
    """Check the given name, or else make a valid one of `default`."""
    default = unicodedata.normalize("NFC", default)[:MAX_NAME_CHARACTERS]
    default = "".join(each if _fits_a_name(each) else "-" for each in default)
    try:
        return check_app_name(default if given is None else given)
    except InvalidInput as error:
        if given is None:
            raise InvalidInput(f"{error}; rename it or give the app a name with --name") from None
        raise


def _fits_a_name(character: str) -> bool:
    return (
        character in "_-" or character.isalnum() or unicodedata.category(character) in ("Mn", "Mc")
    )
