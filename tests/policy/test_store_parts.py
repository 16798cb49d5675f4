import pytest

from roost.policy.store_parts import needed_limit_bytes

TWO = {"a": 1.0, "b": 3.0}
TEN = dict.fromkeys("abcdefghij", 1.0)


@pytest.mark.parametrize(
    ("weights", "needed", "expected"),
    [
        ({"a": 1.0}, {"a": 70}, 100),
        (TEN, {}, 100),
        (TWO, {"b": 30}, 80),
        (TWO, {"b": 500}, 33),
        (TEN, {"b": 500, "c": 500}, 5),
    ],
)
def test_a_tenant_alone_has_the_whole_store_and_each_has_a_part(weights, needed, expected):
    assert needed_limit_bytes("a", needed, weights, 100) == expected
