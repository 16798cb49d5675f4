"""Holds Roost to its promises, from what callers, nodes and the store have seen."""

from collections import Counter, defaultdict
from dataclasses import dataclass

from roost.model.calls import PROVISIONAL_PREFIX, Part, Payload
from roost.policy.nodes.gpus import has_stay

# At the nodes' speed, from far less than a call's time to far more.
LARGE_VALUES = [Part(f"blob-{n}", size) for n, size in enumerate((10**5, 10**7, 10**8, 10**9))]


class BrokenPromise(Exception):
    def __init__(self, promise, detail):
        super().__init__(f"{promise}: {detail}")
        self.promise = promise


def require(holds, promise, detail=""):
    if not holds:
        raise BrokenPromise(promise, detail)


@dataclass(slots=True)
class Input:
    """What a caller wants run. Its arguments are its number, so it is known without a call's id."""

    number: int
    retries: int
    # How often the secret had changed when it was made.
    secret: int
    has_key: bool = False
    # Its caller has waited for it, or was fused with it.
    is_awaited: bool = False
    may_be_cancelled: bool = False
    # The calls whose results it takes.
    refs: tuple = ()
    parts: tuple = ()

    @property
    def arguments(self):
        return Payload("json", 8, b"%d" % self.number, None, self.parts, self.refs)


class Witness:
    def __init__(self, *, has_large_values):
        self._large_values = LARGE_VALUES if has_large_values else ()
        self.inputs = []
        self.secret = self.ended_attempts = 0
        # Whether anything has been lost that could leave an attempt's fate unknown.
        self.has_lost_attempts = False
        self.cancelled_jobs = set()
        # By job: the places of the inputs that a caller was told are stored.
        self.accepted_inputs = defaultdict(set)
        # The blobs that nodes have stored, and the calls that no client holds a reference to.
        self.stored_blobs, self.released = set(), set()
        self.ended_before_restart = set()
        # By function: when its last attempts began.
        self._limited_begins = defaultdict(list)
        # By call.
        self._input_of = {}
        self._acknowledged = set()
        # These are by input and job, since a job's retry runs the same inputs again.
        self._begun, self._ended, self._succeeded = Counter(), Counter(), set()
        # A loss of power has taken the record.
        self._undone = set()

    def new_input(self, retries):
        # Inputs take each subset in turn, in an order that mixes them.
        subset = 7 * len(self.inputs)
        parts = tuple(part for n, part in enumerate(self._large_values) if subset >> n & 1)
        self.inputs.append(Input(len(self.inputs), retries, self.secret, parts=parts))
        return self.inputs[-1]

    def input_with(self, arguments):
        return self.inputs[int(arguments.data)]

    def on_made(self, call_id, arguments):
        self._input_of[call_id] = self.input_with(arguments)

    def on_accepted(self, call, view):
        """Also by a short cut, a call is not taken or placed where the long way would refuse it."""
        node = call.node
        is_closed = view.store_error or view.is_draining or (node and node.draining)
        is_wrong = (is_closed and not call.record.parent) or (node and node.report.disk_full)
        require(not is_wrong, "refusals", f"{call.record.id} was taken")

    def on_acknowledged(self, call_id, store):
        require(call_id in store.calls, "nothing lost", f"{call_id} is acknowledged, not stored")
        self._acknowledged.add((call_id, self._input_of[call_id].number))

    def on_begun(self, attempt, secret):
        """`secret` is the one that its worker has, or None for a fused call."""
        wanted = self.input_with(attempt.arguments)
        key = (wanted.number, attempt.job)
        require(not attempt.arguments.refs, "inputs first", f"input {key} began without one")
        self._begun[key] += 1
        count = self._begun[key]
        require(count <= wanted.retries + 1, "at most once", f"input {key} began {count} times")
        require(key not in self._undone, "at most once", f"input {key} began after a power cut")
        require(secret is None or secret >= wanted.secret, "new secrets", f"input {key}")

    def on_rate_limited_begun(self, function, now_s):
        recent = self._limited_begins[function] = [*self._limited_begins[function][-3:], now_s]
        # A lost node may go on to begin what it was sent.
        is_within = len(recent) < 4 or now_s - recent[0] >= 1 or self.has_lost_attempts
        require(is_within, "rate limit", f"{function} began at {recent}")

    def on_ended(self, attempt, *, succeeded):
        key = (int(attempt.arguments.data), attempt.job)
        self._ended[key] += 1
        self.ended_attempts += 1
        if succeeded:
            self._succeeded.add(key)

    def on_written(self, old, new):
        record = new.record
        if old is not None and old.record.is_final:
            change = f"{record.id} was {old.record.status} and is {record.status}"
            require(_result(old) == _result(new), "one final record", change)
        for blob, _ in new.arguments.blobs if new.arguments else ():
            require(
                not blob.startswith(PROVISIONAL_PREFIX), "nothing lost", f"{record.id} needs it"
            )
        if new.value and new.value.blob:
            require(new.value.blob in self.stored_blobs, "nothing lost", f"{record.id}'s result")
        if record.status == "succeeded" and record.version:
            wanted = self._input_of[record.id]
            ran = (wanted.number, record.job) in self._succeeded
            require(ran, "nothing false", f"{record.id} succeeded, and never ran to its end")
            is_unkept = not record.keep_payloads or record.is_intermediate
            is_its_own = is_unkept or new.value.data == wanted.arguments.data
            require(is_its_own, "nothing false", f"{record.id} has another call's result")

    def on_settled(self, call, store):
        stored, name = store.calls.get(call.record.id), f"{call.record.id} was told before stored"
        require(stored and stored.record.is_final, "one final record", name)
        require(stored.record.status == call.record.status, "one final record", name)

    def on_undone(self, call):
        """Only the result of a call without a key, which a waiting caller has, may be lost."""
        record, wanted = call.record, self._input_of.get(call.record.id)
        may_go = wanted and wanted.is_awaited and not wanted.has_key and record.is_final
        require(may_go, "nothing lost", f"a power cut took the {record.status} call {record.id}")
        self._undone.add((wanted.number, record.job))

    def check_room(self, view, now_s):
        """With nothing left to do, the scheduler has left no call waiting beside an idle node."""
        free = [
            node.info.name
            for node in view.nodes
            if not (node.busy or node.lent or node.draining or node.report.disk_full)
            and now_s - node.heard_at_s < 2
        ]
        # A lane is first come, first served, and a call avoids the disks that had no room for it.
        for lane in view.lanes if free else ():
            if not lane.calls or (lane.cap and lane.running >= lane.cap[1]):
                continue
            if lane.held and lane.held.candidates and lane.held.candidates[0].limit == "rate_limit":
                continue
            call = lane.calls[0]
            # A batch that is not full may wait for its function's busy worker, or for a moment.
            is_filling = call.kind.batch and len(lane.calls) < call.kind.batch
            if is_filling and (lane.running or now_s - lane.calls[-1].enqueued_s < 1):
                continue
            # It may wait for the busy node that holds its data.
            if lane.staying and lane.staying[0] is call and any(n.busy for n in view.nodes):
                continue
            fit = {name for name in free if _has_gpus_for(view, name, call, now_s)}
            if not fit or (call.disk_search and call.disk_search.avoided(now_s).keys() >= fit):
                continue
            workers = (each for node in view.nodes for each in node.workers.values())
            alike = (each for each in workers if each.request.kind[:2] == call.kind[:2])
            is_limited = call.kind.max_workers and any(alike)
            require(is_limited, "no idle room", f"{call.record.id} waits, and {free} are idle")

    def check_records(self, store):
        """Once all has settled."""
        for call_id, number in self._acknowledged:
            is_there = call_id in store.calls and self._input_of[call_id].number == number
            require(is_there or (number, None) in self._undone, "nothing lost", call_id)
        seen = set()
        for call_id, call in store.calls.items():
            record = call.record
            require(record.is_final, "one final record", f"{call_id} is stored as {record.status}")
            if record.version:
                key = (self._input_of[call_id].number, record.job)
                require(key not in seen, "one final record", f"input {key} has two calls")
                seen.add(key)
                self._check_attempts(record, key)
                self._check_inputs(record, store)
        for job_id, places in self.accepted_inputs.items():
            self._check_job(store, job_id, places)

    def _check_inputs(self, record, store):
        is_allowed = record.id in self.released or not record.is_intermediate
        require(is_allowed, "nothing lost", f"{record.id} lost a result that a client holds")
        for call_id in self._input_of[record.id].refs:
            is_gone = call_id in store.calls and store.calls[call_id].record.is_intermediate
            # A new controller does not know of takers that had ended before its time.
            may_be_gone = record.status == "succeeded" or record.id in self.ended_before_restart
            require(may_be_gone or not is_gone, "nothing lost", f"{record.id} needed {call_id}")

    def _check_attempts(self, record, key):
        said = f"{record.id} is {record.status} after {record.attempts} attempts"
        if key in self._undone:
            return
        require(self._begun[key] <= record.attempts, "nothing false", f"{said}, but began more")
        if not self.has_lost_attempts:
            require(self._ended[key] == record.attempts, "no retry spent", f"{said}, but had fewer")
        may_be_cancelled = self.inputs[key[0]].may_be_cancelled or record.job in self.cancelled_jobs
        if record.failure and record.failure.kind == "input":
            # An earlier attempt may have had a provisional input.
            require(self._begun[key] <= record.retries, "inputs first", f"{said}, without an input")
        elif not may_be_cancelled:
            require(record.status != "cancelled", "nothing lost", f"{said}, though nobody asked")
            gave_up = record.status == "failed" and record.failure.is_retryable
            require(not gave_up or record.attempts > record.retries, "retries are used", said)

    def _check_job(self, store, job_id, places):
        require(job_id in store.jobs, "one call an input", f"job {job_id} is lost")
        served = Counter(call.record.job_index for call in store.calls_of(job_id))
        served.update(i.place for i in store.inputs.values() if i.job == job_id and i.call)
        job = store.jobs[job_id]
        if job.cancelled:
            served.update(each.place for each in store.waiting(job))
        else:
            require(not job.waiting, "one call an input", f"job {job_id} has inputs waiting")
        for place in places | served.keys():
            said = f"input {place} of job {job_id} has {served[place]} calls"
            require(served[place] == 1, "one call an input", said)


def _result(call):
    record = call.record
    return record.status, record.failure, record.attempts, record.finished_at, call.value


def _has_gpus_for(view, name, call, now_s):
    node = view.nodes_by_name[name]
    # The end of a stay is noticed with the next heartbeat.
    is_kept = any(has_stay(worker, now_s - 2) for worker in node.workers.values())
    return not call.kind.gpus or (len(node.info.gpus) >= call.kind.gpus and not is_kept)
