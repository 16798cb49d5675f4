"""The actions of /whisk.system/utils. This file is their code, and runs in workers."""

from datetime import UTC, datetime
from typing import Any

Json = dict[str, Any]


def echo(args: Json) -> Json:
    """Returns its arguments."""
    return args


def sort(args: Json) -> Json:
    """Sorts `lines` as text."""
    lines = sorted(args.get("lines") or [], key=str)
    return {"lines": lines, "length": len(lines)}


def split(args: Json) -> Json:
    """Splits `payload` into `lines`, at `separator` or at line ends."""
    payload = str(args.get("payload", ""))
    separator = args.get("separator")
    lines = payload.split(separator) if separator else payload.replace("\r\n", "\n").split("\n")
    return {"lines": lines, "payload": payload}


def head(args: Json) -> Json:
    """Keeps the first `num` of `lines`."""
    count = args.get("num") or 1
    return {"lines": (args.get("lines") or [])[: int(count)], "num": count}


def cat(args: Json) -> Json:
    """Joins `lines` into `payload`."""
    lines = args.get("lines") or []
    return {"lines": lines, "payload": "\n".join(map(str, lines))}


def date(args: Json) -> Json:
    """Tells the time."""
    return {"date": datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")}
