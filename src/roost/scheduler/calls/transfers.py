"""Looks up where a call's large values are, and records what its attempts have moved."""

from roost.bus.messages import Outcome
from roost.model.calls import Payload, Transfer
from roost.policy.nodes.request import Value
from roost.policy.nodes.state import NodeState
from roost.scheduler.calls.call import LiveCall
from roost.scheduler.values import ValueLocations, priced


def values_of(locations: ValueLocations, call: LiveCall) -> list[Value]:
    """The large values of a queued call, whose arguments no longer change."""
    if call.priced is None:
        call.priced = priced(call.stored.arguments.blobs if call.stored.arguments else ())
    return locations.locate(call.priced)


def values_if_free(locations: ValueLocations, call: LiveCall) -> list[Value] | None:
    """A call's large values, or None if the call avoids some nodes and so may not overtake."""
    return values_of(locations, call) if call.disk_search is None else None


def added_bytes(
    locations: ValueLocations, node: NodeState, last: LiveCall, arguments: Payload
) -> int:
    """What a node must also fetch if a call with these arguments follows `last` in a batch."""
    shared = last.stored.arguments.blobs if last.stored.arguments else ()
    return locations.missing_bytes(node.info.name, set(arguments.blobs).difference(shared))


def note_outcome(locations: ValueLocations, call: LiveCall, outcome: Outcome) -> None:
    """Record what an attempt moved, and that its node has the values that it read and made."""
    node, parts = call.node, call.stored.arguments.blobs if call.stored.arguments else ()
    assert node is not None
    if node.life is None:
        # The server's own nodes read values from the controller's folder, so nothing moves.
        if parts:
            call.record.transfer = Transfer(0, sum(part.size_bytes for part in set(parts)))
        return
    call.record.transfer = outcome.transfer
    # An attempt that never ran may have ended before its values came.
    if outcome.run_s is not None:
        locations.confirm(node.info.name, (part.blob for part in parts))
    if outcome.value and outcome.value.blob:
        locations.confirm(node.info.name, [outcome.value.blob])
