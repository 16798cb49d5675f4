"""`roost run`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from roost.cli.printing import JsonFlag
from roost.model.errors import InvalidInput


def run(
    app: Annotated[Path, Argument(help="A Python file or a folder.", metavar="APP")],
    arguments: Annotated[
        list[str] | None, Argument(help="For main's parameters, and sys.argv.", metavar="ARG")
    ] = None,
    nodes: Annotated[
        int | None, Option(help="Nodes for the embedded server, if one is started. [default: 1]")
    ] = None,
    profiles: Annotated[
        bool, Option("--profiles", help="End with what Roost has learned of each function.")
    ] = False,
    detach: Annotated[
        bool,
        Option("--detach", help="Run main on the server too, print its call's id, and return."),
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Run an app's main(), on the running server or else on an embedded one.

    The functions' prints are shown, and main's return value if it has one. A deployed app of the
    same name is not disturbed. Roost's own options go before APP.

    \b
    Example:
      roost run app.py input.txt --limit 10
    """
    from roost.cli.running import detach_app, run_app

    if detach:
        if nodes is not None or profiles:
            raise InvalidInput("--detach goes with neither --nodes nor --profiles")
        detach_app(app, arguments or [], as_json=as_json)
        return
    raise Exit(run_app(app, arguments or [], nodes=nodes, profiles=profiles, as_json=as_json))
