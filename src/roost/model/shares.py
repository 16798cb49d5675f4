"""What a call asks of its node's CPUs and links."""

from typing import NamedTuple

from roost.model.calls import DEFAULT_NAMESPACE


class Claim(NamedTuple):
    """The default is best effort. A minimum is soft: it holds while the node's minimums fit."""

    tenant: str = DEFAULT_NAMESPACE
    tenant_weight: float = 1.0
    # From the centre of its utility curve. Within a tenant, rates above the minimums follow it.
    weight: float = 1.0
    min_cores: float = 0.0
    min_bytes_per_s: float = 0.0


BEST_EFFORT = Claim()
