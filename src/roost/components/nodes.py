"""The nodes that a program can put components on."""

from __future__ import annotations

from roost.model.components import CLIENT, Node
from roost.model.errors import NotFound, RoostError
from roost.sdk.context import context
from roost.sdk.inline import InlineCalls

# What each label and name has stood for, so that one anchor always means one node.
_sites: dict[str, str] = {}


def nodes(label: str | None = None) -> list[Node]:
    """The server's nodes that take work, by name; or those of them that have a label.

    Under `roost.inline()` there is one, which is this process.
    """
    if InlineCalls.current is not None:
        return [Node(CLIENT, () if label is None else (label,), 1.0)]
    from roost.sdk.scripts.runs import need_server
    from roost.sdk.transport import get

    need_server()
    listed = get("/v1/sdk/nodes", patient=context.version is not None)["nodes"]
    found = (Node(each["name"], tuple(each["labels"]), each["cores"]) for each in listed)
    return sorted(node for node in found if label is None or label in node.labels)


def site_for(anchor: str | Node) -> str:
    """The node for an anchor. Of several nodes with a label, it is the first by name."""
    name = anchor.name if isinstance(anchor, Node) else anchor
    if name == CLIENT or InlineCalls.current is not None:
        return CLIENT
    if context.importing or context.version is None or context.is_script:
        raise RoostError(
            f"a component can be put on {name} only in a running app: make it in main() and use "
            "`roost run FILE`; or give it a name with options(name=...); or keep it in this "
            "process under `with roost.inline():`"
        )
    if name not in _sites:
        known = nodes()
        found = [n for n in known if n.name == name] or [n for n in known if name in n.labels]
        if not found:
            raise NotFound(f"no node has the label or name {name!r:.80}; `roost nodes` lists them")
        _sites[name] = found[0].name
    return _sites[name]
