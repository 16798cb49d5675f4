"""The states of a call, and the table of its legal transitions."""

from enum import IntEnum

from roost.model.calls import Status


class CallState(IntEnum):
    # Just made, or just read from the store. No call stays so from one event to the next.
    NEW = 0
    # In a lane.
    QUEUED = 1
    # Waiting for the time of its next attempt.
    BACKING_OFF = 2
    # There is no room for its result.
    PAUSED = 3
    # Left by an embedded server for `roost serve` to run.
    PARKED = 4
    # The results that its arguments refer to do not all exist yet.
    WAITING = 5
    # It has a delay, and is being written to the store, where it will wait.
    DELAYING = 6
    # A node has been chosen, so it may have begun.
    RUNNING = 7
    # An earlier controller left it running on a node that has yet to say hello.
    ORPHANED = 8
    # No worker runs it: the controller carries it out, as it does an OpenWhisk sequence.
    OPEN = 9
    # It has been asked to stop, and gets no further attempt.
    CANCELLING = 10
    # It has returned a large result, which other calls may take, and which is not stored yet.
    PROVISIONAL = 11
    # Its record is final, and nobody may hear of that until it is stored.
    COMMITTING = 12
    DONE = 13
    # Only the store has it. When it is due, it is made anew from its record.
    DELAYED = 14


# Looking a member up in its class costs as much as a function call.
NEW, QUEUED, BACKING_OFF, PAUSED, PARKED, WAITING, DELAYING = tuple(CallState)[:7]
RUNNING, ORPHANED, OPEN, CANCELLING, PROVISIONAL, COMMITTING, DONE, DELAYED = tuple(CallState)[7:]

# From each state: the next ones, and what leads there.
TRANSITIONS: dict[CallState, dict[CallState, str]] = {
    NEW: {
        QUEUED: "submitted",
        BACKING_OFF: "recovered",
        PAUSED: "submitted",
        WAITING: "has references",
        DELAYING: "has a delay",
        RUNNING: "fused, or placed at once",
        ORPHANED: "recovered",
        OPEN: "opened",
        COMMITTING: "ended",
    },
    QUEUED: {
        RUNNING: "placed",
        PAUSED: "no room",
        PARKED: "embedded",
        WAITING: "input lost",
        COMMITTING: "ended",
    },
    BACKING_OFF: {QUEUED: "due", PARKED: "embedded", WAITING: "input lost", COMMITTING: "ended"},
    PAUSED: {QUEUED: "room", WAITING: "input lost", COMMITTING: "ended"},
    PARKED: {QUEUED: "awaited", BACKING_OFF: "awaited", WAITING: "awaited", COMMITTING: "ended"},
    WAITING: {
        QUEUED: "inputs exist",
        BACKING_OFF: "retry",
        PARKED: "embedded",
        DELAYING: "has a delay",
        COMMITTING: "ended",
    },
    DELAYING: {DELAYED: "stored", COMMITTING: "ended"},
    RUNNING: {
        QUEUED: "returned",
        BACKING_OFF: "retry",
        WAITING: "retry",
        CANCELLING: "cancel",
        PROVISIONAL: "large result",
        COMMITTING: "ended",
    },
    ORPHANED: {
        RUNNING: "hello",
        QUEUED: "retry",
        BACKING_OFF: "retry",
        WAITING: "retry",
        CANCELLING: "cancel",
        COMMITTING: "ended",
    },
    OPEN: {CANCELLING: "cancel", COMMITTING: "ended"},
    CANCELLING: {COMMITTING: "ended"},
    PROVISIONAL: {QUEUED: "retry", BACKING_OFF: "retry", WAITING: "retry", COMMITTING: "ended"},
    COMMITTING: {DONE: "committed"},
    DONE: {},
    DELAYED: {},
}

# The status that an unfinished call's record shows in each state.
STATUS: dict[CallState, Status] = {
    state: "queued" if state < RUNNING else "running" for state in CallState if state < COMMITTING
}


class IllegalTransition(Exception):
    """A call was moved in a way that the table lacks, which is an error in Roost."""


def diagram() -> str:
    """The transitions as a Mermaid diagram. Any state in the box `unfinished` may end."""
    lines = ["stateDiagram-v2", "  direction LR", "  state unfinished {"]
    for state, following in TRANSITIONS.items():
        source = "[*]" if state is NEW else state.name.lower()
        edges = [(to, why) for to, why in following.items() if to < COMMITTING]
        lines += [f"    {source} --> {to.name.lower()}: {why}" for to, why in edges]
    lines += ["  }", f"  unfinished --> committing: {TRANSITIONS[RUNNING][COMMITTING]}"]
    lines += [f"  delaying --> delayed: {TRANSITIONS[DELAYING][DELAYED]}"]
    return "\n".join([*lines, f"  committing --> done: {TRANSITIONS[COMMITTING][DONE]}"])
