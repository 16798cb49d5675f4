"""All that routes see of a controller. It cannot be started, stopped or rewired from here."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from roost.controller.apps.catalog import Catalog
from roost.controller.apps.components import Components
from roost.controller.apps.holdings import Holdings
from roost.controller.apps.named import NamedComponents
from roost.controller.apps.origins import Origins
from roost.controller.apps.releases import Releases
from roost.controller.apps.runs import Runs
from roost.controller.apps.schedules import Schedules
from roost.controller.apps.secrets import Secrets
from roost.controller.apps.sent_functions import SentFunctions
from roost.controller.calls.calls import Calls
from roost.controller.calls.delays import Delays
from roost.controller.calls.idempotency import Idempotency
from roost.controller.calls.logs import Logs
from roost.controller.calls.queries import Queries
from roost.controller.calls.references import References
from roost.controller.calls.streams import Streams
from roost.controller.jobs.jobs import Jobs
from roost.controller.members.access import Access
from roost.controller.members.roster import Roster
from roost.controller.metrics import Metrics
from roost.controller.records.retention import Retention
from roost.controller.settings import ControllerSettings
from roost.controller.warmth.warmth import Warmth
from roost.scheduler.view import View
from roost.store.blobs.files import Blobs
from roost.store.reader import StoreReader


@dataclass(frozen=True, slots=True, kw_only=True)
class Facade:
    """The controller's parts, exposed directly so that a request pays for no extra layer."""

    # To read.
    settings: ControllerSettings
    view: View
    store: StoreReader
    schedules: Schedules
    warmth: Warmth
    metrics: Metrics

    # Calls.
    calls: Calls
    idempotency: Idempotency
    queries: Queries
    jobs: Jobs
    delays: Delays
    references: References
    streams: Streams
    logs: Logs
    blobs: Blobs
    retention: Retention
    # Returns once everything so far is stored, or raises Unavailable.
    commit: Callable[[], Awaitable[None]]

    # Apps.
    catalog: Catalog
    releases: Releases
    sent_functions: SentFunctions
    origins: Origins
    runs: Runs
    secrets: Secrets
    components: Components
    holdings: Holdings
    named: NamedComponents

    # Tenants and nodes.
    access: Access
    roster: Roster
