"""`roost run`"""

from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from roost.cli.apps.arguments import App, ModuleFlag
from roost.cli.apps.variables import Env, EnvFiles, named_variables
from roost.cli.printing import JsonFlag
from roost.model.errors import InvalidInput
from roost.model.split.orders import Orders


def run(
    app: App,
    arguments: Annotated[
        list[str] | None, Argument(help="For main's parameters, and sys.argv.", metavar="ARG")
    ] = None,
    is_module: ModuleFlag = False,
    nodes: Annotated[
        int | None, Option(help="Nodes for the embedded server, if one is started. [default: 1]")
    ] = None,
    gpus: Annotated[
        str | None,
        Option(
            metavar="0,1",
            help="GPUs for the embedded server, by number or UUID, or `none`. [default: all found]",
        ),
    ] = None,
    profiles: Annotated[
        bool, Option("--profiles", help="End with what Roost has learned of each function.")
    ] = False,
    detach: Annotated[
        bool,
        Option("--detach", help="Run main on the server too, print its call's id, and return."),
    ] = False,
    plan: Annotated[
        Path | None,
        Option(help="Create objects where this plan of `roost split` says.", metavar="FILE"),
    ] = None,
    no_adapt: Annotated[
        bool, Option("--no-adapt", help="Leave components where they are created.")
    ] = False,
    env: Env = None,
    env_files: EnvFiles = None,
    as_json: JsonFlag = False,
) -> None:
    """Run an app's main(), or a script, on the running server or else on an embedded one.

    The functions' prints are shown, and main's return value if it has one. A deployed app of the
    same name is not disturbed. Roost's own options go before APP.

    \b
    Example:
      roost run app.py input.txt --limit 10
    """
    from roost.cli.apps.programs import read_program
    from roost.cli.apps.running import check_nodes, detach_app, run_app

    if detach and (nodes is not None or profiles):
        raise InvalidInput("--detach goes with neither --nodes nor --profiles")
    if detach and gpus is not None:
        raise InvalidInput("--detach uses the running server's GPUs; give --gpus to `roost serve`")
    check_nodes(nodes)
    variables, words = named_variables(env, env_files), arguments or []
    program = read_program(app, variables, is_module=is_module, needs_main=detach)
    with ExitStack() as stack:
        orders = Orders(adapts=False) if no_adapt else None
        if plan is not None:
            from roost.cli.split.runs import following, plan_orders

            if detach:
                # No command stays to take a profile from it.
                orders = plan_orders(plan, program, adapts=not no_adapt)[1]
            else:
                orders = stack.enter_context(following(plan, program, words, adapts=not no_adapt))
        if detach:
            detach_app(program, words, orders, as_json=as_json)
            return
        run_app(program, words, orders, nodes=nodes, gpus=gpus, profiles=profiles, as_json=as_json)
