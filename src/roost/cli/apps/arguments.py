"""The arguments by which `roost run` and `roost split` name a program."""

from typing import Annotated

from typer import Argument, Option

App = Annotated[str, Argument(help="A Python file, a folder or a console script.", metavar="APP")]
ModuleFlag = Annotated[bool, Option("-m", help="APP is a module, as for `python -m`.")]
