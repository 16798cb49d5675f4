"""`roost pin`: the commands that place other people's containers."""

import typer

from roost.cli.pin import applying, planning, watching

pin = typer.Typer(
    rich_markup_mode=None,
    no_args_is_help=True,
    help="Put containers that talk to each other on the same cache. Each takes --json.\n\n\b\n"
    "Example:\n  roost pin watch && roost pin plan && roost pin apply",
)
for command in (watching.watch, planning.plan, applying.apply, applying.undo):
    pin.command()(command)
