"""Who still needs a secret, and so stands in the way of deleting it."""

from collections.abc import Collection, Iterable

from roost.model.apps import Version


def why_needed(
    name: str,
    versions: Iterable[Version],
    *,
    deployed: Collection[str],
    with_calls: Collection[str],
    with_jobs: Collection[str],
    under_way: Collection[str],
) -> str | None:
    """Say which function needs the secret, and what to do about it. The rest are versions' ids.

    A whole version counts, since a call of one function can go on to call any other.
    """
    users = [
        (version, f"{version.app}.{spec.name}")
        for version in versions
        for spec in version.functions.values()
        if name in spec.secrets
    ]
    reasons = (
        (deployed, "{function} needs {name}; deploy it without that first"),
        (with_calls, "{old} has unfinished calls; wait for them, or `roost cancel` them"),
        (with_jobs, "{old} has a job with inputs waiting; wait for it, or `roost cancel` it"),
        (under_way, "{old} is being run or deployed; wait until that has ended"),
    )
    for ids, reason in reasons:
        for version, function in users:
            if version.id in ids:
                old = f"{function} needs {name} in version {version.id}, which"
                return reason.format(function=function, name=name, old=old)
    return None
