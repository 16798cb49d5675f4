"""Starting Ray on this machine alone."""

import ray


def start_ray(num_cpus: int | None = None) -> None:
    # With these, Ray does not ask clouds' metadata services what hardware it has.
    ray.init(
        address="local", num_gpus=0, resources={"TPU": 0}, include_dashboard=False,
        _node_ip_address="127.0.0.1", log_to_driver=False, num_cpus=num_cpus,
    )  # fmt: skip
