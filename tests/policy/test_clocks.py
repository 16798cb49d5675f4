import pytest

from roost.policy.clocks import must_count_anew


@pytest.mark.parametrize(
    ("expression", "set_back_s", "anew"),
    [
        ("* * * * * *", -10, False),
        ("* * * * * *", 300, False),
        ("*/5 * * * *", 301, True),
        ("15 * * * *", 3600, True),
        ("@hourly", 3600, True),
        ("0 3 * * *", 3600, False),
        ("*/10 0 3 * * *", 3600, False),
        ("@daily", 3 * 3600, False),
        ("@daily", 86_400, True),
        ("0 3 * * *", 86_400, True),
    ],
)
def test_a_schedule_counts_anew_only_after_a_large_correction(expression, set_back_s, anew):
    assert must_count_anew(expression, 1e9 + set_back_s, 1e9) == anew
