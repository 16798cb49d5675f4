"""A call between two components in one process, against a plain method call. Monitoring is on."""

import statistics
import time

import roost
from rig import describe_machine

CALLS = 200_000
ROUNDS = 9
ARGUMENTS = {"two numbers": (1, 2), "64 KB of bytes": (b"x" * 65536, 0), "a tuple": (("a", 1), 2)}


def classes() -> tuple[type, type]:
    class Callee:
        def second(self, first: object, second: object) -> object:
            return second

    class Caller:
        def __init__(self, callee: Callee) -> None:
            self.callee = callee

        def time_s(self, first: object, second: object) -> float:
            """Of one call, without the loop's own time."""
            callee, began_s = self.callee, time.thread_time()
            for _ in range(CALLS):
                callee.second(first, second)
            middle_s = time.thread_time()
            for _ in range(CALLS):
                pass
            return (2 * middle_s - began_s - time.thread_time()) / CALLS

    return Caller, Callee


def main() -> None:
    print(describe_machine())
    plain, mobile = (
        caller(callee()) for caller, callee in (classes(), map(roost.component, classes()))
    )
    for name, arguments in ARGUMENTS.items():
        pairs = [(plain.time_s(*arguments), mobile.time_s(*arguments)) for _ in range(ROUNDS)]
        plain_ns, mobile_ns = (1e9 * statistics.median(each) for each in zip(*pairs, strict=True))
        ratio = statistics.median(b / a for a, b in pairs)
        print(f"{name:16} plain {plain_ns:4.0f} ns, component {mobile_ns:4.0f} ns: {ratio:.1f}×")


if __name__ == "__main__":
    main()
