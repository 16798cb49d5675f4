import pytest
from hypothesis import given
from hypothesis import strategies as st

from roost.model.cpusets import MAX_CPUS, format_cpuset, parse_cpuset, parse_mask
from roost.model.errors import InvalidInput


@given(st.sets(st.integers(0, 200) | st.integers(0, MAX_CPUS - 1)))
def test_lists_and_masks_give_back_the_set(cpus):
    assert parse_cpuset(format_cpuset(cpus)) == tuple(sorted(cpus))
    assert parse_mask(hex(sum(1 << cpu for cpu in cpus))) == tuple(sorted(cpus))


def test_runs_become_ranges():
    assert format_cpuset([8, 0, 1, 2, 3, 3, 10, 11]) == "0-3,8,10-11"
    assert parse_cpuset(" 4, 0 - 2,,1\n") == (0, 1, 2, 4)


def test_an_empty_word_of_a_mask_is_32_zeros():
    assert parse_mask("0x00000003,,0x1") == (0, 64, 65)
    assert parse_mask("1,00000002\n") == (1, 32)


@pytest.mark.parametrize("text", ["3-1", "a", "-1", "1-", "1.5", f"0-{MAX_CPUS}"])
def test_bad_lists_are_refused(text):
    with pytest.raises(InvalidInput):
        parse_cpuset(text)


@pytest.mark.parametrize("text", ["0-3", "1_0", "1" + ",0" * (MAX_CPUS // 32)])
def test_bad_masks_are_refused(text):
    with pytest.raises(InvalidInput):
        parse_mask(text)
