"""The entry point: the list of commands, and the one place where errors become exit statuses."""

import io
import os
import sys
from importlib import import_module
from typing import Annotated

import typer

from roost import __version__
from roost.model.errors import InvalidInput, LoadFailed, NotFound, RoostError, Unauthorized
from roost.model.text import one_line

# Each command's module, in the order of the help.
_MODULES = {
    "run": "apps.run",
    "serve": "cluster.serve",
    "node": "cluster.node",
    "deploy": "apps.deploy",
    "rollback": "apps.deploy",
    "undeploy": "apps.deploy",
    "apps": "apps.deploy",
    "call": "calls.call",
    "calls": "calls.listing",
    "jobs": "calls.jobs",
    "retry": "calls.jobs",
    "cancel": "calls.cancel",
    "logs": "calls.logs",
    "functions": "apps.functions",
    "schedules": "apps.schedules",
    "components": "apps.components",
    "explain": "calls.explain",
    "rerun": "calls.rerun",
    "status": "cluster.status",
    "dashboard": "cluster.dashboard",
    "doctor": "cluster.doctor",
    "simulate": "simulate.group",
    "replay": "simulate.replay",
    "budget": "simulate.budget",
    "topology": "cluster.topology",
    "router": "cluster.router",
    "nodes": "cluster.nodes",
    "pin": "pin.group",
    "split": "split.group",
    "secret": "apps.secret",
    "token": "cluster.access",
    "namespace": "cluster.access",
}


def build_app(first_word: str | None = None) -> typer.Typer:
    """Make the Typer app for a command line that starts with `first_word`.

    A line that names a command gets only that one: loading all would add a third to its start.
    """
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
    settings = {"help_option_names": ["-h", "--help"]}
    app.callback(invoke_without_command=True, context_settings=settings)(roost)
    if first_word == "--version":
        return app
    for name in [first_word] if first_word in _MODULES else _MODULES:
        found = getattr(import_module(f"roost.cli.{_MODULES[name]}"), name)
        if isinstance(found, typer.Typer):
            app.add_typer(found, name=name)
        else:
            # What follows APP belongs to the app's main.
            app.command(name, context_settings={"allow_interspersed_args": name != "run"})(found)
    return app


def roost(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Run Python functions on your own machines, placed by what they really use.

    \b
    Example:
      roost run app.py
    """
    if version or context.invoked_subcommand is None:
        print(f"roost {__version__}" if version else context.get_help())
        raise typer.Exit


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        status = _run()
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader, such as `head`, has seen enough. Python would try to flush again on exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 0
    sys.exit(status)


def _run() -> int:
    try:
        app = build_app(sys.argv[1] if len(sys.argv) > 1 else None)
        return int(app(prog_name="roost", standalone_mode=False) or 0)
    except typer.TyperException as error:
        return _fail(2, error.format_message())
    except (InvalidInput, NotFound, Unauthorized) as error:
        return _fail(2, str(error))
    except LoadFailed as error:
        print(f"roost: {error}", file=sys.stderr)
        return 1
    except RoostError as error:
        return _fail(1, str(error))
    except (KeyboardInterrupt, typer.Abort):
        return 130
    except SystemExit as exit:
        # Typer turns a closed pipe into status 1, which here means that the work failed.
        if isinstance(exit.__context__, BrokenPipeError):
            raise exit.__context__ from None
        raise


def _fail(status: int, message: str) -> int:
    print(f"roost: {one_line(message)}", file=sys.stderr)
    return status
