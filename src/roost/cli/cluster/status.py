"""`roost status`"""

from typer import Exit

from roost.cli.connection import get, need_running_server
from roost.cli.printing import JsonFlag, print_json
from roost.model.calls import DEFAULT_NAMESPACE
from roost.model.text import one_line


def status(as_json: JsonFlag = False) -> None:
    """Say what is failing, late or held up, why, and the remedy. Exits with 1 if anything is.

    \b
    Example:
      roost status
    """
    need_running_server()
    report = get("/v1/status")
    findings = report["findings"]
    if as_json:
        print_json(report)
    elif not findings:
        print("All is well: nothing is failing, missing its SLO, or held up.")
    for each in () if as_json else findings:
        is_plain = each["namespace"] in (None, DEFAULT_NAMESPACE)
        place = "" if is_plain else f"[{each['namespace']}] "
        print(one_line(f"{place}{each['subject']} {each['text']}"))
        more = each["call"] and f"See `roost explain {each['call']}`."
        for line in filter(None, (each["error"], each["remedy"], more)):
            print(f"  {one_line(line)}")
    if findings:
        raise Exit(1)
