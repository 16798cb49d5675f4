"""A queue whose generator hands out each task once, to a consumer that stops early."""

from collections import deque
from contextlib import closing
from itertools import islice

INPUTS = [2, 3, 1, 20]


class Subject:
    def __init__(self):
        self.waiting = deque(range(12))
        self.shifts = 0

    def tasks(self):
        try:
            while self.waiting:
                yield self.waiting.popleft()
            raise LookupError("no tasks are left")
        finally:
            self.shifts += 1


def run(queue, wanted):
    with closing(queue.tasks()) as tasks:
        done = list(islice(tasks, wanted))
    return done, queue.waiting.copy(), queue.shifts
