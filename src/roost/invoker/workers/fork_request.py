"""What a new worker process is told."""

from roost.invoker.workers.worker import Worker


def fork_request(worker: Worker) -> tuple[dict[str, object], list[int]]:
    """The settings and the descriptors with which a zygote or a container starts the worker."""
    function = worker.spec.function
    config: dict[str, object] = {
        "worker": worker.id,
        "function": function.name,
        "concurrency": function.concurrency,
        "batch": function.batch,
        "web": function.web,
        "keep_payloads": function.keep_payloads,
        "imports": function.imports,
        "by_value": function.by_value,
        "threads": min(function.cpu_cores, len(worker.node.info.cpus)),
        "cgroup": worker.sandbox.join_path,
        "memory_mb": worker.spec.memory_mb,
        "polled_memory_mb": worker.sandbox.polled_memory_mb,
        "temporary_notes": worker.temporary_notes and str(worker.temporary_notes),
    }
    if worker.spec.code.action is not None:
        config["timeout_s"] = function.timeout_s
    return config, worker.their_fds
