"""`roost components`"""

import sys
from typing import Annotated, Any

from typer import Argument, Option

from roost.cli.connection import any_server, get, segment, send
from roost.cli.printing import JsonFlag, age, print_json, print_reply, print_table, size
from roost.model.errors import InvalidInput, NotFound


def components(
    name: Annotated[str | None, Argument(help="Only this one.", metavar="NAME")] = None,
    delete: Annotated[bool, Option("--delete", help="Remove it, with its state.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """List the named components, or remove one.

    \b
    Example:
      roost components hits --delete
    """
    if delete:
        if name is None:
            raise InvalidInput("--delete needs a component's name")
        with any_server():
            removed = send("DELETE", f"/v1/components/{segment(name)}")
        print_reply(removed, f"Removed {removed['name']}.", as_json=as_json)
        return
    with any_server():
        found = [
            each for each in get("/v1/components")["components"] if name in (None, each["name"])
        ]
    if name is not None and not found:
        raise NotFound(f"no component is named {name!r:.140}")
    if as_json:
        print_json({"components": found})
    elif not found:
        print('No named components; make one with Class.options(name="hits")().', file=sys.stderr)
    else:
        columns = ["NAME", "CLASS", "APP", "STATUS", "NODE", "CALL", ">CHECKPOINT", ">SIZE"]
        print_table(columns, map(_row, found))
    for each in () if as_json else found:
        if each["last_loss"] and (name or each["status"] == "lost"):
            print(f"Last loss: {each['last_loss']}")
        elif each["checkpoint_error"]:
            print(f"{each['name']} takes no checkpoints: {each['checkpoint_error']}")


def _row(component: dict[str, Any]) -> list[object]:
    taken_at = component["checkpoint_at"]
    first = [component[key] for key in ("name", "class", "app", "status", "node", "call")]
    return [*first, taken_at and age(taken_at), size(component["checkpoint_bytes"])]
