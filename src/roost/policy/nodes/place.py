"""Chooses a node for one call: filters the nodes, scores the rest, and keeps the reasons."""

from collections.abc import Iterator, Mapping, Sequence
from heapq import nsmallest
from itertools import chain, islice
from random import Random
from typing import NamedTuple

from roost.model.nodes import Candidate, Placement
from roost.policy.nodes.admission import Refusal, Room, admit
from roost.policy.nodes.locality import TEMPORARY_LIMITS, has_input, waiting_slowdown
from roost.policy.nodes.request import Request
from roost.policy.nodes.scoring import Policy, Ring
from roost.policy.nodes.state import NodeState
from roost.policy.nodes.transfers import held_bytes

# Scores are log slowdowns, so this is a difference of 0.1%.
SCORE_DIGITS = 3
# Every call's record holds its candidates, so a large cluster keeps only the best.
MAX_KEPT_CANDIDATES = 16
# Scoring hundreds of nodes would take longer than a warm call. The best of a few is nearly as good,
# and all are still tried before a call is made to wait.
SHORTLISTED_WARM, SHORTLISTED_LOADED, SHORTLISTED_ANY = 10, 6, 16
SHORTLISTED_HOLDERS = 8
FIRST_TRIED_WARM = 2
SHORTLIST_ABOVE_NODES = SHORTLISTED_WARM + SHORTLISTED_LOADED + SHORTLISTED_ANY
# These rule a node out, and so say less about a wait than the limits of the nodes that remain.
# They are checked in this order, so a node with a later one came closer to taking the call.
_RULED_OUT = (None, "anchor", "labels", "sandbox", "gpus", "draining", "silent", "disk_full")
# After a node's name, it makes the key of a reservation that holds back only calls with GPUs.
GPUS_ONLY = "/gpus"


class Decision(NamedTuple):
    placement: Placement
    # An index into the nodes, and the room there; None if the call must wait.
    chosen: tuple[int, Room] | None


def place(
    policy: Policy,
    nodes: Sequence[NodeState],
    request: Request,
    now_s: float,
    rng: Random,
    last_chosen: int = -1,
    reservations: Mapping[str, str] | None = None,
) -> Decision:
    """Choose among `nodes`, changing none. `reservations` maps a node to the function it awaits."""
    if len(nodes) > SHORTLIST_ABOVE_NODES and policy.shortlists and not request.kind.input_at:
        for few in _shortlists(nodes, request, rng):
            placement, found = place(
                policy, [nodes[i] for i in few], request, now_s, rng, -1, reservations
            )
            # Scores are slowdowns, so no node can beat one of 0.
            if found and (len(few) > FIRST_TRIED_WARM or placement.candidates[found[0]].score == 0):
                return Decision(placement, (few[found[0]], found[1]))
    candidates = []
    best: list[tuple[int, Room]] = []
    best_score = float("-inf")
    for position, node in enumerate(nodes):
        name = node.info.name
        reserved_for = reservations.get(name) if reservations else None
        if reservations and request.kind.gpus:
            reserved_for = reserved_for or reservations.get(name + GPUS_ONLY)
        room = admit(node, request, now_s, gate_cpu=policy.gates_cpu, reserved_for=reserved_for)
        if isinstance(room, Refusal):
            candidates.append(Candidate(name, None, None, None, room.limit, room.reason))
            continue
        terms = policy.terms(node, request, room, Ring(position, len(nodes), last_chosen))
        score = round(sum(terms.values()), SCORE_DIGITS)
        candidates.append(Candidate(name, score, terms, room.start))
        if score > best_score:
            best, best_score = [(position, room)], score
        elif score == best_score:
            best.append((position, room))

    chosen = best[0] if best else None
    if len(best) > 1:
        chosen = max(best, key=lambda tie: (policy.tie_break(nodes[tie[0]], tie[1]), rng.random()))
    if chosen and request.kind.input_at and policy.gates_cpu and not request.is_prewarm:
        chosen = (
            chosen if _is_worth_leaving(nodes, candidates, request, now_s, best_score) else None
        )
    if len(candidates) > MAX_KEPT_CANDIDATES:
        winner = nodes[chosen[0]].info.name if chosen else None
        # The few nodes that could take the call must not be crowded out by those that never can.
        candidates.sort(key=_closeness, reverse=True)
        candidates.sort(key=lambda c: (c.node != winner, c.score is None, -(c.score or 0.0)))
        del candidates[MAX_KEPT_CANDIDATES:]
    placement = Placement(
        policy.name, candidates, request.assumed_cores, request.run_s, request.explore
    )
    return Decision(placement, chosen)


def limit_of(held: Placement) -> str:
    """What kept a call waiting, in one word."""
    closest = max(held.candidates, key=_closeness, default=None)
    return (closest and closest.limit) or "no_node"


def _closeness(candidate: Candidate) -> int:
    """How near a node came to taking the call, as a rank."""
    if candidate.limit in _RULED_OUT:
        return _RULED_OUT.index(candidate.limit)
    # A node that had room, and was passed over for the sake of the call's bytes, came nearest.
    return len(_RULED_OUT) + (candidate.limit in ("input", "data"))


def _is_worth_leaving(
    nodes: Sequence[NodeState],
    candidates: list[Candidate],
    request: Request,
    now_s: float,
    best_score: float,
) -> bool:
    """Whether to run away from the input. If not, the other nodes are marked as rejected."""
    held = [
        (-waiting_slowdown(node, request, now_s), node.info.name)
        for node, candidate in zip(nodes, candidates, strict=True)
        if candidate.limit in TEMPORARY_LIMITS and has_input(node, request)
    ]
    is_at_input = any(c.score == best_score and "input" not in (c.terms or ()) for c in candidates)
    if is_at_input or request.overdue or request.nested or not held or max(held)[0] <= best_score:
        return True
    reason = f"moving the input would take longer than waiting for {max(held)[1]}"
    candidates[:] = [
        each if each.limit else Candidate(each.node, limit="input", reason=reason)
        for each in candidates
    ]
    return False


def _shortlists(nodes: Sequence[NodeState], request: Request, rng: Random) -> Iterator[list[int]]:
    """The subsets of a large cluster to try in turn: a few warm nodes, then a wider sample."""
    kind, count = request.kind, len(nodes)
    # From a random place on, so that a busy function's nodes are found without a look at all.
    order = chain(range(start := rng.randrange(count), count), range(start))
    may_be_warm = (i for i in order if nodes[i].idle or kind.concurrency > 1)
    warm = (i for i in may_be_warm if nodes[i].warm_worker(kind, request.urgent))
    if (few := list(islice(warm, FIRST_TRIED_WARM))) and not request.is_prewarm:
        yield few
    image = kind.image or kind.version
    loaded = [i for i, node in enumerate(nodes) if image in node.loaded]
    few += islice(warm, SHORTLISTED_WARM - FIRST_TRIED_WARM)
    few += rng.sample(loaded, min(SHORTLISTED_LOADED, len(loaded)))
    if request.values:
        few += _best_holders(nodes, request)
    yield sorted({*few, *rng.sample(range(count), SHORTLISTED_ANY)})


def _best_holders(nodes: Sequence[NodeState], request: Request) -> list[int]:
    """The nodes that hold the most of the call's large values, the least busy first."""
    held = held_bytes(request.values)
    ranks = (
        (-held[node.info.name], len(node.busy) / node.info.cores, position)
        for position, node in enumerate(nodes)
        if node.info.name in held
    )
    return [position for _, _, position in nsmallest(SHORTLISTED_HOLDERS, ranks)]
