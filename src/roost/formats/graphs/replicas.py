"""Tells which service a container or a pod belongs to, from its name."""

import re
from collections.abc import Collection, Iterator
from unicodedata import normalize

# Kubernetes makes up names without vowels.
_RANDOM = "[bcdfghjklmnpqrstvwxz2456789]"
_REPLICA = re.compile(
    rf"(-{_RANDOM}{{6,10}}|-[0-9a-f]{{6,10}})-[a-z0-9]{{5}}$"  # of a Deployment
    rf"|-{_RANDOM}{{5}}$"  # of a DaemonSet
    r"|\.\w+\.[a-z0-9]{25}$"  # of a Swarm service
    r"|-\d+$"  # of a Compose service or a StatefulSet
)
_VARIANT = re.compile(r"-(v\d+|deployment|deploy)$")


def match_services(names: Collection[str], services: Collection[str]) -> dict[str, str]:
    """Find the service of each container's or pod's name that belongs to one."""
    known = _aliases(services)
    matched: dict[str, str] = {}
    prefixed: dict[str, tuple[str, str]] = {}
    for name in names:
        stems = list(_stems(name))
        if name in services:
            matched[name] = name
        elif service := next(filter(None, map(known.get, stems)), None):
            matched[name] = service
        elif _REPLICA.search(stems[0]) and (found := _after_project(stems[1], known)):
            prefixed[name] = found
    # In `shop-mongodb-rate-1` beside `shop-rate-1`, the project is `shop` and this is not `rate`.
    projects = {project for project, _ in prefixed.values()}
    taken = set(matched.values())
    return matched | {
        name: service
        for name, (project, service) in prefixed.items()
        if service not in taken and not any(project.startswith(f"{p}-") for p in projects)
    }


def _plain(name: str) -> str:
    return re.sub(r"[_ ]", "-", normalize("NFC", name).casefold().removeprefix("pod/").lstrip("/"))


def _aliases(services: Collection[str]) -> dict[str, str]:
    """Map unambiguous short names to services, such as `reviews` to Istio's `reviews.default`."""
    aliases: dict[str, str] = {}
    for shorten in (lambda name: name.partition(".")[0], str):
        found: dict[str, list[str]] = {}
        for service in services:
            found.setdefault(shorten(_plain(service)), []).append(service)
        aliases |= {alias: each[0] for alias, each in found.items() if len(each) == 1}
    return aliases


def _stems(name: str) -> Iterator[str]:
    yield (stem := _plain(name))
    yield (stem := _REPLICA.sub("", stem))
    yield _VARIANT.sub("", stem)


def _after_project(stem: str, known: dict[str, str]) -> tuple[str, str] | None:
    """The longest service that ends `stem`, and what comes before it."""
    for dash in re.finditer("-", stem):
        if service := known.get(stem[dash.end() :]):
            return stem[: dash.start()], service
    return None
