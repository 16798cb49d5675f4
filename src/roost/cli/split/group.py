"""`roost split`: the commands that partition a program ahead of time."""

import typer

from roost.cli.split import network, planning, profiling

split = typer.Typer(
    rich_markup_mode=None,
    no_args_is_help=True,
    help="Plan which of a program's objects run next to its data. Each takes --json.\n\n\b\n"
    "Example:\n  roost split profile app.py && roost split plan --data logs=disks\n"
    "  roost run --plan split-plan.json app.py",
)
# What follows APP belongs to the app's main.
for scenario in (profiling.profile, profiling.classifiers):
    split.command(context_settings={"allow_interspersed_args": False})(scenario)
for command in (network.network, planning.plan, planning.refresh):
    split.command()(command)
