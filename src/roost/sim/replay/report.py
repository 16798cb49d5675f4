"""The page that `roost replay --report` writes."""

from collections import Counter
from collections.abc import Mapping, Sequence
from html import escape

import numpy as np

from roost.formats.traces.trace import Trace
from roost.policy.warmth.choice import Choice, Fixed, Forecast, Hybrid
from roost.sim.charts import Chart, linear_axis, log_axis
from roost.sim.pages import html_legend, html_page, html_table
from roost.sim.replay.figures import (
    Json,
    cold_percents,
    describe_trace,
    policy_figures,
    policy_table,
    trace_figures,
    trigger_table,
)
from roost.sim.replay.replaying import Tally
from roost.sim.replay.units import Units

# Replayed beside the policies asked for, to draw the frontier. Only hybrids cost much each.
SWEEP: tuple[Choice, ...] = (
    *(Fixed(minutes) for minutes in (1, 2, 5, 10, 20, 30, 60, 120, 240)),
    *(Hybrid(range_min) for range_min in (60, 120, 240)),
    *(Forecast(worth_min) for worth_min in (3, 10, 30, 100, 300, 1000, 3000, 10_000)),
)
# In the order of their colours.
FAMILIES: dict[type[Choice], str] = {
    Fixed: "fixed:MINUTES",
    Hybrid: "hybrid, by range",
    Forecast: "forecast:N",
}
COLOURS, DASHES = 6, 4
# Busy apps go far below this, and showing that would squeeze the part where policies differ.
LEAST_COLD_PERCENT = 0.01


def render_report(
    trace: Trace, units: Units, asked: Sequence[tuple[str, Choice]], tallies: Mapping[Choice, Tally]
) -> str:
    """Make the HTML report. `tallies` must include the policies of SWEEP."""
    by = units.by
    names = {choice: name for name, choice in reversed(asked)}
    marked = list(dict.fromkeys(choice for _, choice in asked))
    figures = {
        choice: policy_figures(names.get(choice, choice.name), units, tally)
        for choice, tally in tallies.items()
    }
    policies = [figures[choice] for choice in marked]
    summary = describe_trace(trace_figures(trace, units))
    p75_title = f"Cold % of the {by} at the 75th percentile"
    body = [
        f"<h1>Cold starts against idle memory</h1><p>{escape(summary)}.</p>",
        html_table(*policy_table(policies)),
        f"<p>Avoidable leaves out each {by}'s first call, which no policy can warm. "
        f"Cold % is the share of one {by}'s calls that were cold, at percentiles of all {by}s. "
        "A wasted minute is loaded and has no call.</p>",
        "<h2>The frontier</h2><p>Lower and further left is better. Lines sweep each policy's "
        "setting; the large dots are the policies above.</p>",
        html_legend((name, f"c{colour}") for colour, name in enumerate(FAMILIES.values())),
        '<div class="charts">',
        _frontier(figures, marked, "cold_percent_p75", p75_title),
        _frontier(figures, marked, "cold_starts", "Cold starts in all"),
        "</div><details><summary>The sweep's figures</summary>",
        html_table(*policy_table([figures[choice] for choice in SWEEP])),
        f"</details><h2>Cold starts across {by}s</h2><p>Higher and further left is better.</p>",
        _distribution(units, {choice: (names[choice], tallies[choice]) for choice in marked}),
    ]
    columns, rows = trigger_table(policies, by)
    if rows:
        rule = f"<p>Each {by} counts under the trigger with most of its calls.</p>"
        body += ["<h2>By trigger</h2>", rule, html_table(columns, rows)]
    if trace.notes:
        notes = "".join(f"<li>{escape(note)}</li>" for note in trace.notes)
        body.append(f"<h2>Notes on the trace</h2><ul>{notes}</ul>")
    return html_page("Roost replay", body)


def _frontier(figures: Mapping[Choice, Json], marked: list[Choice], key: str, title: str) -> str:
    points = {choice: (each["wasted_minutes"], each[key]) for choice, each in figures.items()}
    wasted, cold = zip(*points.values(), strict=True)
    chart = Chart(
        f"{title}, against wasted minutes",
        linear_axis("Wasted minutes", max(wasted)),
        log_axis(title, min(cold), max(cold)),
    )
    styles = {family: f"c{colour}" for colour, family in enumerate(FAMILIES)}
    for family, style in styles.items():
        chart.line((points[choice] for choice in SWEEP if type(choice) is family), style)
    for choice in [*(each for each in SWEEP if each not in marked), *marked]:
        each = figures[choice]
        tip = (
            f"{each['name']}: {each['cold_starts']:,} cold starts, "
            f"p75 {each['cold_percent_p75']:.2f}%, {each['wasted_minutes']:,} wasted minutes"
        )
        label = each["name"] if choice in marked else None
        chart.dot(points[choice], styles[type(choice)], tip, label)
    return chart.svg()


def _distribution(units: Units, policies: Mapping[Choice, tuple[str, Tally]]) -> str:
    percents = {choice: cold_percents(units, tally) for choice, (_, tally) in policies.items()}
    least = max(LEAST_COLD_PERCENT, min(float(each.min()) for each in percents.values()))
    chart = Chart(
        f"Cumulative distribution of cold starts across {units.by}s",
        log_axis(f"Cold % of one {units.by}'s calls", least, 100),
        linear_axis(f"% of {units.by}s with at most that", 100),
    )
    legend = []
    earlier: Counter[type[Choice]] = Counter()
    for choice, (name, _) in policies.items():
        # A family keeps the colours that it has in the frontier.
        nth, family = earlier[type(choice)], list(FAMILIES).index(type(choice))
        earlier[type(choice)] += 1
        style = f"c{(family + nth // DASHES * len(FAMILIES)) % COLOURS} d{nth % DASHES}"
        values, counts = np.unique(percents[choice], return_counts=True)
        # Two corners for each step.
        xs = [*values.repeat(2).tolist(), 100]
        ys = [0, *(100 * counts.cumsum() / len(units)).repeat(2).tolist()]
        chart.line(zip(xs, ys, strict=True), style)
        legend.append((name, style))
    return f'{html_legend(legend)}<div class="wide">{chart.svg()}</div>'
