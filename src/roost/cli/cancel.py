"""`roost cancel`"""

from typing import Annotated

from typer import Argument

from roost.cli.connection import any_server, call_path
from roost.cli.printing import JsonFlag, print_json

_SAID = {
    "cancelled": "is cancelled",
    "succeeded": "had already succeeded",
    "failed": "had already failed",
}


def cancel(
    call_id: Annotated[str, Argument(help="A call's id.", metavar="ID")], as_json: JsonFlag = False
) -> None:
    """Stop a queued or running call, and the calls that it made.

    \b
    Example:
      roost cancel 18f3a6c29b7d4e10
    """
    from roost.sdk.transport import request_json

    path = f"{call_path(call_id)}/cancel"
    with any_server():
        record = request_json("POST", path)
    if as_json:
        print_json(record)
    else:
        print(f"Call {record['id']} {_SAID.get(record['status'], 'is being cancelled')}.")
