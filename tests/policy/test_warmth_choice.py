from dataclasses import fields

import pytest

from roost.model.errors import InvalidInput
from roost.policy.warmth.choice import Fixed, Forecast, Hybrid, parse_warmth


@pytest.mark.parametrize(
    ("text", "choice"),
    [
        ("fixed:0", Fixed(0)),
        (" Fixed : 10 ", Fixed(10)),
        ("forecast", Forecast()),
        ("forecast:2.5", Forecast(2.5)),
        ("forecast:1e4", Forecast(10_000)),
        ("hybrid", Hybrid()),
        ("hybrid:range_min=60, min_cv=1.5,arima=0", Hybrid(range_min=60, min_cv=1.5, arima=0)),
    ],
)
def test_a_policy_is_read_and_its_name_reads_the_same(text, choice):
    assert parse_warmth(text) == choice == parse_warmth(choice.name)


@pytest.mark.parametrize("setting", fields(Hybrid), ids=lambda setting: setting.name)
def test_every_setting_of_hybrid_has_a_range(setting):
    assert parse_warmth(f"hybrid:{setting.name}={setting.default}").name == "hybrid"
    least, most = setting.metadata["range"]
    for value in (least - 1, most + 1):
        with pytest.raises(InvalidInput, match=f"{setting.name} must be .* from {least}"):
            parse_warmth(f"hybrid:{setting.name}={value}")


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "no warmth policy"),
        ("lru", "choose from fixed:MINUTES"),
        ("fixed", "MINUTES in fixed:MINUTES"),
        ("fixed:1.5", "a whole number"),
        ("forecast:", "from 1 to 10,000"),
        ("forecast:nan", "from 1 to 10,000"),
        ("hybrid:60", "hybrid takes range_min"),
        ("hybrid:range_min", "range_min must be"),
        ("hybrid:bin_min=2.5", "a whole number"),
        ("hybrid:bin_min=241", r"bin_min \(241\) must not exceed its range_min \(240\)"),
        ("hybrid:tail_percent=4", r"head_percent \(5\) must not exceed its tail_percent \(4\)"),
    ],
)
def test_a_wrong_policy_is_refused_with_the_cause(text, complaint):
    with pytest.raises(InvalidInput, match=complaint):
        parse_warmth(text)
