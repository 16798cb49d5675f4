"""What a tenant is told when its part of the store is full."""

from heapq import nlargest

from roost.model.limits import MB
from roost.store.census import Tenant

NAMED_JOBS = 3
# Anything smaller than this much of the whole is not worth a mention.
NAMED_FRACTION = 0.05


def why_full(namespace: str, tenant: Tenant, limit_bytes: int, *, by_disk: bool) -> str:
    """The error message that says what fills the tenant's part, and how to make room."""
    needed = tenant.needed
    least_bytes = NAMED_FRACTION * needed.size_bytes
    kept_bytes = needed.finished_bytes - needed.unread_bytes - needed.delayed_bytes
    parts, advice = [], []
    if needed.unread_bytes >= least_bytes:
        parts.append(f"{_mb(needed.unread_bytes)} of unread results")
        advice.append("read the results")
    if needed.unfinished_bytes >= least_bytes:
        parts.append(f"{_mb(needed.unfinished_bytes)} of unfinished calls")
        advice.append("wait for calls or cancel them")
    if needed.delayed_bytes >= least_bytes:
        parts.append(f"{_mb(needed.delayed_bytes)} of delayed calls")
        advice.append("cancel delayed calls")
    if kept_bytes >= least_bytes:
        parts.append(f"{_mb(kept_bytes)} for jobs, keys and retries")
    cause = (
        f"the store is full: the namespace {namespace} may keep {_mb(limit_bytes)}, and has "
        f"{_mb(needed.size_bytes)} that cannot be deleted yet ({', '.join(parts)})"
    )
    sizes = {job: load.size_bytes for job, load in tenant.by_job.items()}
    if sum(sizes.values()) >= least_bytes:
        largest = nlargest(NAMED_JOBS, sizes, key=sizes.__getitem__)
        named = ", ".join(f"{job} ({_mb(sizes[job])})" for job in largest)
        cause += f"; its largest jobs: {named}"
        advice.append("delete a job that has ended with `roost jobs ID --delete`")
    elif kept_bytes >= least_bytes:
        advice.append("wait for keys to expire")
    more = "make room on the server's disk" if by_disk else "raise --max-store-gb"
    return f"{cause}; {', '.join(advice)}, or {more}"


def _mb(size_bytes: int) -> str:
    return f"{size_bytes / MB:,.1f} MB"
