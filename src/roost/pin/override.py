"""A plan as a Compose override file."""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import yaml

from roost.model.cpusets import format_cpuset
from roost.model.errors import InvalidInput
from roost.policy.cores.plans import PinPlan

_SERVICE_NAME = re.compile(r"[a-zA-Z0-9._-]+")
_MARK = "# Written by `roost pin plan`."
_HEADER = f"""\
{_MARK} Give it after your own file: docker compose -f YOURS -f THIS up
# Memory needs no key: it comes from the node of the CPU that first touches it.
"""


def check_replaceable(path: Path) -> None:
    """Refuse to overwrite a file that Roost did not write, such as the user's compose.yaml."""
    with suppress(OSError):
        if path.is_file() and path.stat().st_size:
            with path.open("rb") as file:
                if _MARK.encode() not in file.readline(200):
                    raise InvalidInput(
                        f"--compose would overwrite {path}, which Roost did not write; "
                        "name a new file, such as pins.yaml"
                    )


def unfit_names(names: Iterable[str]) -> list[str]:
    """The service names that would make Compose refuse the whole file."""
    return sorted(name for name in names if not _SERVICE_NAME.fullmatch(name))


def render_override(plan: PinPlan) -> str:
    """The override file's text. It has no `version`, which Compose v2 warns of."""
    unfit = set(unfit_names(plan.services))
    services = {
        name: {"cpuset": format_cpuset(pin.cpus)}
        for name, pin in plan.services.items()
        if name not in unfit
    }
    # Parsers disagree on which bare words are numbers or booleans, so all are quoted.
    return _HEADER + yaml.safe_dump({"services": services}, default_style='"', sort_keys=False)
