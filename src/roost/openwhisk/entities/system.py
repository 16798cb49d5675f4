"""What /whisk.system holds. It is part of Roost, and is not stored."""

from pathlib import Path

from roost.openwhisk.entities import utilities
from roost.openwhisk.names import SYSTEM_NAMESPACE
from roost.records.whisk import Action, Exec, Named, Package, Pair

FEED_PACKAGE = "alarms"

_KIND = "python:3.11"
_UTILITIES = ("echo", "sort", "split", "head", "cat", "date")
_FEEDS = {
    "alarm": "Fires a trigger by `cron`.",
    "interval": "Fires a trigger every so many `minutes`.",
    "once": "Fires a trigger at one `date`.",
}


def system_entities() -> list[Named]:
    packages = {
        "utils": "Small actions for sequences.",
        FEED_PACKAGE: "Feeds that go by the clock.",
    }
    entities: list[Named] = [
        Package(
            namespace=SYSTEM_NAMESPACE, name=name, publish=True,
            annotations=(Pair("description", about),),
        )
        for name, about in packages.items()
    ]  # fmt: skip
    entities += [_action(f"utils/{n}", n, getattr(utilities, n).__doc__) for n in _UTILITIES]
    feed = Pair("feed", True)
    entities += [_action(f"{FEED_PACKAGE}/{n}", None, about, feed) for n, about in _FEEDS.items()]
    return entities


def is_feed(action: Action) -> bool:
    """Whether an action is one of the alarm feeds, which the controller runs itself."""
    return action.namespace == SYSTEM_NAMESPACE and action.name.startswith(f"{FEED_PACKAGE}/")


def utility_code() -> bytes:
    return Path(utilities.__file__).read_bytes()


def _action(name: str, main: str | None, about: str, *more: Pair) -> Action:
    return Action(
        namespace=SYSTEM_NAMESPACE,
        name=name,
        annotations=(Pair("description", about), Pair("exec", _KIND), *more),
        exec=Exec(_KIND, main, packing="text" if main else "none"),
    )
