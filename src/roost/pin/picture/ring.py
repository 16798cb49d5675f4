"""Traffic as chords across a ring: between services where they are few, else between cpusets."""

import math
from collections import defaultdict
from html import escape

from roost.model.cpusets import format_cpuset
from roost.model.text import counted, one_line
from roost.pin.planning import Proposal
from roost.pin.report import by_pin
from roost.policy.cores.plans import Pin

MAX_SERVICES = 80
MAX_CHORDS = 300
RADIUS = 230
LABEL_CHARS = 26
# With their colours, nearest first.
REACHES = {
    "within a domain": "c2",
    "within a NUMA node": "c1",
    "within a package": "c0",
    "between packages": "c4",
}


def ring(proposal: Proposal) -> str:
    held = by_pin(proposal)
    pins = proposal.plan.services
    if len(pins) <= MAX_SERVICES:
        spots = {name: name for name in pins}
        sectors = held
    else:
        labels = {pin: f"{format_cpuset(pin.cpus)} ({len(held[pin]):,})" for pin in held}
        spots = {name: labels[pin] for name, pin in pins.items()}
        sectors = {pin: [labels[pin]] for pin in held}
    # An empty slot parts each sector from the next.
    slots = [spot for members in sectors.values() for spot in (*members, None)]
    step = 2 * math.pi / len(slots)
    angles = {spot: at * step - math.pi / 2 for at, spot in enumerate(slots) if spot is not None}
    owners = {spot: pin for pin, members in sectors.items() for spot in members}
    shapes = [
        *_chords(proposal, spots, angles, owners),
        *(
            _sector(pin, angles[members[0]], angles[members[-1]], step, len(held[pin]))
            for pin, members in sectors.items()
        ),
        *(_label(spot, angle) for spot, angle in angles.items()),
    ]
    return (
        '<svg class="ring" viewBox="-430 -430 860 860" role="img" aria-label="Traffic">'
        f"{''.join(shapes)}</svg>"
    )


def _chords(
    proposal: Proposal, spots: dict[str, str], angles: dict[str, float], owners: dict[str, Pin]
) -> list[str]:
    traffic: dict[tuple[str, str], float] = defaultdict(float)
    for (caller, callee), each in sorted(proposal.graph.edges.items()):
        one, other = sorted((spots[caller], spots[callee]))
        traffic[one, other] += each.weight
    total = sum(traffic.values())
    pairs = [pair for pair, weight in traffic.items() if weight and pair[0] != pair[1]]
    pairs = sorted(pairs, key=traffic.__getitem__)[-MAX_CHORDS:]
    shapes = []
    for one, other in pairs:
        weight, reach = traffic[one, other], _reach(proposal, owners[one], owners[other])
        ends = angles[one], angles[other]
        # The nearer the ends, the nearer the rim the chord stays.
        bend = 0.8 * RADIUS * math.cos((ends[0] - ends[1]) / 2) ** 3
        path = f"M{_at(ends[0], RADIUS)}Q{_at(sum(ends) / 2, bend)} {_at(ends[1], RADIUS)}"
        width = 0.5 + 9 * (weight / traffic[pairs[-1]]) ** 0.7
        tip = escape(one_line(f"{one} and {other}: {weight / total:.2%} of the traffic, {reach}"))
        shapes.append(
            f'<path class="chord {REACHES[reach]}" stroke-width="{width:.1f}" d="{path}">'
            f"<title>{tip}</title></path>"
        )
    return shapes


def _reach(proposal: Proposal, one: Pin, other: Pin) -> str:
    cpus = {*one.cpus, *other.cpus}
    domains = [each for each in proposal.topology.domains if not cpus.isdisjoint(each.cpus)]
    spans = (domains, {(d.package, d.node) for d in domains}, {d.package for d in domains})
    return list(REACHES)[sum(len(span) > 1 for span in spans)]


def _sector(pin: Pin, first: float, last: float, step: float, services: int) -> str:
    radius, margin = RADIUS + 5, min(0.4 * step, 0.15)
    first, last = first - margin, last + margin
    large = int(last - first > math.pi)
    path = f"M{_at(first, radius)}A{radius} {radius} 0 {large} 1 {_at(last, radius)}"
    tip = f"CPUs {format_cpuset(pin.cpus)}: {counted(services, 'service')}"
    return f'<path class="sector" d="{path}"><title>{tip}</title></path>'


def _label(text: str, angle: float) -> str:
    left = math.cos(angle) < -1e-9
    turn = math.degrees(angle) + 180 * left
    return (
        f'<text transform="translate({_at(angle, RADIUS + 15)}) rotate({turn:.1f})" dy=".35em" '
        f'text-anchor="{"end" if left else "start"}">{escape(one_line(text, LABEL_CHARS))}</text>'
    )


def _at(angle: float, radius: float) -> str:
    return f"{radius * math.cos(angle):.1f} {radius * math.sin(angle):.1f}"
