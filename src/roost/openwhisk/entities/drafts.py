"""What a PUT asks for, by OpenWhisk's own field names. What it leaves out stays as it was."""

import re
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from roost.model.errors import InvalidInput, TooLarge
from roost.model.limits import KB, MB, over_limit
from roost.records.whisk import Named, Pair

MAX_PARAMETER_BYTES = MB
MAX_KEY_CHARS = KB
# Well inside what the store's decoder can read back, wherever on the stack it is called.
MAX_VALUE_DEPTH = 200

N = TypeVar("N", bound=Named)

_VERSION = re.compile(r"[0-9]{1,9}(\.[0-9]{1,9}){0,2}")


class Draft(Struct, kw_only=True, rename="camel"):
    version: str | None = None
    publish: bool | None = None
    annotations: list[Pair] | None = None
    parameters: list[Pair] | None = None


class ExecDraft(Struct):
    kind: str | None = None
    code: str | None = None
    binary: bool | None = None
    main: str | None = None
    image: str | None = None
    components: list[str] | None = None


class LimitsDraft(Struct):
    timeout: int | None = None
    memory: int | None = None
    logs: int | None = None
    concurrency: int | None = None


class ActionDraft(Draft, kw_only=True):
    exec: ExecDraft | None = None
    limits: LimitsDraft | None = None
    del_annotations: list[str] | None = None


class BindingDraft(Struct):
    namespace: str | None = None
    name: str | None = None


class PackageDraft(Draft, kw_only=True):
    # A listing gives `false` for none, and may be sent back.
    binding: BindingDraft | bool | None = None


class Reference(Struct):
    """A trigger or an action, as a rule's reply names it."""

    path: str
    name: str


class RuleDraft(Draft, kw_only=True):
    trigger: str | Reference | None = None
    action: str | Reference | None = None


def revised(entity: N, draft: Draft, *, is_new: bool) -> N:
    """Apply the fields that all drafts have to an entity, and give it its next version."""
    version = entity.version
    if draft.version:
        if not _VERSION.fullmatch(draft.version):
            raise InvalidInput(f"the version must be like 1.2.3, not {draft.version!r:.40}")
        version = ".".join([*draft.version.split("."), "0", "0"][:3])
    elif not is_new:
        earlier, _, last = version.rpartition(".")
        version = f"{earlier}.{int(last) + 1}"
    annotations, parameters = draft.annotations, draft.parameters
    return replace(
        entity,
        version=version,
        publish=entity.publish if draft.publish is None else draft.publish,
        updated_ms=max(time.time_ns() // 1_000_000, entity.updated_ms + 1),
        annotations=entity.annotations if annotations is None else _own("annotations", annotations),
        parameters=entity.parameters if parameters is None else _own("parameters", parameters),
    )


def merged(*layers: Iterable[Pair]) -> tuple[Pair, ...]:
    """Merge layers of pairs. Of those with the same key, the last wins."""
    return tuple({pair.key: pair for layer in layers for pair in layer}.values())


def check_depth(what: str, values: Iterable[Any]) -> None:
    level = list(values)
    for _ in range(MAX_VALUE_DEPTH + 1):
        nested = [each for each in level if isinstance(each, dict | list)]
        if not nested:
            return
        level = [v for each in nested for v in (each.values() if isinstance(each, dict) else each)]
    raise InvalidInput(f"the {what} are nested more than the limit of {MAX_VALUE_DEPTH} deep")


def _own(what: str, pairs: Sequence[Pair]) -> tuple[Pair, ...]:
    check_depth(what, (pair.value for pair in pairs))
    if (size_bytes := len(msgspec.json.encode(pairs))) > MAX_PARAMETER_BYTES:
        raise TooLarge(over_limit(f"the {what} take", size_bytes, MAX_PARAMETER_BYTES))
    if not all(0 < len(pair.key) <= MAX_KEY_CHARS for pair in pairs):
        raise InvalidInput(f"each key of the {what} needs 1 to {MAX_KEY_CHARS:,} characters")
    return merged(pairs)
