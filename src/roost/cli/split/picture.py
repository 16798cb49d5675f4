"""A plan for people: its table, and the page of `roost split plan --html`, which has no script."""

from collections import Counter
from collections.abc import Iterator
from html import escape
from math import sqrt

from roost.cli.printing import seconds, size
from roost.model.components import CLIENT, MAIN
from roost.model.split.orders import short_name
from roost.model.text import one_line
from roost.policy.split.coign.graph import Graph
from roost.policy.split.coign.plans import SplitPlan
from roost.sim.pages import html_page, html_table

# Those that communicate most.
MAX_DRAWN = 120
# In pixels. Left of each column is room for the arcs within it.
_BOX, _ARCS, _ROW, _TOP = 270, 190, 30, 44
_LABEL_CHARS = 40
_STYLES = """
svg { max-width: 100%; height: auto; }
path { fill: none; stroke: var(--faint); opacity: 0.4; }
path.cut { stroke: var(--c4); opacity: 0.85; }
path.bond { stroke-dasharray: 5 3; opacity: 0.9; }
path:hover { opacity: 1; }
rect { fill: var(--paper); stroke: currentColor; }
rect.stays { stroke-width: 3; }
"""


def summary(plan: SplitPlan) -> str:
    saving = "" if plan.saving is None else f", a saving of {plan.saving:.1%}"
    return (
        f"Predicted communication of the profiled runs: {seconds(plan.planned_s)}, against "
        f"{seconds(plan.baseline_s)} with all that can move at the client{saving}."
    )


def placement_table(plan: SplitPlan) -> tuple[list[str], list[list[str]]]:
    """Classifications that would read alike share a row."""
    columns = ["SITE", "CLASS", "MADE IN", ">INSTANCES", "STAYS BECAUSE"]
    if plan.main_site != CLIENT:
        return columns, [[plan.main_site, "the whole program", "", "", ""]]
    counts = Counter[tuple[str, str, str, str]]()
    for each in plan.placements.values():
        counts[each.site, short_name(each.kind), each.made_in, each.stays or ""] += each.instances
    rows = sorted(counts, key=lambda row: (row[0] != CLIENT, row))
    return columns, [[*row[:3], f"{counts[row]:,}", row[3]] for row in rows]


def render_picture(app: str, plan: SplitPlan, graph: Graph) -> str:
    hidden = len(graph.vertices) - MAX_DRAWN
    rest = f" The {hidden:,} that communicate least are left out." if hidden > 0 else ""
    body = [
        f"<h1>{escape(app)}, split</h1><p>{escape(summary(plan))}</p>",
        f"<h2>The graph</h2><p>A box is a classification by {plan.wishes.classifier.upper()}, "
        "and one with a thick edge must stay. Wider lines would take longer on the network. "
        f"Red ones cross it, and dashed ones cannot.{rest}</p>",
        *_drawing(plan, graph),
        "<h2>Placements</h2>",
        html_table(*placement_table(plan)),
    ]
    return html_page("Roost split plan", body, _STYLES)


def _drawing(plan: SplitPlan, graph: Graph) -> Iterator[str]:
    link, sites = plan.wishes.network.default, plan.sites
    edges = {
        pair: load for pair, load in graph.edges.items() if graph.places.keys().isdisjoint(pair)
    }
    times_s = {pair: link.time_s(load) for pair, load in edges.items()}
    busy_s = dict.fromkeys(graph.vertices, 0.0) | {MAIN: float("inf")}
    for pair, time_s in times_s.items():
        for key in pair:
            busy_s[key] += time_s
    drawn = set(sorted(busy_s, key=lambda key: -busy_s[key])[:MAX_DRAWN])
    columns: dict[str, list[str]] = {}
    for key in filter(drawn.__contains__, graph.vertices):
        columns.setdefault(sites[key], []).append(key)
    corners = {
        key: (_ARCS + column * (_ARCS + _BOX), _TOP + row * _ROW)
        for column, keys in enumerate(columns.values())
        for row, key in enumerate(keys)
    }
    width = len(columns) * (_ARCS + _BOX) + 4
    height = _TOP + _ROW * max(map(len, columns.values()))
    yield f'<svg role="img" aria-label="The graph" width="{width}" viewBox="0 0 {width} {height}">'
    longest_s = max(times_s.values(), default=0.0) or 1.0
    for pair, load in edges.items():
        if drawn.issuperset(pair):
            style = "cut" if sites[pair[0]] != sites[pair[1]] else "bond" * (pair in graph.bonds)
            names = " and ".join(graph.vertices[key].name for key in pair)
            tip = f"{names}: {load.messages:,.0f} messages, {size(load.size_bytes)}"
            yield (
                f'<path class="{style}" d="{_curve(*sorted(corners[key] for key in pair))}" '
                f'stroke-width="{1 + 9 * sqrt(times_s[pair] / longest_s):.1f}">'
                f"<title>{_text(tip)}</title></path>"
            )
    for column, (site, keys) in enumerate(columns.items()):
        yield f'<text class="label" x="{corners[keys[0]][0]}" y="18">{_text(site)}</text>'
        for key in keys:
            yield _box(plan, graph, key, *corners[key], colour=(column + 1) % 4)
    yield "</svg>"


def _curve(first: tuple[int, int], second: tuple[int, int]) -> str:
    (x0, y0), (x1, y1) = first, second
    if x0 == x1:
        bulge = x0 - min(_ARCS, 20 + (y1 - y0) // 3)
        return f"M{x0} {y0}C{bulge} {y0} {bulge} {y1} {x1} {y1}"
    middle = (x0 + _BOX + x1) // 2
    return f"M{x0 + _BOX} {y0}C{middle} {y0} {middle} {y1} {x1} {y1}"


def _box(plan: SplitPlan, graph: Graph, key: str, x: int, y: int, colour: int) -> str:
    vertex = graph.vertices[key]
    stays = "it is where the program starts" if key == MAIN else plan.placements[key].stays
    tip = f"{vertex.name}, instances: {vertex.instances:,}" + (f"; {stays}" if stays else "")
    label = vertex.name.replace("(made in ", "(")
    label = label if len(label) <= _LABEL_CHARS else label[: _LABEL_CHARS - 1] + "…"
    return (
        f'<g class="c{colour}"><title>{_text(tip)}</title>'
        f'<rect class="{"stays" if stays else ""}" x="{x}" y="{y - 11}" width="{_BOX}" '
        f'height="22" rx="4"/><text x="{x + 8}" y="{y + 4}">{_text(label)}</text></g>'
    )


def _text(text: str) -> str:
    return escape(one_line(text))
