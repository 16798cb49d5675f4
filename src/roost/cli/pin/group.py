"""`roost pin`: the commands that place other people's containers."""

import typer

from roost.cli.pin import applying as pin_apply
from roost.cli.pin import planning as pin_plan
from roost.cli.pin import watching as pin_watch

pin = typer.Typer(
    rich_markup_mode=None,
    no_args_is_help=True,
    help="Put containers that talk to each other on the same cache. Each takes --json.\n\n\b\n"
    "Example:\n  roost pin watch && roost pin plan && roost pin apply",
)
for command in (pin_watch.watch, pin_plan.plan, pin_apply.apply, pin_apply.undo):
    pin.command()(command)
