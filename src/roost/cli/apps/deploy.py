"""`roost deploy`, `rollback`, `undeploy` and `apps`"""

import sys
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote

from typer import Argument, Option

from roost.cli.apps.variables import Env, EnvFiles, named_variables
from roost.cli.connection import any_server, get, need_running_server, segment, send
from roost.cli.printing import JsonFlag, age, print_json, print_reply, print_table
from roost.model.errors import NotFound
from roost.model.text import counted, one_line, some

SHOWN_VARIABLES = 10

App = Annotated[str, Argument(help="A deployed app.", metavar="APP")]


def deploy(
    path: Annotated[Path, Argument(help="A Python file or a folder.", metavar="PATH")],
    name: Annotated[
        str | None, Option(help="The app's name. [default: the project's, file's or folder's]")
    ] = None,
    env: Env = None,
    env_files: EnvFiles = None,
    as_json: JsonFlag = False,
) -> None:
    """Build, import and warm an app on the server, then make it the current version.

    If any of that fails, the version before it goes on serving.

    \b
    Example:
      roost deploy app.py --name shop
    """
    from roost.cli.apps.uploading import PackedApp

    app = PackedApp(path, name, named_variables(env, env_files))
    need_running_server()
    release = app.send("/v1/sdk/deploys")
    if dropped := release.pop("dropped_variables"):
        names = one_line(some(dropped, SHOWN_VARIABLES))
        print(f"The version before had variables that this one lacks: {names}.", file=sys.stderr)
    _print_release(release, "Deployed {app} as", as_json=as_json)


def rollback(
    app: App,
    to: Annotated[
        str | None, Option(help="A version that `roost apps APP` lists.", metavar="VERSION")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Warm the version that the current one replaced, then switch back to it.

    \b
    Example:
      roost rollback shop
    """
    query = "" if to is None else f"?to={quote(to, errors='backslashreplace')}"
    path = f"/v1/apps/{segment(app)}/rollback{query}"
    need_running_server()
    _print_release(send("POST", path), "Rolled {app} back to", as_json=as_json)


def undeploy(app: App, as_json: JsonFlag = False) -> None:
    """Remove an app and its schedules, and cancel its delayed calls. Its other calls still run.

    \b
    Example:
      roost undeploy shop
    """
    path = f"/v1/apps/{segment(app)}"
    with any_server():
        removed = send("DELETE", path)
    cancelled = removed["cancelled_delayed_calls"]
    also = f", and cancelled {counted(cancelled, 'delayed call')}" if cancelled else ""
    print_reply(removed, f"Removed {removed['app']}{also}.", as_json=as_json)


def apps(
    app: Annotated[str | None, Argument(help="List this app's versions.", metavar="APP")] = None,
    as_json: JsonFlag = False,
) -> None:
    """List deployed apps, or the versions that are kept of one.

    \b
    Example:
      roost apps shop
    """
    with any_server():
        found = [each for each in get("/v1/apps")["apps"] if app in (None, each["app"])]
    if app is not None and not found:
        raise NotFound(f"no app {app!r:.80} is deployed")
    if as_json:
        print_json({"apps": found})
    elif not found:
        print("No apps; try `roost deploy PATH`.", file=sys.stderr)
    elif app is None:
        rows = [[each["app"], each["version"], len(each["functions"])] for each in found]
        print_table(["APP", "VERSION", ">FUNCTIONS"], rows)
        _print_urls(found)
    else:
        marks = {found[0]["previous"]: "previous", found[0]["version"]: "current"}
        rows = [
            [each["version"], age(each["created_at"]), marks.get(each["version"], "")]
            for each in found[0]["versions"]
        ]
        print_table(["VERSION", ">DEPLOYED", " "], rows)
        _print_urls(found)


def _print_urls(apps: list[dict[str, Any]]) -> None:
    rows = [[f"{each['app']}.{n}", url] for each in apps for n, url in each["urls"].items()]
    if rows:
        print()
        print_table(["WEB APP", "URL"], rows)


def _print_release(release: dict[str, Any], verb: str, *, as_json: bool) -> None:
    if release["fork_hazard"]:
        print(f"Each worker will import the app anew: {release['fork_hazard']}.", file=sys.stderr)
    for function in release["not_warmed"]:
        print(f"No node had room to warm {function}; its first call starts it.", file=sys.stderr)
    if as_json:
        print_json(release)
        return
    environment = f" (environment {release['environment']})" if release["environment"] else ""
    print(f"{verb.format(app=release['app'])} version {release['version']}{environment}:")
    for function in release["functions"]:
        url = release["urls"].get(function.partition(".")[2])
        print(f"  {function}  {url}" if url else f"  {function}")
