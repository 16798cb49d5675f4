"""Environment variables that users give to their functions."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field

from roost.model.errors import InvalidInput, TooLarge
from roost.model.limits import KB

# Linux starts no process with a longer one, name included.
MAX_VARIABLE_BYTES = 128 * KB - 2
MAX_ENVIRONMENT_BYTES = 256 * KB
OWN_PREFIX = "ROOST_"


@dataclass(frozen=True, slots=True)
class Variables:
    """What a worker gets beside its node's variables. Values are bytes, as Linux has them."""

    # By `--env`, `--env-file` and `env=`.
    named: dict[str, bytes] = field(default_factory=dict, repr=False)
    # The whole environment of a `roost run` on the user's own server.
    inherited: dict[str, bytes] = field(default_factory=dict, repr=False)

    def __bool__(self) -> bool:
        return bool(self.named or self.inherited)

    def check(self) -> None:
        """Raise unless a process can be started with them. No message shows a value."""
        both = self.inherited | self.named
        for name, value in (*self.inherited.items(), *self.named.items()):
            if not name or "=" in name or not name.isprintable():
                raise InvalidInput("an environment variable's name is printable text without =")
            if name.startswith(OWN_PREFIX):
                raise InvalidInput(f"{name:.60} cannot be given to functions: it is Roost's own")
            if b"\0" in value:
                raise InvalidInput(f"the variable {name:.60} holds a zero byte")
            if len(name.encode()) + len(value) > MAX_VARIABLE_BYTES:
                raise TooLarge(f"the variable {name:.60} is over the limit of 128 KB")
        if sum(len(name) + len(value) for name, value in both.items()) > MAX_ENVIRONMENT_BYTES:
            largest = max(both, key=lambda name: len(both[name]))
            raise TooLarge(
                "the environment variables are over the limit of "
                f"{MAX_ENVIRONMENT_BYTES // KB} KB together; the largest is {largest:.60}"
            )


def encoded(variables: Mapping[str, str]) -> dict[str, bytes]:
    return {name: os.fsencode(value) for name, value in variables.items()}


def decoded(variables: Mapping[str, bytes]) -> dict[str, str]:
    return {name: os.fsdecode(value) for name, value in variables.items()}


def check_env(env: object) -> tuple[tuple[str, str], ...]:
    """Check a function's `env=`, and return it as sorted pairs."""
    if not isinstance(env, Mapping):
        raise InvalidInput('env must be a dict of strings, such as {"STAGE": "prod"}')
    for name, value in env.items():
        if not (isinstance(name, str) and isinstance(value, str)):
            raise InvalidInput(
                f"env takes only strings, but {name!r:.60} has a {type(value).__name__}"
            )
        if value != value.encode(errors="replace").decode():
            raise InvalidInput(f"env's value for {name:.60} is not text")
    Variables(encoded(env)).check()
    return tuple(sorted(env.items()))
