"""`roost doctor`"""

from typer import Exit

from roost.cli.printing import JsonFlag, print_json, print_table


def doctor(as_json: JsonFlag = False) -> None:
    """Say what this host lets Roost measure and enforce.

    Exits with 1 only if Roost cannot run here at all.

    \b
    Example:
      roost doctor
    """
    from roost.cli.checks import run_checks

    checks = run_checks()
    if as_json:
        print_json({"checks": [check._asdict() for check in checks]})
    else:
        print_table(["CHECK", "STATUS", "DETAIL"], checks)
    if any(check.status == "failed" for check in checks):
        raise Exit(1)
