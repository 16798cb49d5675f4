"""An engine's containers, and which of them a command means."""

import asyncio
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from roost.formats.docker_stats import read_time_s
from roost.host.docker.engine import Engine
from roost.host.docker.kernel import MainProcess
from roost.model.errors import InvalidInput, TooLarge
from roost.model.text import name_some
from roost.pin.journal import Cpusets

MAX_CONTAINERS = 1000

_PROJECT, _SERVICE, _ONE_OFF = (
    f"com.docker.compose.{key}" for key in ("project", "service", "oneoff")
)
_REQUESTS_AT_ONCE = 16


class Listed(NamedTuple):
    id: str
    name: str
    project: str | None
    service: str | None
    running: bool


@dataclass(frozen=True)
class Container:
    listed: Listed
    pid: int
    started_s: float | None
    network_mode: str
    addresses: tuple[str, ...]
    cpusets: Cpusets
    cgroup_parent: str

    def process(self) -> MainProcess | None:
        return MainProcess.find(self.listed.id, self.pid)


@dataclass(frozen=True)
class Selection:
    """A project's services, or else containers by name. No names means all."""

    project: str | None
    names: frozenset[str] = frozenset()

    def name_of(self, container: Listed) -> str | None:
        """What a container is called in this stack, whether or not it is among `names`."""
        if self.project is None:
            return container.name
        return container.service if container.project == self.project else None

    def service_of(self, container: Listed) -> str | None:
        """A container's service, or None if it is not selected."""
        name = self.name_of(container)
        return name if not self.names or name in self.names else None


async def list_containers(engine: Engine) -> list[Listed]:
    """The engine's containers, also stopped ones, except those that `compose run` has left."""
    found = []
    for each in await engine.containers(stopped=True):
        # Links add names such as /web/db.
        name = min(each.get("Names") or [each["Id"]], key=lambda name: name.count("/"))
        labels = each.get("Labels") or {}
        running = each.get("State") in ("running", "paused")
        if running or str(labels.get(_ONE_OFF)).lower() != "true":
            found.append(_listed(each["Id"], name, labels, running))
    return sorted(found, key=lambda each: each.name)


async def inspect(engine: Engine, container: str) -> Container | None:
    """A container's details, or None if it has been removed."""
    if (details := await engine.container(container)) is None:
        return None
    state, host = details.get("State") or {}, details.get("HostConfig") or {}
    labels = (details.get("Config") or {}).get("Labels") or {}
    networks = ((details.get("NetworkSettings") or {}).get("Networks") or {}).values()
    # Between its restarts a container is called running, but has no process.
    running = bool(state.get("Running") and not state.get("Restarting"))
    return Container(
        _listed(details["Id"], details["Name"], labels, running),
        state.get("Pid") or 0,
        read_time_s(state.get("StartedAt")),
        host.get("NetworkMode") or "",
        tuple(
            address
            for network in networks
            for key in ("IPAddress", "GlobalIPv6Address")
            if (address := (network or {}).get(key))
        ),
        Cpusets(host.get("CpusetCpus") or "", host.get("CpusetMems") or ""),
        host.get("CgroupParent") or "",
    )


async def inspect_all(engine: Engine, containers: Collection[str]) -> dict[str, Container]:
    """The details of the containers that still exist, by id."""
    turn = asyncio.Semaphore(_REQUESTS_AT_ONCE)

    async def one(container: str) -> Container | None:
        async with turn:
            return await inspect(engine, container)

    return {each.listed.id: each for each in await asyncio.gather(*map(one, containers)) if each}


def select(containers: list[Listed], project: str | None, names: Iterable[str]) -> Selection:
    """The containers to watch. By default that is the only project, or else everything."""
    running = [each for each in containers if each.running]
    projects = {each.project for each in running if each.project}
    wanted = frozenset(name.removeprefix("/") for name in names)
    if project is None and not wanted:
        if len(projects) > 1:
            raise InvalidInput(
                f"several Compose projects are running; give --project, one of "
                f"{name_some(projects)}, or containers' names"
            )
        project = next(iter(projects), None)
    if project is None:
        wanted = frozenset(_full_name(containers, name) for name in wanted)
    elif project not in projects:
        others = f"; running: {name_some(projects)}" if projects else ""
        raise InvalidInput(f"no container of the project {project!r:.80} is running{others}")
    selection = Selection(project, wanted)
    known = {name for each in containers if (name := selection.name_of(each))}
    if missing := wanted - known:
        kind = "container" if project is None else f"service of {project}"
        there = f"; there are: {name_some(known)}" if known else ""
        raise InvalidInput(f"no {kind} is called {name_some(missing)}{there}")
    chosen = [each for each in running if selection.service_of(each)]
    if not chosen:
        raise InvalidInput(f"{name_some(wanted)}: not running" if wanted else "no container runs")
    _check_count(len(chosen))
    return selection


def match(
    containers: list[Listed], project: str | None, services: Iterable[str]
) -> dict[str, list[Listed]]:
    """The containers of a plan's services: all replicas of a Compose service, or one by name."""
    by_name = {each.name: [each] for each in containers}
    by_service: dict[str, list[Listed]] = defaultdict(list)
    for each in containers:
        if each.service and project in (None, each.project):
            by_service[each.service].append(each)
    if project is not None:
        # Another stack's container must not stand in for a service that is missing.
        by_name = {name: found for name, found in by_name.items() if found[0].project == project}
    first, second = (by_name, by_service) if project is None else (by_service, by_name)
    matched = {name: first.get(name) or second.get(name) or [] for name in services}
    if missing := [name for name, found in matched.items() if not found]:
        where = f" in the project {project}" if project else ""
        raise InvalidInput(f"no container{where} for {name_some(missing)}; nothing was changed")
    owners: dict[str, str] = {}
    for name, found in matched.items():
        if len(projects := {each.project or "" for each in found}) > 1:
            raise InvalidInput(f"{name} is a service of {name_some(projects)}; give --project")
        for each in found:
            if owners.setdefault(each.id, name) != name:
                raise InvalidInput(
                    f"the plan has the container {each.name} twice: as {owners[each.id]} and {name}"
                )
    _check_count(len(owners))
    return matched


def _listed(container: str, name: str, labels: dict[str, Any], running: bool) -> Listed:
    project, service = labels.get(_PROJECT), labels.get(_SERVICE)
    if not (project and service):
        project = service = None
    return Listed(container, name.removeprefix("/"), project, service, running)


def _full_name(containers: list[Listed], given: str) -> str:
    """The name of the container that is given by its name, its id or the start of its id."""
    by_id = [each.name for each in containers if len(given) >= 4 and each.id.startswith(given)]
    is_name = any(each.name == given for each in containers)
    return by_id[0] if len(by_id) == 1 and not is_name else given


def _check_count(count: int) -> None:
    if count > MAX_CONTAINERS:
        raise TooLarge(f"{count:,} containers are over the limit of {MAX_CONTAINERS:,}")
