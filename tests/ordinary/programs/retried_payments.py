"""Retries a payment through a decorator, with exceptions of its own, chained and in a group."""

import functools

INPUTS = [[503, 200], [503, 429, 503], [402]]


class GatewayError(Exception):
    def __init__(self, *, status, attempt):
        super().__init__(f"status {status} on attempt {attempt}")
        self.status = status
        self.attempt = attempt


class Declined(GatewayError):
    def __str__(self):
        return f"declined ({self.status})"


def retried(function):
    @functools.wraps(function)
    def attempts(statuses):
        errors = []
        for attempt, status in enumerate(statuses, 1):
            try:
                return function(status, attempt)
            except Declined as error:
                raise PermissionError(13, "use another card") from error
            except GatewayError as error:
                print("trying again after", error)
                error.add_note("will be tried again")
                errors.append(error)
        raise ExceptionGroup("every attempt failed", errors)

    return attempts


@retried
def run(status, attempt):
    try:
        return {200: "paid"}[status], attempt
    except KeyError:
        kind = Declined if status == 402 else GatewayError
        raise kind(status=status, attempt=attempt)  # noqa: B904
