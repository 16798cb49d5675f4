"""Faults to plant in the scheduler, one at a time, to show that the simulation finds them.

Each replaces a piece of source that occurs once in the package. The files stay as they are.
"""

import sys
from contextlib import ExitStack, contextmanager
from functools import reduce
from pathlib import Path
from types import CodeType

from scheduler.simulate import SELF_CHECK

# By name: the source, what replaces it, and the promise that is then broken first.
FAULTS = {
    "a dispatch does not wait for its commit": (
        "or call.in_store or record.idempotency_key is not None",
        "",
        "at most once",
    ),
    "one retry too few": (
        "record.attempts > record.retries or record.cancelling",
        "record.attempts >= record.retries or record.cancelling",
        "retries are used",
    ),
    "a returned call spends a retry": (
        "    call.record.attempts -= 1\n    _requeue(",
        "    _requeue(",
        SELF_CHECK,
    ),
    "the calls of a lost node count as undelivered": (
        "undelivered_from is not None and call.dispatch >= undelivered_from",
        "undelivered_from is not None",
        "at most once",
    ),
    "a failed commit forgets its calls": (
        "calls | self.changed",
        "self.changed",
        "one final record",
    ),
    "a failed commit forgets a job's inputs": (
        "[*batch.inputs, *self._inputs]",
        "self._inputs",
        "one call an input",
    ),
    "a result that nobody has is not synced": (
        "        and is_delivered(call.stored)\n",
        "",
        "nothing lost",
    ),
    "a restart queues the calls that were running": (
        'elif record.status == "running":',
        'elif record.status == "running" and record.cancelling:',
        SELF_CHECK,
    ),
    "a job's place is not stored with its calls": (
        "from_older_code\n        state.journal.save_job(job)",
        "from_older_code",
        "one call an input",
    ),
    "a cancel is not sent again in a new session": (
        "        if call.state is CANCELLING:\n            state.journal.after_commit(",
        "        if False:\n            state.journal.after_commit(",
        "every call ends",
    ),
    "a cancel overtakes its dispatch": (
        "state.journal.after_commit(Send(call.node.info.name, message))",
        "state.send(call.node, message)",
        "every call ends",
    ),
    "a node that is drained no more gets no calls": (
        "node.draining, state.may_place = event.draining, True",
        "node.draining = event.draining",
        "no idle room",
    ),
    "a node is not told of an eviction": (
        "    state.send(node, Evict(worker.id))\n",
        "",
        "no capacity leaked",
    ),
    "an answer about an earlier dispatch is believed": (
        "message.dispatches is None or message.dispatches[call_id] == call.dispatch",
        "True",
        "at most once",
    ),
    "a loan outlasts a broken session": (
        "        if loan.node is node:\n            _part(state, loan)",
        "        if loan.node is node:\n            loan.parting = True",
        "no capacity leaked",
    ),
    "a deploy waits for a node that is lost": (
        "    prewarm.on_node_lost(state, node)\n",
        "",
        "every request is answered",
    ),
    "a busy worker keeps an old secret": ("    worker.outdated = True\n", "", "new secrets"),
    "a dispatch goes to a node that was lost during its commit": (
        "state.journal.drop_sends(node.info.name)",
        "()",
        "at most once",
    ),
    "a short cut takes calls while the store fails": (
        "    state.standing_grants.clear()\n    bug =",
        "    bug =",
        "refusals",
    ),
    "a cancelled call still counts as backing off": (
        "state.backing_off[call.kind] -= 1",
        "pass",
        SELF_CHECK,
    ),
    "a reservation is not given back": (
        "self._running.pop(reservation, None)",
        "self._running[reservation], reservation.unfinished = None, 1",
        SELF_CHECK,
    ),
}


@contextmanager
def planted(source, replacement):
    """Within it, the scheduler's functions run the changed code."""
    modules = [m for name, m in list(sys.modules.items()) if name.startswith("roost.scheduler.")]
    texts = {module: Path(module.__file__).read_text() for module in modules}
    found = [module for module, text in texts.items() for _ in range(text.count(source))]
    assert len(found) == 1, f"{source!r} is in the scheduler {len(found)} times"
    module, text = found[0], texts[found[0]]
    before = _functions(compile(text, module.__file__, "exec"))
    after = _functions(compile(text.replace(source, replacement), module.__file__, "exec"))
    with ExitStack() as stack:
        for name, code in after.items():
            function = reduce(getattr, name.split("."), module)
            if code != before[name] and hasattr(function, "__code__"):
                stack.callback(setattr, function, "__code__", function.__code__)
                function.__code__ = code
        yield


def _functions(code):
    """The code of a module's functions, classes and methods, by their names."""
    found = {}
    for each in code.co_consts:
        if isinstance(each, CodeType) and "<" not in each.co_qualname and "__" not in each.co_name:
            found |= {each.co_qualname: each} | _functions(each)
    return found
