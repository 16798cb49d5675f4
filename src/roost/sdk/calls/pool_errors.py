"""Roost's errors, in forms that a program written for a process pool catches too."""

from concurrent.futures.process import BrokenProcessPool
from pickle import PicklingError

from roost.model.errors import InvalidInput, RemoteError


class UnpicklableInput(InvalidInput, PicklingError):
    """A function or an argument cannot be sent."""


class UnpicklableResult(RemoteError, PicklingError):
    """A result cannot be sent back, or loaded here."""


class WorkerLost(RemoteError, BrokenProcessPool):
    """A call's worker has died. Unlike a process pool, the executor goes on."""


_BY_KIND = {"bad_result": UnpicklableResult, "crash": WorkerLost, "node_lost": WorkerLost}


def as_a_pool_raises(error: BaseException) -> BaseException:
    if type(error) is not RemoteError:
        return error
    if isinstance(error.__cause__, SystemExit):
        return error.__cause__
    if (kind := _BY_KIND.get(error.kind)) is None:
        return error
    same = kind(str(error), error.kind, error.type, error.traceback)
    same.__cause__ = error.__cause__
    return same
