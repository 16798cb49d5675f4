"""Sends a function's code with its calls, and tells the server of a function that it lacks."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable
from contextlib import suppress
from types import FunctionType
from typing import Any

from roost.model.components import describe_host
from roost.model.errors import InvalidInput, TooLarge
from roost.model.latest import Latest
from roost.model.limits import KB, MAX_VALUE_BYTES, over_limit
from roost.sdk.calls.arguments import Arguments, Split
from roost.sdk.calls.uploads import Upload
from roost.sdk.context import context
from roost.sdk.definitions import Defined
from roost.sdk.scripts.modules import is_importable
from roost.sdk.transport import request
from roost.wire import large_values
from roost.wire.code import bundles
from roost.wire.code.bundles import Bundle, Envelope, loaded
from roost.wire.code.rules import ArgumentRules, BundleRules, sent_definitions

# A bundle of this size only names what workers import, in no more room than a part's name takes.
NAMES_BYTES = 256
# A new bundle of up to this size goes with its first call, which is a closure's only one.
FIRST_INLINE_BYTES = 8 * KB
MAX_REMEMBERED = 1024
# The settings of a function that was not decorated.
NO_OPTIONS = {"by_value": True, "follows_free_cores": True, "retries": 0}

# By digest: the bundles that this process has sent, and whether each was stored.
_sent: Latest[str, bool] = Latest(MAX_REMEMBERED)
# By the name of a function.
_imports: Latest[str, list[str]] = Latest(MAX_REMEMBERED)
# By version and request: the names that the server has given to functions.
_declared: Latest[tuple[str, str], str] = Latest(MAX_REMEMBERED)


def travels_by_value(function: Defined) -> bool:
    return "by_value" in function._settings or (
        context.is_script and not is_importable(function._home)
    )


def declare(version: str, function: Defined) -> str:
    """Add a function that travels by value to a version, and return its name there."""
    spec = {**function._settings, "name": function._name, "by_value": True, "fuse": False}
    spec["imports"] = note_imports(function._name, function)
    # An executor's function has no options, and needs the surroundings of the one that uses it.
    return _declare(version, spec, context.function if function._settings == NO_OPTIONS else None)


def note_imports(name: str, sample: object) -> list[str]:
    """The modules that a function needs, going by its first sample: itself, or a whole call.

    A node imports them once and forks its workers, so no call's time or profile includes that.
    """
    if (found := _imports.get(name)) is None:
        # What cannot be pickled is reported when it is sent.
        with suppress(Exception), (rules := _BundleRules()).applied():
            large_values.dumps(sample)
        quick = {"roost", "cloudpickle", "__main__", *sys.stdlib_module_names}
        found = [each for each in rules.modules if each.partition(".")[0] not in quick]
    return _imports.keep(name, found)


def declare_host(version: str) -> None:
    """Let a script's run host the components that the script has defined so far."""
    if context.is_script and context.components:
        _declare(version, describe_host(context.components), None)


def _declare(version: str, spec: dict[str, Any], like: str | None) -> str:
    body = json.dumps({"function": spec, "like": like}, sort_keys=True)

    def send() -> str:
        path = f"/v1/sdk/versions/{version}/functions"
        return str(json.loads(request("POST", path, body.encode(), repeatable=True))["name"])

    return _declared.get((version, body)) or _declared.keep((version, body), send())


class _WithFunctions(ArgumentRules):
    """Also pickles a `roost.Function` by value, if workers cannot import it."""

    def __init__(self) -> None:
        super().__init__()
        # By id.
        self.functions: dict[int, Any] = {}

    def _reduce_other(self, value: Any) -> Any:
        if not hasattr(type(value), "_roost_state") or not travels_by_value(value):
            return super()._reduce_other(value)
        self.has_code = True
        self.functions[id(value._original)] = value._original
        if isinstance(self, BundleRules):
            self.needed[id(value._original)] = value._original
        return _blank, (type(value),), value._roost_state()


class _BundleRules(_WithFunctions, BundleRules):
    pass


def _blank(kind: type) -> object:
    """Make an empty instance. Stored pickles name this function, so it must stay here."""
    return object.__new__(kind)


class Shipper:
    """Adds the code to the arguments of one call, or of each call of one map. It is read once."""

    def __init__(self, version: str, name: str, function: Defined | None) -> None:
        """`function` is None if workers import it, and only the arguments may need code."""
        self._version = version
        self._name = name
        self._function = function
        self._rules = _WithFunctions()
        self._bundle: Bundle | None = None
        self._places: dict[int, int] = {}
        self._upload: Upload | None = None

    def __call__(self, encode: Callable[[], Arguments]) -> Arguments:
        rules = self._rules
        with rules.applied():
            arguments = encode()
        if not (self._function or rules.needed or rules.has_code or rules.has_references):
            return arguments
        while rules.functions:
            declare(self._version, rules.functions.popitem()[1])
        # A worker's own bundle has the functions that its function calls, as they were sent.
        if not (self._suffices() or (self._take(loaded.bundle) and self._suffices())):
            self._take(self._write())
        return self._with_bundle(arguments)

    def _needed(self) -> list[object]:
        return [*filter(None, [self._function]), *self._rules.needed.values()]

    def _suffices(self) -> bool:
        return (
            self._bundle is not None
            and self._bundle.serves_references >= self._rules.has_references
            and all(id(each) in self._places for each in self._needed())
        )

    def _take(self, bundle: Bundle | None) -> bool:
        if bundle is not None:
            self._bundle, self._upload = bundle, None
            self._places = {id(each): place for place, each in enumerate(bundle.contents)}
        return bundle is not None

    def _write(self, stored: Callable[[], list[Any]] = sent_definitions) -> Bundle:
        rules = _BundleRules()
        rules.has_references = self._rules.has_references
        try:
            bundle = bundles.write(self._needed(), rules, stored)
        except Exception as error:
            if rules.has_references and stored is sent_definitions:
                # The fault may be in a class that this call never meets.
                return self._write(lambda: [*filter(_can_be_pickled, sent_definitions())])
            what = _unpicklable(list(rules.needed.values()))
            raise InvalidInput(
                f"{self._name} is sent with all that it uses, and {what} cannot be pickled: "
                f"{error}. Make that inside the function or its setup, or in a module"
            ) from None
        if len(bundle.chunks) > MAX_VALUE_BYTES:
            what = f"{self._name} with the variables that it uses takes"
            raise TooLarge(over_limit(what, len(bundle.chunks), MAX_VALUE_BYTES))
        for function in rules.functions.values():
            declare(self._version, function)
        return bundle

    def _with_bundle(self, arguments: Arguments) -> Arguments:
        assert self._bundle is not None
        rest, parts, refs = arguments if isinstance(arguments, Split) else Split(arguments)
        upload = self._stored(self._bundle)
        inline = b"" if upload else bytes(self._bundle.chunks)
        place = -1 if self._function is None else self._places[id(self._function)]
        data = Envelope(place, len(inline), isinstance(rest, Upload)).pack() + inline
        parts = [*parts, *(each for each in (upload, rest) if isinstance(each, Upload))]
        data += rest if isinstance(rest, bytes) else b""
        return Split(data, parts, refs) if parts or refs else data

    def _stored(self, bundle: Bundle) -> Upload | None:
        """Upload a bundle if need be. Returns None if it is to go inline with this call."""
        if self._upload is None:
            chunks, is_stored = bundle.chunks, _sent.get(bundle.digest)
            if len(chunks) <= (FIRST_INLINE_BYTES if is_stored is None else NAMES_BYTES):
                _sent.keep(bundle.digest, False)
                return None
            upload = Upload(chunks, lambda: chunks, may_change=True)
            upload.digest = bundle.digest if is_stored else ""
            upload.send()
            self._upload, _ = upload, _sent.keep(bundle.digest, True)
        return self._upload


def _unpicklable(definitions: list[Any]) -> str:
    """Name a variable of the latest of these functions that has one which cannot be pickled."""
    for function in reversed(definitions):
        if type(function) is FunctionType:
            code, scope = function.__code__, function.__globals__
            cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
            used = [*((name, scope[name]) for name in code.co_names if name in scope), *cells]
            for name, value in used:
                if not _can_be_pickled(value):
                    return f"the variable `{name}`"
    return "some of that"


def _can_be_pickled(value: object) -> bool:
    try:
        with _BundleRules().applied():
            large_values.dumps(value)
    except Exception:
        return False
    return True
