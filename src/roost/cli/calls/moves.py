"""The moves of a program's components, as `roost explain` shows them."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from roost.cli.printing import UNKNOWN, print_table, seconds, size
from roost.model.text import one_line

Json = dict[str, Any]


def print_moves(moves: list[Json], staying: Sequence[Json] = ()) -> None:
    if staying:
        print()
    for each in staying:
        print(one_line(f"{each['name']} does not move by itself: {each['reason']}", 1000))
    for move in moves:
        predicted, measured = move["predicted"], move["measured"]
        at = datetime.fromisoformat(move["at"]).astimezone().strftime("%H:%M:%S")
        what = ", ".join(
            f"{each['name']} from {each['from']} to {each['to']}"
            + ("" if each["moved"] else " (not moved)")
            for each in move["components"]
        )
        print()
        print(one_line(f"Move at {at}: {what}: {move['reason']}", 10_000))
        if move["error"]:
            print(f"It failed: {one_line(move['error'])}")
        rows: list[list[str | None]] = [
            ["time saved", _percent(predicted["gain"]), _percent(measured["gain"])],
            ["  by other clients", _percent(predicted["others_gain"]), None],
            [
                f"benefit in {seconds(predicted['horizon_s'])}",
                _signed(predicted["benefit_s"]),
                None,
            ],
            ["cost", seconds(predicted["cost_s"]), seconds(measured["cost_s"])],
        ]
        if abs(predicted["others_gain"]) < 0.005:
            del rows[1]
        print_table([" ", ">PREDICTED", ">MEASURED"], rows)
        print(f"State: {size(measured['state_bytes'])}")
        for when in ("before", "after"):
            if pace := measured[when]:
                print(f"{when.title()}: {_describe(pace)}")


def _describe(pace: Json) -> str:
    per_byte = pace["cpu_s_per_byte"]
    cpu = (
        ""
        if per_byte is None
        else f" at {per_byte * 1e9:,.{1 if per_byte > 1e-9 else 3}f} ns of CPU a byte"
    )
    return (
        f"{pace['calls_per_s']:,.1f} calls/s, {size(pace['bytes_per_s'], '/s')}{cpu}, "
        f"stalled {_percent(pace['stall'])} of the time"
    )


def _percent(share: float | None) -> str:
    return UNKNOWN if share is None else f"{round(share * 100)}%"


def _signed(value_s: float) -> str:
    return "-" * (value_s < 0) + seconds(abs(value_s))
