"""Makes the calls of the program under comparison through Roost, in the way that it is told."""

import inspect
import os
import time

import observing
import program

import roost
from roost.sdk.context import context
from roost.sdk.transport import request_json

# Enough quick calls that a slow one after them does not part a fused pair.
QUICK_CALLS = 8


def note_call():
    observing.note("call", roost.current_call().id)
    observing.note("pid", os.getpid())


if inspect.iscoroutinefunction(program.run):

    async def work(*values):
        if not values:
            return context.is_lent
        note_call()
        return await observing.start(*values)

else:

    def work(*values):
        if not values:
            return context.is_lent
        note_call()
        return observing.start(*values)


# Functions never share workers, so with a function for each input every call has a new one.
indexes = range(len(program.INPUTS))
cold = [roost.function(name=f"cold_{n}", fork=False)(work) for n in indexes]
forked = [roost.function(name=f"forked_{n}")(work) for n in indexes]
kept = roost.function(name="kept")(work)


@roost.function
def caller():
    observing.note("pid", os.getpid())
    for value in program.INPUTS:
        quick_calls = 0
        while quick_calls < QUICK_CALLS:
            # With no argument it says whether its worker is fused.
            quick_calls += kept.remote()
        observing.note("outcome", observing.outcome(kept.remote, value))


@roost.component
class Anchor:
    def call_id(self):
        observing.note("pid", os.getpid())
        return roost.current_call().id


if hasattr(program, "Subject"):

    @roost.component
    class Mobile(program.Subject):
        pass

    run_on = program.run

else:
    # Nothing but the program itself may keep a component from moving.
    call = observing.finish if inspect.iscoroutinefunction(program.run) else program.run

    @roost.component
    class Mobile:
        def run(self, value):
            return call(value)

    def run_on(component, value):
        return component.run(value)


def use_component(*, moves):
    """Its first call is at the client, and if it moves, the others are on a node."""
    node = roost.nodes()[0].name
    anchor = Anchor.options(anchor=node)()
    observing.note("call", host := anchor.call_id())
    component = Mobile()
    for index, value in enumerate(program.INPUTS):
        if moves and index == 1:
            roost.move(component, node)
        observing.note("site", roost.where(component))
        observing.note("outcome", observing.outcome(run_on, component, value))
    # The reason reaches the record when Roost next considers moves.
    while not (moves or request_json("GET", f"/v1/calls/{host}/explain")["staying"]):
        time.sleep(0.05)


def main(way: str):
    if way == "fused":
        caller.remote()
    elif way in ("moved", "unmoved"):
        use_component(moves=way == "moved")
    else:
        functions = {"cold": cold, "forked": forked, "reused": [kept for _ in indexes]}[way]
        for function, value in zip(functions, program.INPUTS, strict=True):
            observing.note("outcome", observing.outcome(function.remote, value))
