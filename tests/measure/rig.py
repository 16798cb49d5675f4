"""A zygote, its one worker and a probe on it, steered by lines of JSON on standard input.

It is a program of its own so that the hooks never patch pytest, and so that it can run as
another user.
"""

import json
import os
import sys

from roost.worker.measuring.meter import Meter, install_hooks


def work(board_fd, requests, replies):
    import workloads

    from roost.wire.workers.board import Board

    meter = Meter(Board(board_fd))
    workloads.say = lambda message: print(json.dumps(message), file=replies, flush=True)
    workloads.listen = requests.readline
    workloads.say("ready")
    for call_id, line in enumerate(requests, 1):
        name, args = json.loads(line)
        meter.begin(call_id)
        result = getattr(workloads, name)(*args)
        workloads.say({**meter.end()._asdict(), "result": result})


def main():
    install_hooks()
    import dataclasses
    import select
    import traceback

    import workloads

    from roost.host.boards import new_board
    from roost.host.network.sockets import SocketTable
    from roost.host.processes import WorkerProbe
    from roost.worker.linux.proctree import kill_tree

    for name, *args in json.loads(sys.argv[1]):
        getattr(workloads, name)(*args)
    board, board_fd = new_board()
    requests, replies = os.pipe(), os.pipe()
    pid = os.fork()
    if not pid:
        try:
            os.close(requests[1])
            work(board_fd, os.fdopen(requests[0]), os.fdopen(replies[1], "w"))
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)
    os.close(replies[1])
    to_worker, from_worker = os.fdopen(requests[1], "w"), os.fdopen(replies[0])
    from_worker.readline()
    probe = WorkerProbe(pid, board)

    def kill():
        kill_tree(pid)
        os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)

    def watch():
        """Look at the call's children, as an invoker does, until the worker speaks."""
        while not select.select([from_worker], [], [], 0.01)[0]:
            probe.look_at_children()

    commands = {
        "watch": watch,
        "look_at_children": probe.look_at_children,
        "send": lambda *message: print(json.dumps(message), file=to_worker, flush=True),
        "receive": lambda: json.loads(from_worker.readline()),
        "sample": lambda: probe.sample(SocketTable()),
        "call_start": probe.call_start,
        "private_bytes": probe.private_bytes,
        "peak_bytes": probe.peak_bytes,
        "running": board.running,
        "last_started": board.last_started,
        "kill": kill,
    }
    try:
        for line in sys.stdin:
            command, args = json.loads(line)
            print(json.dumps(commands[command](*args), default=dataclasses.asdict), flush=True)
    finally:
        kill_tree(pid)
        os.waitpid(pid, 0)


if __name__ == "__main__":
    main()
