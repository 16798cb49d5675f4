"""The pages that the scenarios' `--report` writes."""

from collections.abc import Mapping, Sequence
from html import escape

from roost.sim.charts import Axis, Chart, linear_axis
from roost.sim.pages import html_legend, html_page, html_table
from roost.sim.shares.forkjoin import Outcome
from roost.sim.shares.leafspine import DURATION_S, STEP_S, Fabric, Run

Rows = tuple[list[str], list[list[str]]]

_TARGET = "c5 d1"


def fork_join_page(summary: str, table: Rows, outcomes: Mapping[str, Sequence[Outcome]]) -> str:
    charts = []
    for service, each in outcomes.items():
        chart = Chart(
            f"The worst tail against load, for {service} service times",
            linear_axis(f"Load %, {service} service times", 100),
            Axis("The worst tail over its target", [0.4, 0.6, 0.8, 1, 1.2, 1.4, 1.6]),
        )
        chart.line([(0, 1), (100, 1)], _TARGET)
        for n, (order, highest_load, trials) in enumerate(each):
            chart.line(_within([(100 * load, worst) for load, worst in trials], 1.6), _style(n))
            if highest_load:
                tip = f"{order}: {highest_load:.1%}"
                chart.dot(
                    (100 * highest_load, 1),
                    _style(n),
                    tip,
                    f"{order.name} {highest_load:.0%}" if (order.schedulers or 1) == 1 else None,
                )
        charts.append(chart.svg())
    orders = [outcome.order for outcome in next(iter(outcomes.values()))]
    return _page(
        "The highest load that meets every SLO",
        summary,
        html_table(*table),
        "<h2>Tails against load</h2><p>Below the dashed line, every class meets its SLO at every "
        "fanout. Further right is better.</p>",
        html_legend((str(order), _style(n)) for n, order in enumerate(orders)),
        f'<div class="charts">{"".join(charts)}</div>',
    )


def leaf_spine_page(summary: str, table: Rows, fabric: Fabric, runs: Sequence[Run]) -> str:
    most = max(*fabric.optimum, *(rate for run in runs for rate in run.rates))
    flows = Chart(
        "Each flow's rate against its optimum",
        linear_axis("A flow's optimum, Gbit/s", most),
        linear_axis("Its mean rate, Gbit/s", most),
    )
    flows.line([(0, 0), (most, most)], _TARGET)
    for n, run in enumerate(runs):
        for transfer, best, rate in zip(fabric.transfers, fabric.optimum, run.rates, strict=True):
            tip = f"{transfer.utility}, host {transfer.source} to {transfer.target}: {rate:.2f}"
            flows.dot((best, rate), _style(n), tip)
    optimum = fabric.by_class(fabric.optimum)
    return _page(
        "Rates on a leaf-spine fabric",
        summary,
        html_table(*table),
        "<h2>Beside the optimum</h2><p>The dashed lines are the central solver's optimum.</p>",
        html_legend((run.routing, _style(n)) for n, run in enumerate(runs)),
        '<div class="charts">',
        flows.svg(),
        _over_time("All flows", sum(fabric.optimum), [run.totals for run in runs]),
        *(
            _over_time(name.capitalize(), best, [run.by_class[name] for run in runs])
            for name, best in optimum.items()
        ),
        "</div>",
    )


def _over_time(name: str, optimum: float, series: Sequence[list[float]]) -> str:
    chart = Chart(
        f"{name}: the rate over time",
        linear_axis("Seconds", DURATION_S),
        linear_axis(f"{name}, Gbit/s", max(optimum, *map(max, series))),
    )
    for n, rates in enumerate(series):
        chart.line(((step * STEP_S, rate) for step, rate in enumerate(rates, 1)), _style(n))
    chart.line([(0, optimum), (DURATION_S, optimum)], _TARGET)
    return chart.svg()


def _within(points: list[tuple[float, float]], top: float) -> list[tuple[float, float]]:
    """Cut a line where it leaves the chart, which would otherwise bend it along its edge."""
    for n, (x, y) in enumerate(points):
        if y > top:
            cut = [(x0 + (x - x0) * (top - y0) / (y - y0), top) for x0, y0 in points[:n][-1:]]
            return points[:n] + cut
    return points


def _style(n: int) -> str:
    return f"c{n}"


def _page(title: str, summary: str, *body: str) -> str:
    return html_page(title, [f"<h1>{title}</h1><p>{escape(summary)}</p>", *body])
