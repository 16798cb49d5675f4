"""All of the scheduler's state, with the current time and the effects not yet returned."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from operator import attrgetter
from random import Random
from traceback import format_exception
from typing import TYPE_CHECKING

from roost.bus.messages import ToNode
from roost.model.apps import FunctionSpec
from roost.model.calls import Failure, Key, Start
from roost.model.internal_errors import describe_internal_error
from roost.model.latest import Latest
from roost.model.shares import Claim
from roost.policy.cores.fusion import RecentCalls
from roost.policy.nodes.batching import Arrivals
from roost.policy.nodes.request import WorkerKind
from roost.policy.nodes.shortlist import Shortlist
from roost.policy.nodes.state import NodeState, WorkerState
from roost.policy.nodes.turns import Grant, Lane, Turns
from roost.records.entities import Namespace
from roost.scheduler.apps import Apps
from roost.scheduler.calls import transfers
from roost.scheduler.calls.call import LiveCall
from roost.scheduler.effects import Effect, Level, Log, Report, Send
from roost.scheduler.events import Now, WarmVersion
from roost.scheduler.journal import Journal
from roost.scheduler.profiles import Profiles
from roost.scheduler.rate_limits import RateLimits
from roost.scheduler.settings import SchedulerSettings
from roost.scheduler.shares import Shares
from roost.scheduler.sources import Sources
from roost.scheduler.values import ValueLocations
from roost.scheduler.workers.activity import Activities

if TYPE_CHECKING:
    from roost.policy.warmth.plan import Want

MAX_REMEMBERED_KINDS = 4096
MAX_EARLY_CANCELS = 1024

# A caller's worker, and what it calls.
Pair = tuple[int, WorkerKind]


@dataclass(slots=True)
class Counters:
    """How often each decision was made, for /metrics."""

    placements: int = 0
    retries: int = 0
    nodes_lost: int = 0
    # Calls that had to wait, by what they lacked.
    holds: Counter[str] = field(default_factory=lambda: Counter(cpu=0, memory=0, workers=0))
    prewarms: Counter[str] = field(default_factory=lambda: Counter(worker=0, zygote=0))
    prewarm_hits: int = 0
    unloads: int = 0
    evictions: int = 0
    fusions: int = 0
    partings: int = 0
    fused_calls: int = 0
    repins: int = 0


@dataclass(slots=True)
class CachedGrant:
    """The node policy's last choice for a function on an idle cluster, until anything changes."""

    grant: Grant[LiveCall]
    claim: Claim
    # By the warmth policy's clock, the end of the minute for which its use has been noted.
    until_s: float


@dataclass(slots=True)
class Loan:
    """A worker that is set aside for one caller, with which it is fused."""

    id: int
    node: NodeState
    pair: Pair
    worker: WorkerState
    renewed_s: float
    # A fused worker numbers its calls from leased blocks of ids, because logs and children need an
    # id before the controller has heard of the call. These are the first ids of the open blocks.
    leases: list[int]
    claim: Claim
    last_call: int = 0
    parting: bool = False


@dataclass(slots=True)
class Rollout:
    """The start of the workers that a version should begin with."""

    asked: WarmVersion
    # The workers yet to start: each one's function, and whether it is for `min_warm`.
    wanted: list[tuple[FunctionSpec, bool]]
    starting: int = 0
    # The functions that have got a worker.
    started: set[str] = field(default_factory=set)
    is_over: bool = False


@dataclass(slots=True)
class Prewarm:
    """A worker that is starting, with no call to run."""

    node: NodeState
    kind: WorkerKind
    how: Start
    began_s: float
    rollout: Rollout | None = None


@dataclass(slots=True)
class WarmthPlan:
    # The warmth policy's reason for each function that it has unloaded in this minute.
    why_unloaded: dict[Key, str] = field(default_factory=dict)
    # What is still to be loaded: from which minute on, and for which function.
    coming: "list[tuple[float, Key, Want]]" = field(default_factory=list)
    warmed_firings: dict[Key, float] = field(default_factory=dict)
    # By function: the function for which its worker was evicted. Kept until its next call.
    evicted_for: dict[Key, str] = field(default_factory=dict)
    last_kinds: dict[Key, WorkerKind] = field(default_factory=dict)


@dataclass(slots=True)
class ComponentClient:
    """A worker that uses components."""

    node: NodeState
    worker: WorkerState
    busy_s: float
    hosts: set[LiveCall] = field(default_factory=set)


class State:
    def __init__(
        self,
        settings: SchedulerSettings,
        apps: Apps,
        tenants: Mapping[str, Namespace],
        in_cluster: bool,
    ) -> None:
        self.settings, self.apps, self.in_cluster = settings, apps, in_cluster
        self.rng = Random(settings.seed)
        self.now = Now(0.0, 0.0, 0.0)
        self.now_s = 0.0
        self.effects: list[Effect] = []
        self.counters = Counters()
        # A cluster syncs every commit, because a node forgets an outcome once it is committed.
        self.journal = Journal(sync_all=settings.fsync or in_cluster)
        self.last_id = 0

        self.calls: dict[int, LiveCall] = {}
        self.locations = ValueLocations()
        values_of = partial(transfers.values_if_free, self.locations)
        self.turns: Turns[LiveCall] = Turns(
            settings.policy, self.rng, attrgetter("priority_deadline_s"), values_of
        )
        self.shortlist: Shortlist[LiveCall] = Shortlist()
        # The recent arrivals of each function that has `batch=`.
        self.arrivals = Latest[Key, Arrivals](MAX_REMEMBERED_KINDS)
        self.kinds = Latest[tuple[str, str, int | None], WorkerKind](MAX_REMEMBERED_KINDS)
        self.queued = self.running = 0
        # The calls that back off: how many there are, and a heap of their times and ids.
        self.backing_off: Counter[WorkerKind] = Counter()
        self.retries_due: list[tuple[float, int]] = []
        # How many calls wait for their inputs, by tenant, kind and depth.
        self.waiting: Counter[tuple[str, WorkerKind, int]] = Counter()
        # The delayed calls that the store is yet to have, in their order.
        self.delaying: dict[LiveCall, None] = {}
        # The calls whose results are provisional, and a heap of when to look at each again.
        self.provisional: dict[int, LiveCall] = {}
        self.reviews_due: list[tuple[float, int]] = []
        # By tenant, by job and by node.
        self.paused: defaultdict[str, set[LiveCall]] = defaultdict(set)
        self.parked: dict[str, list[LiveCall]] = {}
        self.orphans: dict[str, list[LiveCall]] = {}
        # By worker: its calls that have unfinished children.
        self.parents: dict[int, set[LiveCall]] = {}
        # By parent: the calls of one that is not known here. After a failover it may be a fused
        # call, which its node has yet to report.
        self.early_children: defaultdict[int, set[LiveCall]] = defaultdict(set)

        # Whether anything has happened that may let a queued call start, and when it was tried.
        self.may_place = False
        self.tried_s = -math.inf
        self.last_tried: Lane[LiveCall] | None = None
        self.place_again_s = math.inf
        # By version and function's name.
        self.cached_grants: dict[tuple[str, str], CachedGrant] = {}
        # While the server drains, only calls that should be over by then may start.
        self.start_until_s = math.inf
        self.draining = self.stopped = False

        self.nodes: list[NodeState] = []
        self.by_name: dict[str, NodeState] = {}
        self.sources = Sources(self.locations, self.by_name)
        # In the controller's one-second ticks.
        self.ticks = 0
        self.silent_ticks: dict[str, int] = {}
        # The nodes that were given up for their silence, and have not been told yet.
        self.lost: set[str] = set()
        # Set while no node takes calls, because all their disks are full.
        self.why_full: str | None = None
        # The most GPUs of any node that has ever joined.
        self.most_gpus = 0

        self.profiles = Profiles(self.journal, self.rng)
        self.shares = Shares(self.nodes, self.profiles, tenants, self.effects)
        self.activities = Activities(self.journal)
        self.rate_limits = RateLimits(self.journal)
        self.warmth = WarmthPlan()
        # By worker.
        self.prewarms: dict[int, Prewarm] = {}
        self.prewarm_failed_s: dict[WorkerKind, float] = {}
        self.component_clients: dict[int, ComponentClient] = {}

        self.recent_calls: dict[Pair, RecentCalls] = {}
        # When a worker was last started for each pair.
        self.pair_started_s: dict[Pair, float] = {}
        # By the worker that is lent, and by pair.
        self.loans: dict[int, Loan] = {}
        self.pair_loans: dict[Pair, Loan] = {}
        # The keys of submissions that were cancelled before they were heard of.
        self.early_cancels: Latest[str, None] = Latest(MAX_EARLY_CANCELS)

    @property
    def now_min(self) -> float:
        """The time in the warmth policy's minutes."""
        return self.now.warmth_s / self.settings.minute_s

    def take_ids(self, count: int = 1) -> int:
        """Reserve `count` ids for calls or workers, and return the first. Ids are times in ns."""
        first = max(self.last_id + 1, int(self.now.wall_s * 1e9))
        self.last_id = first + count - 1
        return first

    def send(self, node: NodeState, message: ToNode) -> None:
        self.effects.append(Send(node.info.name, message))

    def log(self, level: Level, event: str, message: str = "", /, **fields: object) -> None:
        self.effects.append(Log(level, event, message, fields))

    def log_rationed(self, level: Level, event: str, /, **fields: object) -> None:
        self.effects.append(Log(level, event, "", fields, is_rationed=True))

    def report(self, error: Exception) -> Failure:
        """Have an unexpected error logged, and return the failure for the calls that it ends."""
        self.effects.append(Report(error))
        message = describe_internal_error("controller", error)
        return Failure("crash", message, None, "".join(format_exception(error)))
