"""`roost token` and `roost namespace`"""

import sys
from typing import Annotated

from typer import Argument, Option

from roost.cli.connection import AnyServer, any_server, get, segment, send
from roost.cli.groups import group
from roost.cli.printing import JsonFlag, age, print_json, print_listing, print_reply
from roost.model.errors import InvalidInput
from roost.model.settings.options import check_option
from roost.sdk.connection.home import find_address

_SHOWN_ONCE = "The token is shown only now."


def create_token(
    scope: Annotated[
        str, Option(help="invoke, to call functions and no more; or full, for all of a namespace.")
    ] = "invoke",
    app: Annotated[str | None, Option(help="The only app that it can invoke.")] = None,
    note: Annotated[str, Option(help="What it is for.")] = "",
    as_json: JsonFlag = False,
) -> None:
    """Make a token and print it. By default it can only invoke.

    \b
    Example:
      roost token create --app classifier --note "the web shop"
    """
    if scope not in ("invoke", "full"):
        raise InvalidInput(f"--scope must be invoke or full, not {scope!r:.40}")
    with any_server():
        made = send("POST", "/v1/tokens", {"scope": scope, "app": app, "note": note})
    if as_json:
        print_json(made)
    else:
        print(f"{_SHOWN_ONCE} `roost token revoke {made['id']}` ends it.", file=sys.stderr)
        print(made["token"])


def list_tokens(as_json: JsonFlag = False) -> None:
    """List the namespace's tokens, by their ids.

    \b
    Example:
      roost token list
    """
    with any_server():
        listing = get("/v1/tokens")
    columns = ["ID", "SCOPE", "APP", ">CREATED", "NOTE"]
    rows = (
        [t["id"], t["scope"], t["app"], age(t["created_at"]), t["note"]] for t in listing["tokens"]
    )
    hint = "No tokens but the server's own; try `roost token create`."
    print_listing(listing, columns, rows, as_json=as_json, if_empty=hint)


def revoke_token(
    token_id: Annotated[str, Argument(help="As `roost token list` shows it.", metavar="ID")],
    as_json: JsonFlag = False,
) -> None:
    """End a token at once. Calls that it has made go on.

    \b
    Example:
      roost token revoke 0b6f7c1e-5a52-4d0e-9d3c-7e1f2a4b8c90
    """
    path = f"/v1/tokens/{segment(token_id.strip())}"
    with any_server():
        revoked = send("DELETE", path)
    print_reply(revoked, f"Revoked {revoked['id']}.", as_json=as_json)


def create_namespace(
    name: Annotated[str, Argument(help="Letters, digits, _ and -.", metavar="NAME")],
    as_json: JsonFlag = False,
) -> None:
    """Make a namespace, and print a token for all that is in it, also as settings for wsk.

    With that token as ROOST_TOKEN, every command acts within the namespace. With the server's own
    token, ROOST_NAMESPACE chooses one.

    \b
    Example:
      roost namespace create team-a
    """
    with AnyServer() as server:
        server.wait_until_ready()
        made = send("POST", "/v1/namespaces", {"name": name})
        made["apihost"] = None if server.is_own else find_address().url.partition(",")[0]
    if as_json:
        print_json(made)
    else:
        print(f"Made {made['name']}. Use it by setting ROOST_TOKEN. {_SHOWN_ONCE}", file=sys.stderr)
        print(made["token"], flush=True)
        apihost = made["apihost"] or "URL_OF_ROOST_SERVE"
        settings = f"wsk property set --apihost {apihost} --auth {made['auth']}"
        print(f"For OpenWhisk's clients:\n  {settings}", file=sys.stderr)


def weigh_namespace(
    name: Annotated[str, Argument(help="A namespace.", metavar="NAME")],
    weight: Annotated[float, Argument(help="From 0.01 to 100; at first 1.", metavar="WEIGHT")],
    as_json: JsonFlag = False,
) -> None:
    """Set a namespace's part of the CPUs and links that it shares with others.

    It holds for calls that start from now on.

    \b
    Example:
      roost namespace weigh team-a 3
    """
    check_option("weight", weight)
    with any_server():
        changed = send("PATCH", f"/v1/namespaces/{segment(name)}", {"weight": weight})
    print_reply(
        changed, f"{changed['name']} now has the weight {changed['weight']:g}.", as_json=as_json
    )


def limit_namespace(
    name: Annotated[str, Argument(help="A namespace.", metavar="NAME")],
    calls_per_minute: Annotated[int | None, Option(help="Invocations of actions.")] = None,
    calls_in_flight: Annotated[int | None, Option(help="Those queued or running.")] = None,
    fires_per_minute: Annotated[int | None, Option(help="Firings of triggers.")] = None,
    memory_mb: Annotated[int | None, Option(help="The most that an action may ask for.")] = None,
    timeout_s: Annotated[int | None, Option(help="The most that an action may ask for.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Show or change what a namespace may use through OpenWhisk's API.

    \b
    Example:
      roost namespace limit team-a --calls-per-minute 120 --memory-mb 2048
    """
    asked = {
        "calls_per_minute": calls_per_minute,
        "calls_in_flight": calls_in_flight,
        "fires_per_minute": fires_per_minute,
        "memory_mb": memory_mb,
        "timeout_s": timeout_s,
    }
    given = {key: most for key, most in asked.items() if most is not None}
    with any_server():
        changed = send("PATCH", f"/v1/namespaces/{segment(name)}", {"openwhisk": given})
    rows = ([key.replace("_", "-"), f"{most:,}"] for key, most in changed["openwhisk"].items())
    print_listing(changed, ["LIMIT", ">MOST"], rows, as_json=as_json)


def list_namespaces(as_json: JsonFlag = False) -> None:
    """List namespaces with their apps.

    \b
    Example:
      roost namespace list
    """
    with any_server():
        listing = get("/v1/namespaces")
    rows = ([n["name"], f"{n['weight']:g}", ", ".join(n["apps"])] for n in listing["namespaces"])
    print_listing(listing, ["NAMESPACE", ">WEIGHT", "APPS"], rows, as_json=as_json)


token = group(
    "Make, list and revoke tokens.",
    "roost token create --app classifier",
    list_tokens,
    create=create_token,
    revoke=revoke_token,
)
namespace = group(
    "Make, list, weigh and limit namespaces. Each has its own apps, records, secrets and tokens.",
    "roost namespace create team-a",
    list_namespaces,
    create=create_namespace,
    weigh=weigh_namespace,
    limit=limit_namespace,
)
