import re
from xml.etree import ElementTree

import pytest

from roost.formats.traces.events import trace_of_calls
from roost.policy.warmth.choice import Fixed, Hybrid
from roost.sim.charts import HEIGHT, WIDTH, linear_axis
from roost.sim.replay.replaying import replay
from roost.sim.replay.report import SWEEP, render_report
from roost.sim.replay.units import units_of

ODD = "<b>&"
ASKED = [(f"{ODD}ten", Fixed(10)), ("hybrid:min_cv=1", Hybrid(min_cv=1)), ("again", Fixed(10))]


@pytest.mark.parametrize(
    "calls",
    [
        [(ODD, ODD, 0.0, None, ODD)],
        [(ODD, "f", 0.0, None, ODD), *(("a", "f", 420.0 * n, None, "http") for n in range(12))],
    ],
    ids=["one call", "two triggers"],
)
def test_the_page_stands_alone_and_shows_names_as_text(calls):
    trace = trace_of_calls(ODD, calls)
    trace.notes.append(ODD)
    units = units_of(trace, "app")
    tallies = replay(trace, units, [*SWEEP, *(choice for _, choice in ASKED)], processes=1)
    page = render_report(trace, units, ASKED, tallies)

    assert not re.search(r"<b>|<script|src=|href=|url\(|@import", page)
    assert "prefers-color-scheme: dark" in page
    assert ("By trigger" in page) == (len(calls) > 1)
    *frontiers, cdf = map(ElementTree.fromstring, re.findall(r"<svg viewBox.*?</svg>", page))
    assert len(cdf.findall("polyline")) == len(frontiers) == 2
    for chart in frontiers:
        dots = chart.findall("circle")
        assert len(dots) == len(SWEEP) + 1
        assert all(0 < float(d.get("cx")) < WIDTH and 0 < float(d.get("cy")) < HEIGHT for d in dots)
        marked = [dot.findtext("title") for dot in dots if "marked" in dot.get("class")]
        assert [tip.partition(": ")[0] for tip in marked] == [f"{ODD}ten", "hybrid:min_cv=1"]


@pytest.mark.parametrize(("most", "end"), [(0, 1), (100, 100), (101, 120), (3_434_816, 4e6)])
def test_an_axis_ends_on_a_round_number(most, end):
    assert linear_axis("", most).ticks[-1] == pytest.approx(end)
