"""`roost secret`"""

import getpass
import os
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from roost.cli.connection import any_server, get, segment, send
from roost.cli.groups import group
from roost.cli.printing import JsonFlag, age, print_listing, print_reply
from roost.formats.text import decode_text, open_input, unreadable_reported
from roost.model.errors import InvalidInput, TooLarge
from roost.model.limits import KB, MAX_SECRET_BYTES
from roost.model.settings.options import check_secret_name

Name = Annotated[str, Argument(help="The environment variable's name.", metavar="NAME")]


def set_secret(
    name: Name,
    value: Annotated[
        str | None,
        Argument(help="Better left out, since others can see a command line.", metavar="VALUE"),
    ] = None,
    from_file: Annotated[Path | None, Option(help="Take the value from this file.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Set or rotate a secret. Workers that have the old value are replaced.

    The value is asked for, or read from standard input. One final newline is dropped.

    \b
    Example:
      roost secret set DB_PASSWORD < password.txt
    """
    if value is None and from_file is None and "=" in name:
        name, _, value = name.partition("=")
    check_secret_name(name)
    if value is not None and from_file is not None:
        raise InvalidInput("give a value or --from-file, not both")
    text = _read_value(name, from_file) if value is None else _as_text(os.fsencode(value))
    with any_server():
        reply = send("PUT", f"/v1/secrets/{name}", {"value": text})
    if text != text.strip():
        # No command shows the value, so a stray blank line would be hard to find.
        print(f"roost: {name} begins or ends with white space, which is kept", file=sys.stderr)
    users = f" It is used by {', '.join(reply['used_by'])}." if reply["used_by"] else ""
    print_reply(reply, f"Set {name}.{users}", as_json=as_json)


def list_secrets(as_json: JsonFlag = False) -> None:
    """List secrets' names. No command shows their values.

    \b
    Example:
      roost secret list
    """
    with any_server():
        listing = get("/v1/secrets")
    rows = ([s["name"], age(s["updated_at"]), ", ".join(s["used_by"])] for s in listing["secrets"])
    hint = "No secrets; try `roost secret set NAME`."
    print_listing(listing, ["NAME", ">SET", "USED BY"], rows, as_json=as_json, if_empty=hint)


def delete_secret(name: Name, as_json: JsonFlag = False) -> None:
    """Delete a secret that no deployed function, unfinished call, job or run needs.

    \b
    Example:
      roost secret delete DB_PASSWORD
    """
    path = f"/v1/secrets/{segment(name)}"
    with any_server():
        reply = send("DELETE", path)
    print_reply(reply, f"Deleted {name}.", as_json=as_json)


def forget_key(
    key_id: Annotated[
        str, Argument(help="As named by a server that lacks the key.", metavar="KEY_ID")
    ],
    store: Annotated[
        str | None,
        Option(envvar="ROOST_STORE", help="postgresql://… [default: SQLite in ROOST_HOME]"),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Delete all that a lost key encrypted, so that the server starts with a new one.

    Stop every controller first. This deletes secrets, apps' environment variables and index
    settings, OpenWhisk's entities and the cluster's credentials. Records, logs and tokens stay.

    \b
    Example:
      roost secret forget-key 3f9a1c0b5d7e2f48
    """
    # Imported late, since the other subcommands need no part of the server.
    import asyncio

    from roost.sdk.connection.home import home_path
    from roost.server.key import forget_key
    from roost.server.settings import Settings, take_key

    asyncio.run(forget_key(Settings(home_path(), key=take_key(), store=store), key_id))
    print_reply(
        {"forgotten": key_id},
        "Forgot the key. Start the server, set the secrets again, and deploy the apps again.",
        as_json=as_json,
    )


def _read_value(name: str, file: Path | None) -> str:
    if file is None and sys.stdin.isatty():
        return _as_text(os.fsencode(getpass.getpass(f"Value of {name}: ")))
    with unreadable_reported(file), open_input(file) if file else sys.stdin.buffer as source:
        # Room for a file in UTF-32. The server holds the value itself to its limit.
        data = source.read(4 * MAX_SECRET_BYTES + 16)
        if source.read(1):
            raise TooLarge(f"the value is over the limit of {MAX_SECRET_BYTES // KB} KB")
    return _as_text(data).removesuffix("\n")


def _as_text(data: bytes) -> str:
    try:
        return decode_text(data)
    except UnicodeError:
        raise InvalidInput("the value is not UTF-8 text; encode it with base64") from None


secret = group(
    "Set, list and delete the secrets that functions get as environment variables.",
    "roost secret set DB_PASSWORD",
    list_secrets,
    set=set_secret,
    delete=delete_secret,
    **{"forget-key": forget_key},
)
