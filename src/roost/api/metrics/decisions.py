"""What the five decisions have done. Their figures by function and by node are with those."""

from collections.abc import Iterator

from roost.api.metrics.text import by, family
from roost.controller.facade import Facade


def pieces(controller: Facade) -> Iterator[str]:
    counts, moves = controller.view.counters, controller.metrics
    yield family("placements_total", "Attempts given to a node.", counts.placements)
    yield family("holds_total", "Attempts that waited for a node.", by("limit", counts.holds))

    yield family("prewarms_total", "Loads ahead of any call.", by("what", counts.prewarms))
    yield family("prewarm_hits_total", "Prewarmed workers that got a call.", counts.prewarm_hits)
    yield family("unloads_total", "Idle workers that the warmth policy ended.", counts.unloads)
    yield family("evictions_total", "Idle workers ended to make room.", counts.evictions)

    yield family("fusions_total", "Workers fused with a caller.", counts.fusions)
    yield family("partings_total", "Fusions that have ended.", counts.partings)
    yield family("fused_calls_total", "Calls made from worker to worker.", counts.fused_calls)
    yield family("repins_total", "Changes of a node's pins.", counts.repins)

    cores, bytes_per_s = controller.view.reserved
    yield family("slo_reserved_cores", "CPU reserved for running jobs.", cores)
    yield family("slo_reserved_bytes_per_second", "Bandwidth reserved for jobs.", bytes_per_s)

    yield family("move_plans_total", "Plans of moves given to programs.", moves.plans)
    yield family("move_failures_total", "Plans that could not be finished.", moves.failed_moves)
    yield family("migrations_total", "Components moved by plans.", by("to", moves.migrations))
    yield family("migrated_bytes_total", "The size of moved components.", moves.migrated_bytes)
