"""`roost deploy`"""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from roost.cli.connection import need_running_server
from roost.cli.printing import JsonFlag, print_json


def deploy(
    path: Annotated[Path, Argument(help="A Python file or a folder.", metavar="PATH")],
    name: Annotated[
        str | None, Option(help="The app's name. [default: the file's or folder's]")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Import an app on the server and make it the current version.

    If the import fails, the version before it goes on serving.

    \b
    Example:
      roost deploy app.py --name shop
    """
    from roost.formats.apps import read_app
    from roost.formats.archive import pack
    from roost.sdk.client import upload
    from roost.sdk.transport import request_json

    source = read_app(path, name)
    archive = pack(source)
    need_running_server()
    body = {"app": source.name, "archive": upload(archive), "modules": source.modules}
    version = request_json("POST", "/v1/sdk/deploys", body)
    if version["fork_hazard"]:
        print(f"Each worker will import the app anew: {version['fork_hazard']}.", file=sys.stderr)
    if as_json:
        print_json(version)
        return
    print(f"Deployed {version['app']} as version {version['version']}:")
    for function in version["functions"]:
        print(f"  {function}")
