"""A command with subcommands, which lists its things when given none."""

from collections.abc import Callable

import typer

from roost.cli.printing import JsonFlag


def group(
    summary: str, example: str, listing: Callable[[bool], None], **others: Callable[..., None]
) -> typer.Typer:
    commands = typer.Typer(rich_markup_mode=None)

    @commands.callback(invoke_without_command=True, help=f"{summary}\n\n\b\nExample:\n  {example}")
    def default(context: typer.Context, as_json: JsonFlag = False) -> None:
        if context.invoked_subcommand is None:
            listing(as_json)
        elif as_json:
            context.default_map = {context.invoked_subcommand: {"as_json": True}}

    for name, command in {"list": listing, **others}.items():
        commands.command(name)(command)
    return commands
