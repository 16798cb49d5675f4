"""What a call asks of its node's CPUs and links."""

from typing import NamedTuple

from roost.model.calls import DEFAULT_NAMESPACE


class Claim(NamedTuple):
    """What a call asks of its node. A minimum holds only while the node's minimums all fit."""

    tenant: str = DEFAULT_NAMESPACE
    tenant_weight: float = 1.0
    # From the centre of its utility curve. Within a tenant, rates above the minimums follow it.
    weight: float = 1.0
    min_cores: float = 0.0
    min_bytes_per_s: float = 0.0
    # Its minimums come from an SLO and were admitted, so its CPU comes before other minimums.
    is_reserved: bool = False


BEST_EFFORT = Claim()


class Share(NamedTuple):
    """A call's target, budgets and grant. Stored by position: add fields at the end."""

    # None if its function has only minimum rates.
    slo: str | None
    fanout: int
    min_cores: float
    min_bytes_per_s: float
    # How the job's tail was found. Without a budget, the call is given all that it can use.
    basis: str | None = None
    task_mean_s: float | None = None
    task_variance_s2: float | None = None
    network_s: float | None = None
    compute_s: float | None = None
    # How long it could wait in a queue.
    slack_s: float | None = None
    correction: float | None = None


class SavedAttainment(NamedTuple):
    """How a function's latest jobs did against one SLO. Stored by position, in its profile."""

    slo: str
    version: str | None
    jobs: int
    refused: int
    admitted_since_refusal: int
    # Little-endian 32-bit floats, oldest first. That of a job that failed early is negative.
    latencies_s: bytes
    last: Share | None
