"""How `roost functions` and `roost explain` show SLOs, budgets and grants."""

from typing import Any

from roost.cli.printing import UNKNOWN, cores, print_table, seconds, size

Json = dict[str, Any]

_BASES = {
    "forktail": "the mean and variance of its tasks",
    "extrapolated": "the slowest of its tasks",
    "measured": "measured quantiles",
}


def print_slos(functions: list[Json]) -> None:
    rows = [
        [
            function["name"], each["slo"], seconds(each["latency_s"]), _percent(each),
            f"{each['jobs']:,}", f"{each['refused']:,}", *_grant_cells(each["grant"]),
        ]
        for function in functions
        for each in function["slos"]
    ]  # fmt: skip
    if rows:
        print()
        attained = [">ATTAINED", ">IN TIME", ">JOBS", ">REFUSED"]
        print_table(["FUNCTION", "SLO", *attained, ">TASK BUDGET", ">MIN CORES", ">MIN RATE"], rows)


def print_shares(shares: Json) -> None:
    grant, attained = shares["grant"], shares["attained"]
    if grant is None:
        if shares["cpu_weight"]:
            print(f"\nIt yielded to other calls, with a CPU weight of {shares['cpu_weight']:.2g}.")
        return
    print()
    if grant["basis"] == "inherited":
        print(f"Target: its caller's, {grant['slo']}")
    elif grant["slo"]:
        print(f"Target: {grant['slo']} for a job of {grant['fanout']:,}")
    if attained and attained["jobs"]:
        print(
            f"Attained: {attained['slo'].partition('<')[0]} is {seconds(attained['latency_s'])}; "
            f"{_percent(attained)} of its latest jobs were in time"
        )
    if grant["task_mean_s"] is not None:
        print(
            f"Budget: {seconds(grant['task_mean_s'])} a task "
            f"({seconds(grant['compute_s'])} compute, {seconds(grant['network_s'])} network) "
            f"and {seconds(grant['slack_s'])} in the queue; from {_BASES[grant['basis']]}, "
            f"tightened {grant['correction']:.2f} times"
        )
    elif grant["slo"] and grant["basis"] is None:
        print("Budget: none, since too little is known of its calls; it gets all that it can use")
    link = f" and {size(grant['min_bytes_per_s'], '/s')}" if grant["min_bytes_per_s"] else ""
    weight = shares["cpu_weight"] or 1
    print(
        f"Grant: at least {cores(grant['min_cores'])} cores{link}, at a CPU weight of {weight:.2g}"
    )


def _percent(attained: Json) -> str:
    percent = attained["percent_in_time"]
    return UNKNOWN if percent is None else f"{percent:.1f}%"


def _grant_cells(grant: Json | None) -> list[str | None]:
    if grant is None:
        return [None] * 3
    rate = size(grant["min_bytes_per_s"] or None, "/s")
    return [seconds(grant["task_mean_s"]), cores(grant["min_cores"]), rate]
