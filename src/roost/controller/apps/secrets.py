"""Setting and deleting secrets, which the workers and versions that use them have to follow."""

from collections.abc import Set
from functools import partial

from roost.controller.apps.catalog import Catalog
from roost.controller.apps.named import NamedComponents
from roost.controller.calls.delays import Delays
from roost.controller.calls.logs import Logs
from roost.controller.jobs.jobs import Jobs
from roost.controller.shell import Shell
from roost.scheduler.events import SecretChanged


class Secrets:
    def __init__(
        self,
        shell: Shell,
        catalog: Catalog,
        jobs: Jobs,
        logs: Logs,
        delays: Delays,
        named: NamedComponents,
    ) -> None:
        self._delays = delays
        self._named = named
        self._shell = shell
        self._catalog = catalog
        self._jobs = jobs
        self._logs = logs

    async def set(self, namespace: str, name: str, value: str) -> None:
        if await self._catalog.vault.set(namespace, name, value):
            self._shell.ask(SecretChanged(namespace, name))

    async def delete(self, namespace: str, name: str) -> None:
        delayed = {each.version for each in await self._delays.counts(namespace)}
        why_needed = partial(self._why_needed, namespace, name, delayed)
        await self._catalog.vault.delete(namespace, name, why_needed)
        self._shell.ask(SecretChanged(namespace, name))

    def _why_needed(self, namespace: str, name: str, with_delayed_calls: Set[str]) -> str | None:
        """Say which function needs the secret, and what to do about it.

        A whole version counts, since a call of one function can go on to call any other.
        """
        catalog = self._catalog
        users = [
            (version, f"{version.app}.{spec.name}")
            for version in catalog.versions.values()
            for spec in version.functions.values()
            if version.namespace == namespace and name in spec.secrets
        ]
        records = (call.record for call in self._shell.view.calls.values())
        deployed = {version.id for version in catalog.current.values()}
        with_calls = {record.version for record in records if not record.is_final}
        with_jobs = self._jobs.versions_in_use()
        # A deployed app's delayed calls run its current version.
        delayed_runs = {
            version.id for version, _ in users if version.ephemeral
        } & with_delayed_calls
        under_way = catalog.staged | self._logs.followed_runs()
        reasons = (
            (deployed, "{function} needs {name}; deploy it without that first"),
            (self._named.versions(), "{old} has a named component; see `roost components`"),
            (with_calls, "{old} has unfinished calls; wait for them, or `roost cancel` them"),
            (delayed_runs, "{old} has delayed calls; wait for them, or `roost cancel` them"),
            (with_jobs, "{old} has a job with inputs waiting; wait for it, or `roost cancel` it"),
            (under_way, "{old} is being run or deployed; wait until that has ended"),
        )
        for ids, reason in reasons:
            for version, function in users:
                if version.id in ids:
                    old = f"{function} needs {name} in version {version.id}, which"
                    return reason.format(function=function, name=name, old=old)
        return None
