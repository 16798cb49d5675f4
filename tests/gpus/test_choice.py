"""Which GPUs a machine offers, and what a function may ask for."""

import pytest

import roost
from roost.host.gpus.choice import choose_gpus
from roost.invoker.variables import gpu_variables
from roost.model.errors import InvalidInput
from roost.model.gpus import DEVICE_ORDER, VISIBLE_DEVICES, Gpu

ALIKE = {number: Gpu(f"GPU-{letter}1", "A100") for number, letter in enumerate("abc")}
MIXED = ALIKE | {0: Gpu("GPU-a1", "T4")}


def offered(found, asked, visible, **others):
    environment = others if visible is None else {VISIBLE_DEVICES: visible, **others}
    return " ".join(gpu.id for gpu in choose_gpus(lambda: found, asked, environment))


@pytest.mark.parametrize(
    ("found", "asked", "visible", "expected"),
    [
        (ALIKE, None, None, "GPU-a1 GPU-b1 GPU-c1"),
        (ALIKE, "none", None, ""),
        (ALIKE, "2, GPU-a", None, "GPU-c1 GPU-a1"),
        (ALIKE, None, "", ""),
        (ALIKE, None, "2,-1,1", "GPU-c1"),
        (ALIKE, None, "1,7,0", "GPU-b1"),
        (ALIKE, "2", "1,2", "GPU-c1"),
        (ALIKE, None, "MIG-1234", "MIG-1234"),
        (MIXED, None, "GPU-b", "GPU-b1"),
        (MIXED, None, "0", ""),
        (MIXED, "0", None, "GPU-a1"),
        (None, None, "0", ""),
        (None, "0,1", None, "0 1"),
    ],
)
def test_what_is_offered(found, asked, visible, expected):
    assert offered(found, asked, visible) == expected


def test_numbers_of_mixed_devices_count_if_cuda_goes_by_the_bus():
    assert offered(MIXED, None, "0", **{DEVICE_ORDER: "PCI_BUS_ID"}) == "GPU-a1"


@pytest.mark.parametrize(
    ("found", "asked", "visible", "said"),
    [
        (ALIKE, "3", None, "not one GPU here"),
        (ALIKE, "0,GPU-a1", None, "twice"),
        (ALIKE, "0", "1", "hidden by"),
        (None, "0", "1", "hidden by"),
        (None, "0;1", None, "numbers or UUIDs"),
        (MIXED, "1", "1", "several models"),
    ],
)
def test_a_flag_that_cannot_be_followed_is_refused(found, asked, visible, said):
    with pytest.raises(InvalidInput, match=said):
        offered(found, asked, visible)


def test_a_container_counts_its_devices_from_zero():
    assert gpu_variables({}, ("2", "3"), in_container=True)[VISIBLE_DEVICES] == b"0,1"
    assert gpu_variables({}, ("2", "3"), in_container=False)[VISIBLE_DEVICES] == b"2,3"
    assert gpu_variables({}, ("GPU-a",), in_container=True) == {VISIBLE_DEVICES: b"GPU-a"}


@pytest.mark.parametrize("gpus", [-1, 1.5, 65, True, "1", float("nan")])
def test_a_bad_count_is_refused(gpus):
    with pytest.raises(InvalidInput, match="gpus must be"):
        roost.function(gpus=gpus)


def test_the_variable_cannot_be_set_twice():
    with pytest.raises(InvalidInput, match="leave that out"):
        roost.function(gpus=1, env={VISIBLE_DEVICES: "0"})
