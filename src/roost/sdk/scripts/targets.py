"""Where the calls of a script's function go, and those of any function that travels by value."""

from roost.sdk.calls.target import Target
from roost.sdk.definitions import Defined, check_is_outermost
from roost.sdk.scripts import runs
from roost.sdk.scripts.modules import is_importable


def target_of(function: Defined) -> Target:
    """The target of a function's calls. This starts a run if the process is in none."""
    is_sent = "by_value" in function._settings
    if not is_sent:
        check_is_outermost(function)
    sent = function if is_sent or not is_importable(function._home) else None
    app, version = runs.enter(sent)
    # Not before, which would hold up the start of the server.
    from roost.sdk.scripts.shipping import Shipper, declare, declare_host

    # The function may make a named component.
    declare_host(version)
    name = f"{app}.{function._name if sent is None else declare(version, sent)}"
    return Target(name, version, {}, ship=Shipper(version, name, sent))
