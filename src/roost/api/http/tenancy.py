"""Which tenant's part of the server's limits a request uses."""

from starlette.requests import Request

# In a request's scope: the server's function that counts its connection for a tenant.
ON_TENANT = "roost.on_tenant"
# Those who have shown no credential. No namespace can have these names.
ANONYMOUS = "(anonymous)"
# The cluster's own, which work for all tenants.
NODES = "(nodes)"

_TENANT = "roost.tenant"


def charge_to(request: Request, namespace: str, is_worker: bool = False) -> None:
    """Call it before the body is read. It raises if the tenant may have no more connections."""
    request.scope[_TENANT] = namespace
    request.scope[ON_TENANT](namespace, is_worker)


def tenant_of(request: Request) -> str:
    return str(request.scope.get(_TENANT, ANONYMOUS))
