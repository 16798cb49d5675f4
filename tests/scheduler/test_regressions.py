"""The shrunk histories of faults that the simulation has found."""

import pytest

from scheduler.model.scenario import Scenario
from scheduler.planted import planted
from scheduler.simulate import parse_history, replay

# By fault: a seed, a history, and a change of the source that brings the fault back.
HISTORIES = {
    "a delayed call found its queue full of the calls that waited for its result": (
        1925,
        "delay:491 flow:74 delay:575 delay:974 delay:476",
        ("what.past_queue_limit or what.delayed or", "what.past_queue_limit or"),
    ),
    "a dispatch reached a node that was lost during its commit": (
        527,
        "keyed:45 give_up:167",
        ("state.journal.drop_sends(node.info.name)", "()"),
    ),
    "a job passed its max_concurrency before its calls' node had said hello": (
        314,
        "store_job:467 flow:948 crash:590 cut_off:727 flow:328",
        ("            call.lane.running += 1\n", ""),
    ),
    "a call that had found no disk space waited for as long as the clock was set back": (
        4074,
        "call:208 flow:375 spawn:411 give_up:869 flow:127 flow:643 flow:210 jump_clock:815 "
        "crash:604",
        ("    if record.not_before:\n", "    if record.not_before and record.attempts:\n"),
    ),
    "a node stayed idle that had come just after all lanes were tried": (
        51,
        "deploy:307 spawn:877 crash_node:310 series:60",
        ("if is_partial and state.queued:", "if False:"),
    ),
    "a call waited for max_workers although a new secret had evicted them": (
        8715,
        "cut_off:206 crash:266 call:496 flow:992 series:572 wait:848 reconnect:691 flow:389 "
        "secret:166",
        ("forget(worker.id)\n    state.may_place = True\n", "forget(worker.id)\n"),
    ),
    "after a failover, a fused call's children waited for the memory that their parents held": (
        13747,
        "give_up:689 series:752 series:104 fail_commit:552 spawn:84 series:740 crash:418 "
        "series:398 crash:230",
        ("if record.id in state.early_children:", "if False:"),
    ),
    "fused calls kept their workers' places while they waited for their children": (
        1000009947,
        "call:349 sequence:631 call:680 call:17 series:998 series:188 call:812",
        ("None and (worker := call.node.workers", "None and (worker := call.node.busy"),
    ),
    "a call stayed queued although the one before it, which avoided a node, was cancelled": (
        46518,
        "call:306 turn:770 wait:315 call:144 reconnect:601 flow:966 cancel:741",
        ("        if call.lane.calls:\n", "        if False:\n"),
    ),
    "a new call took a fused call's id after a failover with the clock set back": (
        56292,
        "call:288 series:777 reconnect:268 series:724 crash:200 jump_clock:405",
        ("    state.last_id += _UNSTORED_IDS\n", ""),
    ),
    "a result was dropped though a restart had failed a call that took it": (
        27985,
        "pipeline:301 flow:683 map:168 flow:312 wait:18 turn:209 flow:215 flow:898 power_cut:749 "
        "spawn:288",
        ("if call.state is COMMITTING and call.links is not None:", "if False:"),
    ),
}


@pytest.mark.parametrize("fault", HISTORIES)
def test_a_mended_fault_stays_away(fault):
    seed, words, unmended = HISTORIES[fault]
    text, broken = replay(Scenario(seed), parse_history(words))
    assert broken is None, text
    with planted(*unmended):
        _, broken = replay(Scenario(seed), parse_history(words))
    assert broken, "the history no longer leads to the fault; plant it, and shrink another"
