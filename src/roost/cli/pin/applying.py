"""`roost pin apply` and `roost pin undo`"""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from roost.cli.printing import UNKNOWN, JsonFlag, print_json, print_table
from roost.model.errors import InvalidInput, RoostError
from roost.model.text import one_line

if TYPE_CHECKING:
    from roost.pin.apply import Outcome
    from roost.pin.journal import Cpusets

DryRun = Annotated[bool, Option("--dry-run", help="Check and show it, but change nothing.")]


def apply(
    plan: Annotated[
        Path | None,
        Argument(help="A plan in JSON. Default: the latest of `roost pin plan`.", metavar="[PLAN]"),
    ] = None,
    project: Annotated[
        str | None,
        Option("--project", "-p", help="The Compose project. Default: the plan's.", metavar="NAME"),
    ] = None,
    dry_run: DryRun = False,
    as_json: JsonFlag = False,
) -> None:
    """Give containers the CPUs of a plan, and move their memory, without restarting them.

    \b
    Example:
      roost pin apply --dry-run
    """
    import asyncio

    from roost.host.docker.engine import Engine
    from roost.pin.apply import Interrupted
    from roost.pin.apply import apply as apply_plan
    from roost.pin.files import latest_plan_path, load_plan

    if plan is None and not latest_plan_path().exists():
        raise InvalidInput(f"there is no {latest_plan_path()}; run `roost pin plan`, or give PLAN")
    loaded = load_plan(plan or latest_plan_path())
    loaded = loaded._replace(project=project or loaded.project)
    try:
        outcome = asyncio.run(apply_plan(Engine.from_environment(), loaded, dry_run=dry_run))
    except Interrupted as error:
        print(f"roost: {error}", file=sys.stderr)
        raise Exit(130) from None
    _print(outcome, dry_run=dry_run, as_json=as_json)


def undo(
    project: Annotated[
        str | None,
        Option("--project", "-p", help="Only this Compose project.", metavar="NAME"),
    ] = None,
    dry_run: DryRun = False,
    as_json: JsonFlag = False,
) -> None:
    """Give containers the cpusets that they had before the first apply.

    \b
    Example:
      roost pin undo
    """
    import asyncio

    from roost.host.docker.engine import Engine
    from roost.pin.storage import pin_folder
    from roost.pin.undo import undo as undo_pins

    outcome = asyncio.run(undo_pins(Engine.from_environment(), project or None, dry_run=dry_run))
    if not outcome.steps:
        outcome.notes.insert(0, f"There is nothing to undo in {pin_folder().parent}.")
    _print(outcome, dry_run=dry_run, as_json=as_json)
    if any(step.status == "failed" for step in outcome.steps):
        raise RoostError("some containers are still pinned; run `roost pin undo` again")


def _print(outcome: "Outcome", *, dry_run: bool, as_json: bool) -> None:
    import msgspec

    if as_json:
        containers = msgspec.to_builtins(outcome.steps)
        print_json({"dry_run": dry_run, "containers": containers, "notes": outcome.notes})
    elif outcome.steps:
        print_table(
            ["SERVICE", "CONTAINER", "CPUS", "MEMS", "STATUS"],
            (
                [
                    step.service,
                    step.name,
                    *(_change(step.before, step.after, kind) for kind in ("cpus", "mems")),
                    step.status,
                ]
                for step in outcome.steps
            ),
        )
    for note in [*outcome.notes, *["A dry run: nothing was changed."] * dry_run]:
        print(one_line(note), file=sys.stderr)


def _change(before: "Cpusets | None", after: "Cpusets | None", kind: str) -> str:
    if before is None or after is None:
        return UNKNOWN
    old, new = (getattr(each, kind) or "any" for each in (before, after))
    return old if old == new else f"{old} -> {new}"
