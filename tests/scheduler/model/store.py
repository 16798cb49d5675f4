"""A store in memory, whose unsynced commits a loss of power can undo."""

from copy import copy

from roost.records.calls import StoredCall
from roost.records.entities import Activity, RecentBegins


def snapshot(call):
    return StoredCall(copy(call.record), call.arguments, call.value, call.view)


def _waits_in_store(call):
    return call.record.is_delayed and not call.arguments.refs


class Store:
    def __init__(self, witness):
        self.calls, self.jobs, self.inputs, self.profiles, self.activities = {}, {}, {}, {}, {}
        self.begins = {}
        self._witness = witness
        # For each commit since the last that was synced: the rows that it replaced.
        self._unsynced = []

    def read_batch(self, batch):
        """The rows of a commit, as they are at this moment."""
        tables = {Activity: self.activities, RecentBegins: self.begins}
        return [
            *((self.calls, call.record.id, snapshot(call)) for call in batch.calls),
            *((self.jobs, job.id, copy(job)) for job in batch.jobs),
            *((self.inputs, (each.job, each.place), each) for each in batch.inputs),
            *((self.profiles, key, copy(profile)) for key, profile in batch.profiles),
            *((tables[type(each)], each.name, each) for each in batch.entities),
        ]

    def write(self, rows, *, sync):
        self._unsynced.append([(table, key, table.get(key)) for table, key, _ in rows])
        for table, key, row in rows:
            if table is self.calls:
                self._witness.on_written(table.get(key), row)
            table[key] = row
        if sync:
            self._unsynced.clear()

    def lose_power(self, rng):
        for _ in range(rng.randint(min(1, len(self._unsynced)), len(self._unsynced))):
            for table, key, row in reversed(self._unsynced.pop()):
                if table is self.calls:
                    self._witness.on_undone(table[key])
                if row is None:
                    table.pop(key, None)
                else:
                    table[key] = row
        self._unsynced.clear()

    def unfinished(self):
        left = (c for _, c in sorted(self.calls.items()) if not c.record.is_final)
        return [snapshot(call) for call in left if not _waits_in_store(call)]

    def delayed(self):
        return [snapshot(call) for call in self.calls.values() if _waits_in_store(call)]

    def calls_of(self, job_id):
        return [call for call in self.calls.values() if call.record.job == job_id]

    def with_key(self, key):
        return [call.record for call in self.calls.values() if call.record.idempotency_key == key]

    def waiting(self, job):
        rows = [each for each in self.inputs.values() if each.job == job.id and each.call is None]
        return sorted(each for each in rows if each.place >= job.next_index)
