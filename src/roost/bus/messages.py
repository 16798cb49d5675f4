"""What controller and invokers say to each other. Durations cross the bus; instants never do."""

from msgspec import Struct

from roost.model.apps import Code, FunctionSpec, Manifest
from roost.model.calls import DEFAULT_NAMESPACE, Encoding, Failure, Payload, Start, Stream, Transfer
from roost.model.nodes import NodeInfo, NodeReport
from roost.model.settings.variables import Variables
from roost.model.shares import BEST_EFFORT, Claim
from roost.model.split.abacus import MovePlan, Report
from roost.model.usage import Usage
from roost.wire.cluster.peers import PeerPort


class Message(Struct, tag=True, frozen=True):
    pass


class WorkerSpec(Struct, frozen=True):
    code: Code
    credential: str
    function: FunctionSpec
    memory_mb: int | None
    # Why this worker may not be forked from a process that has imported the app.
    fork_hazard: str | None
    secrets: dict[str, str] = {}
    # How long the worker and its zygote stay idle. With None, until the controller unloads them.
    keep_alive_s: float | None = None
    namespace: str = DEFAULT_NAMESPACE
    # The version's environment variables, and the function's own `env=`.
    variables: Variables = Variables()
    env: dict[str, bytes] = {}
    # Why it may not start, such as a secret that is not set. Its calls fail with this.
    obstacle: str | None = None
    # The app is deployed, so what the worker writes in its working directory is kept.
    is_deployed: bool = False
    # The ids of its GPUs. A guest uses them beside the workers that wait for its call.
    gpus: tuple[str, ...] = ()
    is_gpu_guest: bool = False


class Attempt(Struct, frozen=True):
    call: int
    arguments: Payload
    reply: Encoding
    timeout_s: float | None
    # The function whose call made it.
    caller: str | None = None
    # Counted from 1.
    number: int = 1
    job: str | None = None
    job_index: int | None = None
    # The threads for BLAS and OpenMP, unless the function or its user fixes their number.
    threads: int = 1
    # The memory that its node has been charged for it, or 0 for a fused call.
    charged_bytes: int = 0
    is_streamed: bool = False


class Piece(Struct, frozen=True, array_like=True, gc=False):
    """A piece of a call's stream. `wire.streams` has the kinds."""

    call: int
    kind: int
    data: bytes


class Begun(Struct, frozen=True):
    """A call that one fused worker has made of another, without the controller."""

    call: int
    parent: int
    version: str
    function: str
    arguments: Payload
    timeout_s: float | None
    retries: int
    retry_backoff_s: float
    key: str
    age_s: float


class Outcome(Struct, frozen=True):
    """How one attempt ended. It succeeded unless it has a failure or was cancelled."""

    call: int
    start: Start
    # From the dispatch's arrival to the call's beginning, and the part of that spent starting.
    delay_s: float
    start_s: float
    run_s: float | None = None
    usage: Usage | None = None
    # The result, or the pickled exception.
    value: Payload | None = None
    view: bytes | None = None
    failure: Failure | None = None
    cancelled: bool = False
    start_reason: str | None = None
    # The CPUs and memory nodes that its worker was pinned to.
    pin: tuple[str, str] | None = None
    cpu_weight: float | None = None
    # It ran on several granted threads, so its usage overstates what it needs.
    was_wide: bool = False
    # Set by a node with a cache of its own, for a call with large values.
    transfer: Transfer | None = None
    # The name under which its result was provisional, if it was.
    provisional: str | None = None
    # The time for which the call was paused for lack of memory. The other times leave it out.
    paused_s: float = 0.0


class Load(Message, frozen=True):
    """Import a new version and describe it."""

    code: Code
    credential: str
    keep_alive_s: float | None = None
    namespace: str = DEFAULT_NAMESPACE
    variables: Variables = Variables()
    is_deployed: bool = False


class Preload(Message, frozen=True):
    """Load the zygote that this worker would come from."""

    spec: WorkerSpec


class Release(Message, frozen=True):
    """Unload the zygotes that were kept until further notice, except those that have workers."""

    # Versions that are left as they are, and those whose bare import stays.
    spared: tuple[str, ...]
    kept: tuple[str, ...]


class Unload(Message, frozen=True):
    """Unload these zygotes, because their memory is needed."""

    images: tuple[str, ...]


class Dispatch(Message, frozen=True):
    """Run calls in order on a worker: a new one if `spec` is given, after evicting idle ones."""

    worker: int
    attempts: list[Attempt]
    spec: WorkerSpec | None = None
    evict: tuple[int, ...] = ()
    # The images of zygotes that make room too.
    unload: tuple[str, ...] = ()
    # Tells this attempt from a call's others on the same worker.
    id: int = 0
    claim: Claim = BEST_EFFORT


class Cancel(Message, frozen=True):
    worker: int
    call: int


class Feed(Message, frozen=True):
    """A piece from a call's reader. It follows one of the call's own, and is never sent again."""

    worker: int
    piece: Piece


class Parents(Message, frozen=True):
    """These workers wait for their children, so no call may be paused to wait for them."""

    workers: tuple[int, ...]


class SaveResult(Message, frozen=True):
    """Store the provisional result of this name, and then send its call's outcome."""

    name: str


class DropResult(Message, frozen=True):
    """Delete this provisional result: its call has ended, and no other needs it."""

    name: str


class Evict(Message, frozen=True):
    worker: int


class Keep(Message, frozen=True):
    """The node's workers that hold components, which it must not end of its own accord."""

    workers: tuple[int, ...]


class Fuse(Message, frozen=True):
    """Lend an idle worker to another, which then calls it directly."""

    loan: int
    caller: int
    worker: int
    # The first of the ids for those calls.
    lease: int
    claim: Claim


class Renew(Message, frozen=True):
    """Give a lent worker a new block of ids for its calls, and its current claim."""

    worker: int
    lease: int
    claim: Claim


class Part(Message, frozen=True):
    """End a loan, so that the lent worker takes ordinary calls again."""

    loan: int
    worker: int


class Outdate(Message, frozen=True):
    """A secret has changed, so unload these versions' zygotes that have it, once unused."""

    versions: tuple[str, ...]
    secret: str


class Retire(Message, frozen=True):
    """Unload a version as soon as its workers are idle."""

    version: str


class Vacate(Message, frozen=True):
    """Retire a version's idle workers now, and answer `Vacated` once they have exited."""

    version: str


class Deployed(Message, frozen=True):
    """Every deployed app, by namespace and name. The node deletes other apps' written files."""

    apps: frozenset[tuple[str, str]]


class Reset(Message, frozen=True):
    """The node was given up for lost, so whatever it still runs is stale."""


class Sync(Message, frozen=True):
    """What the controller thinks the node has. It ends the rest, and returns what it lacks."""

    workers: tuple[int, ...]
    # Worker, call and dispatch.
    attempts: list[tuple[int, int, int]]
    # Workers that were asked for since those lists were made. It may have them or not.
    newer: tuple[int, ...] = ()


class Addresses(Message, frozen=True):
    """The URLs of the controllers."""

    urls: tuple[str, ...]


class GrantKey(Message, frozen=True):
    """From now on the node serves its values only for grants that are signed with this key."""

    key: bytes


class Consider(Message, frozen=True):
    """Ask a node which of a program's components to move. `call` hosts them there."""

    question: int
    call: int
    worker: int
    report: Report


class Advice(Message, frozen=True):
    node: str
    question: int
    call: int
    plan: MovePlan | None


class Hello(Message, frozen=True):
    """The first message of each session, on a bus that has sessions."""

    info: NodeInfo
    # Names one run of the node's process.
    life: str
    # None if it serves no values to other nodes.
    peer_port: PeerPort | None = None


class Left(Message, frozen=True):
    node: str
    how: str
    # Dispatches with this id or a higher one are known not to have reached it.
    undelivered_from: int | None = None


class Heartbeat(Message, frozen=True):
    info: NodeInfo
    report: NodeReport
    # The node is about to stop, and wants no more calls.
    leaving: bool = False
    # The digests of the values that have left its cache, or failed to arrive, since the last one.
    dropped: tuple[str, ...] = ()


class Loaded(Message, frozen=True):
    version: str
    manifest: Manifest | None = None
    failure: Failure | None = None
    # Its environment had to be built.
    built: bool = False
    # How long the import took, without the build.
    import_s: float | None = None


class Ready(Message, frozen=True):
    node: str
    worker: int


class Vacated(Message, frozen=True):
    node: str
    version: str


class NoRoom(Struct, frozen=True):
    """A call's arguments do not fit a node's disk."""

    reason: str
    # The arguments would not fit even if the disk were empty.
    is_for_good: bool = False


class Progress(Message, frozen=True):
    """What became of calls sent to a worker. `returned` calls are known not to have begun."""

    node: str
    worker: int
    outcomes: list[Outcome] = []
    returned: list[int] = []
    worker_gone: bool = False
    # Why the worker never became ready.
    failure: Failure | None = None
    # By call: the dispatch that this answers, on a bus where answers can come twice.
    dispatches: dict[int, int] | None = None
    # After an error in the invoker: the failure of all the worker's calls that are not named here.
    aborted: Failure | None = None
    # Fused calls that have begun. Each is reported before its outcome.
    begun: list[Begun] = []
    # The loan that has ended.
    parted: int | None = None
    # An earlier controller may have stored it.
    resent: bool = False
    # By call: why it is among the `returned`, if that is for want of disk space.
    no_room: dict[int, NoRoom] | None = None
    # These calls have returned large results, which only this node has. Their attempts stay open.
    provisional: tuple[Outcome, ...] = ()
    # These are among the `returned` because a provisional input could not be fetched.
    lacking: tuple[int, ...] = ()
    # Pieces of streams. They come before their calls' outcomes, and are never sent again.
    pieces: list[Piece] = []


class Output(Message, frozen=True):
    call: int
    version: str
    function: str
    stream: Stream
    text: str
    # An earlier controller may have stored it.
    resent: bool = False
    # The text is the latest end of a long log. It is not stored, and replaces the last preview.
    is_preview: bool = False


ToNode = (
    Load
    | Preload
    | Release
    | Unload
    | Dispatch
    | Cancel
    | Feed
    | Parents
    | SaveResult
    | DropResult
    | Evict
    | Keep
    | Fuse
    | Renew
    | Part
    | Outdate
    | Retire
    | Vacate
    | Deployed
    | Reset
    | Sync
    | Addresses
    | GrantKey
    | Consider
)
ToController = Hello | Left | Heartbeat | Loaded | Ready | Progress | Output | Advice | Vacated
