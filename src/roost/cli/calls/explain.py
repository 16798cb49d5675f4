"""`roost explain`"""

from collections import defaultdict
from typing import Annotated, Any

from typer import Argument

from roost.cli.apps.functions import PARTIAL_NOTE
from roost.cli.calls.moves import print_moves
from roost.cli.connection import any_server, call_path, get
from roost.cli.printing import JsonFlag, print_json, print_table, seconds, size
from roost.cli.shares import print_shares
from roost.model.actions.code import APP_PREFIX
from roost.model.limits import MAX_VIEW_CHARS
from roost.model.text import counted, one_line

Json = dict[str, Any]


def explain(
    call_id: Annotated[str, Argument(help="A call's id.", metavar="ID")], as_json: JsonFlag = False
) -> None:
    """Show where a call's time went, and why it ran where it did or is still waiting.

    \b
    Example:
      roost explain 18f3a6c29b7d4e10
    """
    path = f"{call_path(call_id)}/explain"
    with any_server():
        explanation = get(path)
    if as_json:
        print_json(explanation)
        return
    _print_summary(explanation)
    if verdict := explanation.get("verdict"):
        print(f"\n{one_line(verdict['headline'])}")
        for cause in verdict["causes"]:
            print(f"  {one_line(' '.join(filter(None, (cause['text'], cause['remedy']))))}")
    if explanation["call"]["start"] is not None:
        print()
        _print_time(explanation["call"], explanation["usual"])
    print_shares(explanation["shares"])
    if held := explanation["held"]:
        limits = sorted({each["limit"] for each in held["candidates"] if each["limit"]})
        verb = "is waiting" if explanation["queue"] else "waited"
        print(f"\nIt {verb} for: {', '.join(limits) or 'a node, since there was none'}")
        if held["candidates"]:
            _print_candidates(held["candidates"])
    if placement := explanation["placement"]:
        exploring = " (exploring)" if placement["explored"] else ""
        print(
            f"\nPlaced by the {placement['policy']} policy, as wanting "
            f"{placement['desired_cores']:.2f} cores{exploring} for "
            f"{seconds(placement['expected_run_s'])}. The highest score wins."
        )
        _print_candidates(placement["candidates"])
    print_moves(explanation["moves"], explanation.get("staying", []))


def _print_summary(explanation: Json) -> None:
    call = explanation["call"]
    where = f" on {call['node']}" if call["node"] else ""
    print(f"Call {call['id']} of {call['function']}: {call['status']}{where}")
    if call["function"].startswith(APP_PREFIX) and not call["version"]:
        print(f"The controller carries it out; `roost calls --parent {call['id']}` lists its calls")
    if call.get("intermediate"):
        print("Its result went only to other calls, and was not kept")
    if due_at := call.get("due_at"):
        print(f"Delayed until {due_at}")
    if queue := explanation["queue"]:
        ahead = queue["calls_ahead"]
        why = "it needs `roost serve`" if ahead is None else f"{counted(ahead, 'call')} ahead of it"
        if queue["retry_at"]:
            why = f"its next attempt is due at {queue['retry_at']}"
        if queue.get("input"):
            why = f"it waits for the result of call {queue['input']}"
        print(f"Queued for {seconds(queue['waited_s'])}; {why}")
    for number, attempt in enumerate(explanation["earlier_attempts"], 1):
        cause = one_line(f"({attempt['kind']}) {attempt['message']}")
        run_s, backoff_s = attempt.get("timing", {}).get("run_s"), attempt.get("backoff_s", 0)
        times = [f"ran for {seconds(run_s)}"] * (run_s is not None)
        times += [f"then a backoff of {seconds(backoff_s)}"] * (backoff_s > 0)
        where = f" on {attempt['node']}" if attempt["node"] else ""
        print(f"Attempt {number} failed{where}: {'; '.join([cause, *times])}")
    if error := call["error"]:
        cause = ": ".join(filter(None, (error["type"], error["message"])))
        print(f"Error ({error['kind']}): {one_line(cause, 300)}")
    if arguments := explanation.get("arguments"):
        print(f"Arguments: {one_line(arguments, MAX_VIEW_CHARS)}")
    if call["start"]:
        reason = explanation["start_reason"] or "an idle worker was ready"
        print(f"Start: {call['start']}, because {one_line(reason)}")
    if reason := explanation["warmth_reason"]:
        print(f"No worker was warm, because {one_line(reason)}")
    if http := call.get("http"):
        answer = f"answered {http['status']}" if http["status"] else "not answered"
        print(one_line(f"Request: {http['method']} {http['path']}, {answer}"))
    if (batch := call.get("batch")) and batch["size"] > 1:
        print(f"In a batch of {batch['size']:,}, whose output is that of {batch['first_call']}")
    if paused_s := call.get("paused_s"):
        print(f"Paused for {seconds(paused_s)}: it took more memory than expected, on a full node")
    if transfer := call.get("transfer"):
        moved, avoided = size(transfer["moved_bytes"]), size(transfer["avoided_bytes"])
        print(f"Data: {moved} moved to its node; {avoided} avoided, since the node had it")
    if gpu := call.get("gpu"):
        _print_gpu(gpu)
    _print_cores(explanation["cores"])


def _print_gpu(gpu: Json) -> None:
    held, busy = gpu["memory_bytes"], gpu["busy_fraction"]
    memory = "its memory was not measured" if held is None else f"its worker held {size(held)}"
    load = "" if busy is None else f"; busy {busy:.0%} of the time"
    print(f"GPU: {', '.join(gpu['devices'])}; {memory}{load}")


def _print_cores(cores: Json) -> None:
    if caller := cores["fused_into"]:
        print(f"Fused: {caller} calls it often and briefly, so its worker called this one directly")
    if callees := cores["fused_callees"]:
        print(f"Fused: it called {', '.join(callees)} directly, without the controller")
    if reason := cores["apart_reason"]:
        print(f"It is never fused with its caller, because {reason}")
    if cores["cpus"]:
        memory = f" and memory nodes {cores['mems']}" if cores["mems"] else ""
        print(f"Pinned to CPUs {cores['cpus']}{memory}, beside the functions that it talks to")


def _print_time(call: Json, profile: Json | None) -> None:
    timing, usage = call["timing"], call["usage"]
    usual: Json = defaultdict(lambda: None, profile or {})
    marks = defaultdict(str, dict.fromkeys(usage["partial"], "+"))
    rows = [
        [label, seconds({**timing, **usage}[key]) + marks[key], seconds(usual[key])]
        for label, key in (
            ("queued", "queue_s"),
            ("starting", "start_s"),
            ("running", "run_s"),
            ("  on a CPU", "cpu_s"),
            ("  waiting for a CPU", "cpu_wait_s"),
        )
    ]
    rows.append(
        ["  asleep or in I/O", seconds(_blocked_s(timing | usage)), seconds(_blocked_s(usual))]
    )
    for label, key in (("disk", "io_bytes"), ("network", "net_bytes")):
        rate = usual[f"{key}_per_s"]
        usual_bytes = None if rate is None else rate * usual["run_s"]
        rows.append([label, size(usage[key]) + marks[key], size(usual_bytes)])
    key = "peak_memory_bytes"
    rows.append(["peak memory", size(usage[key]) + marks[key], size(usual[key])])
    print_table([" ", ">THIS CALL", ">USUAL"], rows)
    for what in ("time", "memory"):
        if feature := usual[f"{what}_follows"]:
            print(f"Its function's {what} is predicted from {one_line(feature)}.")
    if usage["shared"]:
        print("Other calls ran in its worker meanwhile, so its usage is an equal share of theirs.")
    if usage["partial"]:
        print(PARTIAL_NOTE)


def _blocked_s(figures: Json) -> float | None:
    if any(figures[key] is None for key in ("run_s", "cpu_s", "cpu_wait_s")):
        return None
    if "cpu_wait_s" in (figures["partial"] or ()):
        # The rest may as well be a wait for a CPU that nobody saw.
        return None
    return float(max(0.0, figures["run_s"] - figures["cpu_s"] - figures["cpu_wait_s"]))


def _print_candidates(candidates: list[Json]) -> None:
    if all(candidate["limit"] for candidate in candidates):
        print_table(["", ""], [[each["node"], _verdict(each)] for each in candidates])
        return
    names = list(dict.fromkeys(name for each in candidates for name in each["terms"] or ()))
    rows = []
    for each in candidates:
        figures = [each["score"], *((each["terms"] or {}).get(name, 0.0) for name in names)]
        shown = [None if each["limit"] else f"{round(figure, 3) + 0.0:.3f}" for figure in figures]
        rows.append([each["node"], *shown, each["start"], _verdict(each)])
    print_table(["NODE", ">SCORE", *(f">{name}" for name in names), "WORKER", " "], rows)


def _verdict(candidate: Json) -> str:
    if candidate["limit"]:
        return f"rejected ({candidate['limit']}): {candidate['reason']}"
    return "chosen" if candidate["chosen"] else ""
