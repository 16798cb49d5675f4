"""What keeps the server itself from working. /healthz and the findings both report these."""

from roost.bus.supervision import failing_chores
from roost.controller.facade import Facade
from roost.store.blobs.outages import WatchedRemote


def outages(controller: Facade, *, is_admin: bool) -> dict[str, str]:
    """The message of each outage by its cause, the gravest first."""
    remote = controller.blobs.remote
    # An error's text may name a user's files, so only the server's own token gets it.
    chores = (
        f"{each.name} keeps failing: {each.message if is_admin else each.error_type}"
        for each in failing_chores()
    )
    found = {
        "bus": controller.roster.bus_outage,
        "no_disk": controller.view.why_full,
        "blobs": remote.trouble if isinstance(remote, WatchedRemote) else None,
        "internal_error": "; ".join(chores),
    }
    return {cause: message for cause, message in found.items() if message}
