"""Faults to plant in the scheduler, one at a time, to show that the simulation finds them.

Each replaces a piece of source that occurs once in the package. The files stay as they are.
"""

import sys
from contextlib import ExitStack, contextmanager
from functools import reduce
from pathlib import Path
from types import CodeType

# By name: the source, and what replaces it. These are found with `Scheduler.check` turned off.
FOUND_FROM_OUTSIDE = {
    "a dispatch does not wait for its commit": (
        "or call.in_store or record.idempotency_key is not None",
        "",
    ),
    "one retry too few": (
        "record.attempts > record.retries or record.cancelling",
        "record.attempts >= record.retries or record.cancelling",
    ),
    "a returned call spends a retry": (
        "    call.record.attempts -= 1\n    _requeue(",
        "    _requeue(",
    ),
    "the calls of a lost node count as undelivered": (
        "undelivered_from is not None and call.dispatch >= undelivered_from",
        "undelivered_from is not None",
    ),
    "a failed commit forgets its calls": ("calls | self.changed", "self.changed"),
    "a failed commit forgets a job's inputs": ("[*batch.inputs, *self._inputs]", "self._inputs"),
    "a result that nobody has is not synced": ("        and is_delivered(call.stored)\n", ""),
    "a restart queues the calls that were running": (
        'elif record.status == "running":',
        'elif record.status == "running" and record.cancelling:',
    ),
    "a job's place is not stored with its calls": (
        "from_older_code\n        state.journal.save_job(job)",
        "from_older_code",
    ),
    "a cancel is not sent again in a new session": (
        "        if call.state is CANCELLING:\n            state.journal.after_commit(",
        "        if False:\n            state.journal.after_commit(",
    ),
    "a cancel overtakes its dispatch": (
        "state.journal.after_commit(Send(call.node.info.name, message))",
        "state.send(call.node, message)",
    ),
    "a node that is drained no more gets no calls": (
        "node.draining, state.may_place = event.draining, True",
        "node.draining = event.draining",
    ),
    "a node is not told of an eviction": ("    state.send(node, Evict(worker.id))\n", ""),
    "an answer about an earlier dispatch is believed": (
        "message.dispatches is None or message.dispatches[call_id] == call.dispatch",
        "True",
    ),
    "a loan outlasts a broken session": (
        "        if loan.node is node:\n            _part(state, loan)",
        "        if loan.node is node:\n            loan.parting = True",
    ),
    "a deploy waits for a node that is lost": ("    prewarm.on_node_lost(state, node)\n", ""),
    "a busy worker keeps an old secret": ("    worker.outdated = True\n", ""),
    "a dispatch goes to a node that was lost during its commit": (
        "state.journal.drop_sends(node.info.name)",
        "()",
    ),
    "a result is dropped though its client holds it": (
        "elif record.is_released and own.was_consumed:",
        "elif own.was_consumed:",
    ),
    "a record refers to a provisional input": (
        "StoredCall(call.record, call.storable_arguments)",
        "call.stored",
    ),
    "a result is dropped though its consumer has failed": (
        "            want(state, producer)\n",
        "",
    ),
    "a rate limit counts from the sending": ("state.now_s - (outcome.run_s or 0.0)", "0.0"),
    "a short cut takes calls while the store fails": (
        "    state.cached_grants.clear()\n    bug =",
        "    bug =",
    ),
}
FOUND_BY_CHECK = {
    "a cancelled call still counts as backing off": ("state.backing_off[call.kind] -= 1", "pass"),
    "a reservation is not given back": (
        "self._running.pop(reservation, None)",
        "self._running[reservation], reservation.unfinished = None, 1",
    ),
}


@contextmanager
def planted(source, replacement):
    """Within it, the scheduler's functions run the changed code. It gives the names of those."""
    modules = [m for name, m in list(sys.modules.items()) if name.startswith("roost.scheduler.")]
    texts = {module: Path(module.__file__).read_text() for module in modules}
    found = [module for module, text in texts.items() for _ in range(text.count(source))]
    assert len(found) == 1, f"{source!r} is in the scheduler {len(found)} times"
    module, text = found[0], texts[found[0]]
    before = _functions(compile(text, module.__file__, "exec"))
    after = _functions(compile(text.replace(source, replacement), module.__file__, "exec"))
    changed = []
    with ExitStack() as stack:
        for name, code in after.items():
            function = reduce(getattr, name.split("."), module)
            if code != before[name] and hasattr(function, "__code__"):
                stack.callback(setattr, function, "__code__", function.__code__)
                function.__code__ = code
                changed.append(name)
        yield changed


def _functions(code):
    """The code of a module's functions, classes and methods, by their names."""
    found = {}
    for each in code.co_consts:
        if isinstance(each, CodeType) and "<" not in each.co_qualname and "__" not in each.co_name:
            found |= {each.co_qualname: each} | _functions(each)
    return found
