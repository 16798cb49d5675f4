"""Which GPUs a machine offers: those found, within its CUDA_VISIBLE_DEVICES and `--gpus`.

NVML numbers devices by their place on the bus, and CUDA by default puts the fastest first. So
devices are known by their UUIDs, which mean the same to both.
"""

import re
from collections.abc import Callable, Mapping
from itertools import takewhile

from roost.model import events
from roost.model.errors import InvalidInput
from roost.model.gpus import DEVICE_ORDER, VISIBLE_DEVICES, Gpu

_NAME = re.compile(r"[0-9]{1,4}|(GPU|MIG)-[A-Za-z0-9/-]{1,90}")


def choose_gpus(
    find: Callable[[], Mapping[int, Gpu] | None], asked: str | None, environment: Mapping[str, str]
) -> tuple[Gpu, ...]:
    """Return the GPUs to offer, given `--gpus` as `asked`. Raises InvalidInput."""
    if asked in ("none", ""):
        return ()
    found = find()
    try:
        visible = _visible(found, environment)
    except InvalidInput as error:
        if asked is not None:
            raise
        # The machine can still run functions without `gpus=`.
        events.warning("gpus_not_found", str(error))
        return ()
    if asked is None:
        return () if found is None else tuple(found.values() if visible is None else visible)
    chosen: list[Gpu] = []
    for name in map(str.strip, asked.split(",")):
        if not _NAME.fullmatch(name):
            raise InvalidInput(f"--gpus takes numbers or UUIDs, such as 0,1, not {asked!r:.80}")
        if (gpu := _named(found, name)) is None:
            raise InvalidInput(f"--gpus {name} is not one GPU here; `nvidia-smi -L` lists them")
        if visible is not None and gpu not in visible:
            raise InvalidInput(f"--gpus {name} is hidden by {VISIBLE_DEVICES}; change one of them")
        if gpu in chosen:
            raise InvalidInput(f"--gpus names the GPU {name} twice")
        chosen.append(gpu)
    return tuple(chosen)


def _visible(found: Mapping[int, Gpu] | None, environment: Mapping[str, str]) -> list[Gpu] | None:
    """The devices that the variable leaves visible, or None if it is not set."""
    if (text := environment.get(VISIBLE_DEVICES)) is None:
        return None
    names = [name.strip() for name in text.split(",")]
    # CUDA stops at the first entry that names no device.
    names = list(takewhile(lambda name: _NAME.fullmatch(name) and _named(found, name), names))
    is_mixed = found is not None and len({gpu.name for gpu in found.values()}) > 1
    if (
        is_mixed
        and any(map(str.isdecimal, names))
        and environment.get(DEVICE_ORDER) != "PCI_BUS_ID"
    ):
        raise InvalidInput(
            f"the GPUs here are of several models, so the numbers in {VISIBLE_DEVICES} may not be "
            f"those of `nvidia-smi`; put UUIDs in it, or set {DEVICE_ORDER}=PCI_BUS_ID"
        )
    return list(dict.fromkeys(filter(None, (_named(found, name) for name in names))))


def _named(found: Mapping[int, Gpu] | None, name: str) -> Gpu | None:
    """Find a GPU by its number or the start of its UUID. Without NVML any name is accepted."""
    if found is None or name.startswith("MIG-"):
        return Gpu(str(int(name)) if name.isdecimal() else name)
    if name.isdecimal():
        return found.get(int(name))
    matches = [gpu for gpu in found.values() if gpu.id.startswith(name)]
    return matches[0] if len(matches) == 1 else None
