"""A history in words: each action, the events that the scheduler got, and its effects."""

import re

from msgspec import Struct

from roost.bus.messages import Attempt, Begun, Heartbeat, Hello, Outcome, WorkerSpec
from roost.model.apps import Version
from roost.model.calls import Failure
from roost.records.calls import Batch, StoredCall
from roost.records.entities import Job
from roost.scheduler import effects, events
from roost.scheduler.calls.call import LiveCall
from roost.scheduler.calls.submission import Submission

_LEFT_OUT = (effects.Log, effects.WakeSoon, effects.SetTimer, events.Chore)
_FIELDS_LEFT_OUT = {"claim", "new", "batch", "profiles", "activities", "inputs"}


class Trace:
    def __init__(self):
        self.lines = []

    def note(self, happened, done):
        for sign, items in (("<", happened), (">", done)):
            self.lines += (f"  {sign} {_show(e)}" for e in items if not isinstance(e, _LEFT_OUT))

    def text(self, *more):
        """With each id replaced by a small number."""
        numbers = {}
        text = "\n".join([*self.lines, *more])
        return re.sub(r"\d{19}", lambda id_: f"#{numbers.setdefault(id_[0], len(numbers))}", text)


def _show(item):
    match item:
        case LiveCall() | StoredCall():
            return f"{item.record.id} {item.record.status}"
        case Attempt() | Begun():
            return f"{item.call} of input {int(item.arguments.data)}"
        case Outcome():
            return f"{item.call} {'cancelled' if item.cancelled else _show(item.failure or 'ok')}"
        case Submission() | WorkerSpec():
            return item.function.name
        case Hello() | Heartbeat():
            return f"{type(item).__name__}({item.info.name})"
        case Failure():
            return item.kind
        case Job() | Version():
            return item.id
        case effects.Commit(Batch(calls)):
            return f"Commit({_show(calls)}, sync={item.sync})"
        case effects.Answer():
            return f"Answer({type(item.event).__name__}, {_show(item.error or item.value)})"
        case Struct():
            fields = [(n, getattr(item, n)) for n in item.__struct_fields__]
            shown = [f"{n}={_show(v)}" for n, v in fields if v and n not in _FIELDS_LEFT_OUT]
            return f"{type(item).__name__}({', '.join(shown)})"
        case list() | tuple():
            return f"[{', '.join(map(_show, item))}]"
        case set():
            return _show(sorted(map(str, item)))
    return str(item)
