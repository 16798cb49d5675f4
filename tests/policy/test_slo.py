"""SLOs as people write them, and classes of service."""

import math
from itertools import accumulate, pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from roost.model.errors import InvalidInput
from roost.model.settings.slo import CLASSES, Slo, check_utility, parse_slo
from roost.model.shares import Claim
from roost.policy.shares.utility import MIN_WEIGHT, centre, weight_of, weights_of


@pytest.mark.parametrize(
    ("text", "canonical"),
    [
        ("p99<250ms", "p99<250ms"),
        (" P 99 <= 0.25 S ", "p99<250ms"),
        ("p99.9≤500µs", "p99.9<500us"),
        ("p99.90<500μs", "p99.9<500us"),
        ("p50<1500 milliseconds", "p50<1.5s"),
        ("p95\xa0<\xa02min", "p95<120s"),
        ("p95<1e3ms", "p95<1s"),
    ],
)
def test_spellings(text, canonical):
    assert str(parse_slo(text)) == canonical
    assert parse_slo(text) == parse_slo(canonical)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("p100<1s", "every job"),
        ("p0<1s", "from p1 to"),
        ("p0.99<1s", "from p1 to"),
        ("p999<1s", r"p99\.9\?"),
        ("p99<100", "no unit"),
        ("p99<1m", 'unknown unit "m"'),
        ("p99<0ms", "from 1us"),
        ("p99<-5ms", "from 1us"),
        ("p99<1e999s", "from 1us"),
        ("p99>1s", "cannot read"),
        ("p99<1,000ms", "cannot read"),
        ("", "cannot read"),
        (250, "is text"),
    ],
)
def test_what_is_malformed_or_impossible(text, cause):
    with pytest.raises(InvalidInput, match=cause):
        parse_slo(text)


@given(st.floats(1, 99.9999), st.floats(1e-6, 604_800))
def test_the_canonical_text_reads_back(percentile, latency_s):
    slo = parse_slo(str(Slo(percentile, latency_s)))
    assert slo == pytest.approx((percentile, latency_s)) and parse_slo(str(slo)) == slo


def test_classes_and_their_weights():
    assert [weight_of(name) for name in CLASSES] == [1, 2, 4]
    assert check_utility(" Real_Time") == "real-time"
    assert weight_of(check_utility([[1, 1]])) == 2.5
    assert weight_of(check_utility([(1e-9, 1)])) == MIN_WEIGHT


@pytest.mark.parametrize(
    "value",
    [
        "fast", None, [], [(0, 0)], [(0, 1), (1, 1)], [(0, 0), (2, 1)], [(0.5, 1), (0.2, 2)],
        [(0.2, 1), (0.5, 0.5)], [(0, 0), (1, math.nan)], [1, 2], ["ab"],
        [(n / 40, n) for n in range(40)],
    ],
)  # fmt: skip
def test_bad_utilities(value):
    with pytest.raises(InvalidInput, match="utility"):
        check_utility(value)


def sigmoid(x):
    return 1 / (1 + math.exp(-2 * (x - 4)))


XS = [n / 200 for n in range(2001)]


def test_the_centre_is_where_utility_is_gained():
    assert centre([(x, sigmoid(x)) for x in XS]) == pytest.approx(4.00147, abs=1e-4)


@pytest.mark.parametrize(
    ("utility", "expected"), [(float, 6.66667), (math.log1p, 6.02655), (sigmoid, 6.93167)]
)
def test_a_curves_integral_gives_its_centre_of_mass(utility, expected):
    areas = accumulate((utility((a + b) / 2) for a, b in pairwise(XS)), initial=0)
    assert centre(list(zip(XS, areas, strict=True))) == pytest.approx(expected, abs=1e-4)


def test_a_tenant_gains_nothing_from_more_flows():
    claims = [Claim("a"), Claim("a", weight=3), Claim("b", tenant_weight=2, weight=4)]
    assert weights_of(claims) == [0.25, 0.75, 2]
    assert weights_of([]) == []
