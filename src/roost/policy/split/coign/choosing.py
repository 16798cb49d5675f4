"""The choice between a cut and the whole program at one site, and what prevents a gain."""

from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from roost.model.components import CLIENT, MAIN
from roost.model.errors import InvalidInput
from roost.model.split.orders import short_name
from roost.policy.split.coign.constraints import Constraints, Rank, SplitOptions, constrain
from roost.policy.split.coign.cutting import at_the_client, communication_s, cut
from roost.policy.split.coign.graph import Graph

# A placement must save this share of a simpler one's time. A program in one piece is the simpler,
# since no path that was not profiled can stop it.
MIN_GAIN = 0.1
# How many of the constraints that the best cut would break are each tried without.
MAX_TRIED = 12
# `--storage` puts the parts that use files there, unless that loses more than this.
MAX_STORAGE_LOSS_S = 0.05


class Choice(NamedTuple):
    sites: dict[str, str]
    constraints: Constraints
    # With all that can move at the client, and as chosen.
    baseline_s: float
    planned_s: float

    @property
    def gains(self) -> bool:
        return self.planned_s < (1 - MIN_GAIN) * self.baseline_s


def choose(graph: Graph, options: SplitOptions, lifted: Collection[str] = ()) -> Choice:
    """Raises Conflict."""

    def cost_s(sites: dict[str, str]) -> float:
        running = {sites[key] for key in graph.vertices}
        before_s = graph.setup.time_s(options.network, sites.values(), running)
        return before_s + communication_s(graph, sites, options.network)

    constraints = loose = constrain(graph, options, lifted)
    if options.storage in graph.places.values():
        loose = constrain(graph, options, [*lifted, Rank.STORAGE])
    baseline_s = cost_s(at_the_client(loose.groups))
    sites = cut(graph, constraints.groups, options.network)
    if cost_s(sites) > baseline_s + MAX_STORAGE_LOSS_S:
        constraints, sites = loose, cut(graph, loose.groups, options.network)
    baseline = at_the_client(constraints.groups)
    if cost_s(sites) >= (1 - MIN_GAIN) * cost_s(baseline):
        sites = baseline
    wholes = [
        dict.fromkeys(graph.vertices, site) | graph.places
        for site in _sites_for_the_whole(graph, options, lifted)
    ]
    if whole := min(wholes, key=cost_s, default=None):
        if options.at.get(MAIN) or constraints.unmet or _unmet_needs(graph, sites):
            is_better = True
        elif {sites[key] for key in graph.vertices} == {CLIENT}:
            is_better = cost_s(whole) < (1 - MIN_GAIN) * cost_s(baseline)
        else:
            least_gain_s = max(MIN_GAIN * cost_s(whole), MIN_GAIN / 2 * baseline_s)
            is_better = cost_s(whole) - cost_s(sites) < least_gain_s
        sites = whole if is_better else sites
    return Choice(sites, constraints, baseline_s, cost_s(sites))


def _unmet_needs(graph: Graph, sites: dict[str, str]) -> list[str]:
    """What parts did that has to be done on a node, on which this placement does not put them."""
    return [
        f"{vertex.name} is not on {site}, although {why}"
        for key, vertex in graph.vertices.items()
        for why, site in vertex.needs.items()
        if site not in (CLIENT, sites[key])
    ]


def _sites_for_the_whole(graph: Graph, options: SplitOptions, lifted: Collection[str]) -> list[str]:
    asked = {*options.at.values(), *(v.anchor for k, v in graph.vertices.items() if k != MAIN)}
    asked -= {None}
    if (site := options.at.get(MAIN, CLIENT)) != CLIENT:
        if not graph.is_script:
            raise InvalidInput(f"only a script can run whole at {site}; {_NO_SCRIPT}")
        if len(asked) > 1:
            raise InvalidInput(
                f"--at main={site} puts all of the program there; name no other site"
            )
        return [site]
    needed = {site for why, site in graph.program_needs.items() if why not in lifted}
    if not graph.is_script and _NO_SCRIPT not in lifted:
        return []
    sites = {*graph.places.values(), *filter(None, asked)} - {CLIENT}
    return sorted(site for site in sites if asked | needed <= {site})


_OF_A_FILE = ("SQLite", "native code", "it maps", "it sets a lock")
_NO_SCRIPT = "the program has no main guard, or imports roost"


def advise(graph: Graph, options: SplitOptions, choice: Choice) -> list[str]:
    """Sentences on the user's pins that were not met, and on why a plan gains nothing."""
    is_whole = choice.sites[MAIN] != CLIENT
    notes = [f"{pin.why} is not met: {chain}." for pin, chain in choice.constraints.unmet]
    if unmet := _unmet_needs(graph, choice.sites):
        notes.append(f"{unmet[0]}. A run that changes that file will stop.")
    if is_whole or choice.gains or options.at.get(MAIN):
        return [] if is_whole else notes
    if {*graph.places.values(), *choice.sites.values()} <= {CLIENT}:
        where = "the runs used no file at those paths" if options.paths else "no file is on a node"
        return [*notes, f"Nothing can be gained, since {where}. Say where they are with --data."]
    remedies = _remedies(graph)
    free = cut(graph, constrain(graph, options, remedies).groups, options.network)
    times_s = {why: choose(graph, options, [why]).planned_s for why in _broken_by(graph, free)}
    least_s = (1 - MIN_GAIN) * choice.baseline_s
    # Of those that save about as much, a need of the whole program is the easiest to lift.
    enough_s = min(times_s.values(), default=0.0) + MIN_GAIN / 2 * choice.baseline_s
    why = next((why for why, time_s in times_s.items() if time_s <= enough_s), None)
    if why is not None and times_s[why] < least_s:
        saving = f"Lifting it would save {1 - times_s[why] / choice.baseline_s:.0%}"
    elif (free_s := choose(graph, options, remedies).planned_s) < least_s and times_s:
        why = next(reversed(times_s))
        saving = f"Lifting it and others would save {1 - free_s / choice.baseline_s:.0%}"
    else:
        return [
            *notes,
            "Nothing can be gained, and no constraint is the cause: wherever the program is cut, "
            "about as much would cross the link as does now.",
        ]
    return [
        *notes,
        f"Nothing can be gained. The constraint that costs most is that {why}. {saving}: "
        f"{remedies[why]}.",
    ]


def _remedies(graph: Graph) -> dict[str, str]:
    """For each constraint that comes from the runs."""
    remedies = dict.fromkeys(
        graph.bonds.values(),
        "have the call take and return plain values, which only one side keeps",
    )
    for vertex in graph.vertices.values():
        name = short_name(vertex.kind).removesuffix("()")
        remedy = f"do that in another part than {name}, or overrule it with --at {name}=SITE"
        remedies |= dict.fromkeys(vertex.needs, remedy)
    remedy = "if a node may do that, overrule it with --at main=SITE"
    remedies |= dict.fromkeys(graph.program_needs if graph.is_script else (), remedy)
    in_place = (why for why in remedies if why.startswith(_OF_A_FILE))
    remedies |= dict.fromkeys(list(in_place), "keep that file beside the data, by --data")
    return remedies | {_NO_SCRIPT: "a script with a main guard can run whole on a node"}


def _broken_by(graph: Graph, sites: dict[str, str]) -> list[str]:
    """The whole program's needs, and then what this placement breaks, the commonest last."""
    broken = Counter(why for (a, b), why in graph.bonds.items() if sites[a] != sites[b])
    for key, vertex in graph.vertices.items():
        broken.update(why for why, site in vertex.needs.items() if site != sites[key])
    of_the_whole = list(graph.program_needs) if graph.is_script else [_NO_SCRIPT]
    return [*of_the_whole[:MAX_TRIED], *(why for why, _ in broken.most_common(MAX_TRIED)[::-1])]
