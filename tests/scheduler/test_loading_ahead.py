"""Loading ahead gives way on a node that is short of memory."""

from roost.bus.messages import Dispatch, Heartbeat, Outcome, Progress
from roost.model.apps import Code, FunctionSpec, Version
from roost.model.calls import Payload
from roost.model.nodes import NodeInfo, NodeReport
from roost.scheduler.apps import Apps
from roost.scheduler.calls.submission import Submission
from roost.scheduler.effects import Send
from roost.scheduler.events import WAKE, LookAhead, Now, Submit
from roost.scheduler.scheduler import Scheduler
from roost.scheduler.settings import SchedulerSettings

BEAT = Heartbeat(NodeInfo("node", (0,), 1, 1000 * 2**20, 8, 1e8, 1e8), NodeReport())
MEMORY_MB = {"large": 900, "medium": 200, "small": 100}
VALUE = Payload("json", 2, b"{}")


def test_the_room_that_an_eviction_leaves_is_not_filled_at_once():
    specs = {name: FunctionSpec(name, memory_mb=mb) for name, mb in MEMORY_MB.items()}
    version, apps = Version("ns", Code("v", "app", "", ()), 0.0, specs), Apps()
    apps.versions["v"] = apps.current["ns", "app"] = version
    scheduler = Scheduler(SchedulerSettings(seed=0), apps, {})

    def dispatches(now_s, event):
        effects = scheduler.handle([BEAT, event, WAKE], Now(now_s, now_s, now_s))
        scheduler.check()
        sent = [each.message for each in effects if isinstance(each, Send)]
        return [each for each in sent if isinstance(each, Dispatch)]

    def call(now_s, name):
        (sent,) = dispatches(now_s, Submit(Submission(version, specs[name], "json"), [VALUE]))
        outcome = Outcome(sent.attempts[0].call, "cold", 0.0, 0.0, value=VALUE)
        dispatches(now_s, Progress("node", sent.worker, [outcome]))
        return sent

    large = call(0.0, "large")
    assert call(1.0, "medium").evict == (large.worker,)
    firing = LookAhead([(("ns", "app.small"), 2.0)])
    assert dispatches(2.0, firing) == []
    assert [each.spec.function.name for each in dispatches(12.0, firing)] == ["small"]
