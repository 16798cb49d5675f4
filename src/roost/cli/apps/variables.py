"""`--env` and `--env-file`, and the environment that a run's functions inherit."""

import io
import os
from pathlib import Path
from typing import Annotated

from typer import Option

from roost.formats.text import read_text, unreadable_reported
from roost.model.errors import InvalidInput
from roost.model.settings.variables import OWN_PREFIX, Variables, encoded
from roost.sdk.connection.home import find_address, home_path, local_address

Env = Annotated[
    list[str] | None,
    Option(
        "--env",
        metavar="NAME[=VALUE]",
        help="An environment variable for the app; without a value, this command's own. "
        "May be repeated.",
    ),
]
EnvFiles = Annotated[
    list[Path] | None,
    Option("--env-file", metavar="FILE", help="A .env file of such variables. May be repeated."),
]


def named_variables(words: list[str] | None, files: list[Path] | None) -> dict[str, str]:
    """Read the options' variables. `--env` counts more than a file, and a later one most."""
    named: dict[str, str] = {}
    for file in files or ():
        named |= _read_env_file(file)
    for word in words or ():
        name, equals, value = word.partition("=")
        if not equals and name not in os.environ:
            raise InvalidInput(f"--env {name:.60} has no =VALUE, and no such variable is set")
        named[name] = value if equals else os.environ[name]
    Variables(encoded(named)).check()
    return named


def inherited_variables() -> dict[str, str]:
    """This command's environment, or nothing if the server is elsewhere or another user's."""
    home = home_path()
    if not os.path.isdir(home) or os.stat(home).st_uid != os.getuid():
        return {}
    local = local_address(home)
    if local is None or local.url != find_address().url:
        return {}
    return {name: value for name, value in os.environ.items() if _is_for_functions(name)}


def _is_for_functions(name: str) -> bool:
    return bool(name) and name.isprintable() and not name.startswith(OWN_PREFIX)


def _read_env_file(file: Path) -> dict[str, str]:
    import logging

    from dotenv import dotenv_values

    def refuse(record: logging.LogRecord) -> bool:
        raise InvalidInput(f"{file} is not all NAME=VALUE lines: {record.getMessage()}")

    # The library only logs a line that it cannot read, and would go on without that variable.
    logger, handler = logging.getLogger("dotenv"), logging.Handler(logging.WARNING)
    handler.addFilter(refuse)
    logger.addHandler(handler)
    try:
        with unreadable_reported(file):
            read = dotenv_values(stream=io.StringIO(read_text(file)))
    finally:
        logger.removeHandler(handler)
    values = {name: os.environ.get(name) if text is None else text for name, text in read.items()}
    # Such a file often has ROOST_URL and ROOST_TOKEN too, which are for commands.
    return {k: v for k, v in values.items() if v is not None and _is_for_functions(k)}
