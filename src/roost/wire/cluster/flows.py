"""How a node tells a controller which flow a request on the data port belongs to."""

import json

from roost.model.errors import InvalidInput
from roost.model.shares import Claim

# A download without it is not paced.
FLOW_HEADER = "roost-flow"
MAX_HEADER_CHARS = 2048
LEAST_WEIGHT, MOST_WEIGHT = 1e-9, 1e9
MOST_BYTES_PER_S = 1e15


def write_flow(flow_id: str, claim: Claim) -> str:
    weights = (min(max(w, LEAST_WEIGHT), MOST_WEIGHT) for w in (claim.tenant_weight, claim.weight))
    minimum = min(claim.min_bytes_per_s, MOST_BYTES_PER_S)
    return json.dumps([flow_id, claim.tenant, *weights, minimum])


def read_flow(text: str) -> tuple[str, Claim]:
    try:
        flow_id, tenant, tenant_weight, weight, minimum = json.loads(text[:MAX_HEADER_CHARS])
        if (
            isinstance(flow_id, str)
            and isinstance(tenant, str)
            and all(LEAST_WEIGHT <= each <= MOST_WEIGHT for each in (tenant_weight, weight))
            and 0 <= minimum <= MOST_BYTES_PER_S
        ):
            return flow_id, Claim(tenant, tenant_weight, weight, min_bytes_per_s=minimum)
    except (ValueError, TypeError, RecursionError):
        pass
    raise InvalidInput(f"{FLOW_HEADER} is not an id, a tenant, two weights and a minimum rate")
