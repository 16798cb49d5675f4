"""Asks a program's nodes which components to move, chooses among their plans, and records moves."""

import asyncio
import itertools
import time
from collections.abc import Sequence

from roost.bus.messages import Advice, Consider
from roost.bus.transport import Bus
from roost.controller.metrics import Metrics
from roost.controller.shell import Shell
from roost.model.errors import Busy
from roost.model.split.abacus import MAX_KEPT_MOVES, Move, MovePlan, Report
from roost.policy.split.abacus.claims import part_for, settle
from roost.scheduler.calls.call import LiveCall
from roost.scheduler.events import Annotate

# A node that is later than this is asked again with the next report.
ANSWER_WITHIN_S = 1.0


class Components:
    def __init__(self, shell: Shell, bus: Bus, metrics: Metrics) -> None:
        self._shell = shell
        self._bus = bus
        self._questions = itertools.count(time.time_ns())
        self._metrics = metrics
        # By host call: the question that its node has yet to answer.
        self._asked: dict[int, tuple[int, asyncio.Future[MovePlan | None]]] = {}
        shell.message_handlers[Advice] = self._on_advice

    async def consult(self, hosts: Sequence[LiveCall], report: Report) -> list[MovePlan]:
        if any(host.record.id in self._asked for host in hosts):
            raise Busy("its nodes have yet to answer this program's last report")
        sites, asked = {site.name for site in report.sites}, {}
        for host in hosts:
            if host.node is not None and (name := host.node.info.name) in sites:
                question, call = next(self._questions), host.record.id
                asked[call] = question, asyncio.get_running_loop().create_future()
                part = part_for(report, name)
                self._bus.to_node(name, Consider(question, call, host.worker, part))
        self._asked |= asked
        try:
            answers = [answer for _, answer in asked.values()]
            done = (await asyncio.wait(answers, timeout=ANSWER_WITHIN_S))[0] if answers else ()
        finally:
            for call in asked:
                del self._asked[call]
        closed = {host.node.info.name for host in hosts if host.node and host.node.draining}
        plans = filter(None, (answer.result() for answer in answers if answer in done))
        chosen = settle(report, (p for p in plans if closed.isdisjoint(s.target for s in p.steps)))
        self._metrics.plans += len(chosen)
        return chosen

    def _on_advice(self, advice: Advice) -> None:
        question, answer = self._asked.get(advice.call, (None, None))
        if answer is not None and question == advice.question and not answer.done():
            answer.set_result(advice.plan)

    def keep_staying(self, hosts: Sequence[LiveCall], staying: Sequence[tuple[str, str]]) -> None:
        for host in hosts:
            self._shell.ask(Annotate(host, {"staying": tuple(staying)}))

    def keep(self, hosts: Sequence[LiveCall], moves: Sequence[Move]) -> None:
        """Store each move in the record of the host whose node decided it."""
        for host in hosts:
            if own := [move for move in moves if move.plan.node == host.record.node]:
                by_number = {move.number: move for move in host.record.moves}
                for move in own:
                    if move.number not in by_number:
                        self._metrics.note_move(host.record, move)
                    by_number[move.number] = move
                latest = sorted(by_number)[-MAX_KEPT_MOVES:]
                self._shell.ask(Annotate(host, {"moves": tuple(map(by_number.get, latest))}))
