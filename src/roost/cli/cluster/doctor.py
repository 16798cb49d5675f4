"""`roost doctor`"""

from typing import Annotated

from typer import Exit, Option

from roost.cli.printing import JsonFlag, print_listing


def doctor(
    timeout: Annotated[
        int, Option(help="How long the trial call may take.", metavar="SECONDS", min=1, max=3600)
    ] = 60,
    as_json: JsonFlag = False,
) -> None:
    """Make a real call, and say what this host lets Roost measure and enforce.

    The call goes to the running server if this token may run apps there, and else to an embedded
    one. Exits with 1 if it fails or hangs, or if Roost cannot run here at all.

    \b
    Example:
      roost doctor
    """
    from roost.cli.cluster.checks import run_checks

    checks = run_checks(timeout)
    listing = {"checks": [check._asdict() for check in checks]}
    print_listing(listing, ["CHECK", "STATUS", "DETAIL"], checks, as_json=as_json)
    if any(check.status == "failed" for check in checks):
        raise Exit(1)
