"""`roost cancel`"""

from typing import Annotated

from typer import Argument

from roost.cli.connection import any_server, call_path, segment, send
from roost.cli.printing import JsonFlag, print_reply
from roost.model.errors import NotFound

_SAID = {
    "cancelled": "is cancelled",
    "succeeded": "had already succeeded",
    "failed": "had already failed",
}


def cancel(
    target: Annotated[str, Argument(help="A call's id or a job's.", metavar="ID")],
    as_json: JsonFlag = False,
) -> None:
    """Stop a call, or all the calls of a job, and the calls that they made.

    \b
    Example:
      roost cancel 18f3a6c29b7d4e10
    """
    with any_server():
        try:
            record = send("POST", f"{call_path(target)}/cancel")
            said = f"Call {record['id']} {_SAID.get(record['status'], 'is being cancelled')}."
        except NotFound:
            try:
                record = send("POST", f"/v1/jobs/{segment(target.strip())}/cancel")
            except NotFound:
                raise NotFound(f"no call or job {target!r:.80}") from None
            said = (
                f"Job {record['id']}: {record['cancelled']:,} calls cancelled, "
                f"{record['succeeded']:,} had succeeded, {record['failed']:,} had failed."
            )
    print_reply(record, said, as_json=as_json)
