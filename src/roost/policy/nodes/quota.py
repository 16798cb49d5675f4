"""Other processes' load in the units of a node whose cores are a quota on more CPUs than that."""


def taken_cores(
    cpus: int, cores: float, on_cpus_cores: float, in_quota_cores: float | None
) -> float:
    """How much of a node's `cores` other processes take.

    They use `on_cpus_cores` of its CPUs, and `in_quota_cores` of its quota. The CPUs beyond the
    quota are of no use to the node, so load on them costs it nothing:

        taken = max(in quota, on CPUs − (cpus − cores))
    """
    return max(0.0, in_quota_cores or 0.0, on_cpus_cores - (cpus - cores))
