"""Does each job in a child process: one of `os.fork`, of multiprocessing, or a manager's."""

import multiprocessing
import os
import sys

INPUTS = ["fork", "process", "manager"]


def job(name):
    print(name, "works")
    report = open(f"{name}.txt", "w", buffering=-1 if name == "fork" else 1)  # noqa: SIM115
    print("half done", file=report)
    sys.exit(3)


def run(how):
    sys.stdout.flush()
    if how == "fork":
        return os.waitpid(os.fork() or job(how), 0)[1]
    if how == "process":
        child = multiprocessing.Process(target=job, args=[how])
        child.start()
        child.join()
        return child.exitcode
    with multiprocessing.Manager() as manager:
        return dict(manager.dict(done=1))
