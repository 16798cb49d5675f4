"""The life of a named component's host, in the worker whose call it is."""

from __future__ import annotations

import hashlib
import json
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from roost.components.named.handles import handle_of
from roost.components.named.instance import Instance
from roost.components.sites.exchange import Peer, in_a_thread
from roost.components.sites.link import PAIR_WITHIN_S, Link
from roost.model.calls import format_id
from roost.model.components import HOST_POLL_S, MAX_REASON_CHARS, Named
from roost.model.errors import Busy, NotFound, RoostError, Unavailable
from roost.model.text import one_line
from roost.sdk.context import context
from roost.sdk.transport import request

# A checkpoint follows a call this soon, or later if checkpoints would take more of the time.
CHECKPOINT_AFTER_S = 1.0
CHECKPOINT_TIME_FRACTION = 0.05
LONGEST_PAUSE_S = 300.0
RETRY_S = 0.2


def host(named: Named, cls: type, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """The whole of a host's call. It outlasts the controllers, and ends when one tells it to."""
    context.is_last_call = True
    path = f"/v1/sdk/hosts/{format_id(context.call_id or 0)}"
    instance = Instance(cls, named, handle_of(named))
    instance.stand_in_for_self()
    checkpoints = _Checkpoints(instance, f"{path}/checkpoint")
    if stored := _until_answered(partial(request, "GET", f"{path}/checkpoint")):
        instance.restore(stored)
        checkpoints.digest = hashlib.sha256(stored).digest()
    else:
        instance.make(args, kwargs)
        checkpoints.take()
    threading.Thread(target=checkpoints.follow_calls, daemon=True).start()
    while True:
        body = json.dumps({"checkpoint_error": checkpoints.error}).encode()
        poll = partial(request, "POST", path, body, wait_s=HOST_POLL_S)
        try:
            told = json.loads(_until_answered(poll))
        except NotFound:
            # The component has been removed, or has another host.
            return
        for name in told["links"]:
            in_a_thread(partial(_accept, name, instance))
        if told["stop"]:
            instance.close()
            checkpoints.take(is_last=True)
            return


class _Checkpoints:
    def __init__(self, instance: Instance, path: str) -> None:
        # Of the one that the controller has.
        self.digest = b""
        # Why the latest could not be taken.
        self.error: str | None = None
        self._instance = instance
        self._path = path
        self._pause_s = CHECKPOINT_AFTER_S
        self._taking = threading.Lock()
        self._is_over = False

    def follow_calls(self) -> None:
        while self._instance.called.wait():
            time.sleep(self._pause_s)
            self._instance.called.clear()
            self.take()

    def take(self, *, is_last: bool = False) -> None:
        with self._taking:
            if self._is_over:
                return
            self._is_over, began_s = is_last, time.monotonic()
            try:
                state = self._instance.checkpoint()
                digest = hashlib.sha256(state).digest()
                if is_last or digest != self.digest:
                    # The controller may have it even if this raises.
                    self.digest = b""
                    path = f"{self._path}?last={is_last}"
                    request("PUT", path, state, repeatable=True)
                self.digest, self.error = digest, None
            except (Unavailable, Busy):
                # The time went on waiting, and says nothing of what a checkpoint costs.
                self._instance.called.set()
                return
            except BaseException as error:
                cause = str(error) if isinstance(error, RoostError) else repr(error)
                if (said := one_line(cause, MAX_REASON_CHARS)) != self.error:
                    print(f"roost: no checkpoint was taken: {said}", file=sys.stderr)
                self.error = said
            took_s = time.monotonic() - began_s
            pause_s = took_s / CHECKPOINT_TIME_FRACTION
            self._pause_s = min(max(CHECKPOINT_AFTER_S, pause_s), LONGEST_PAUSE_S)


def _until_answered(ask: Callable[[], bytes]) -> bytes:
    while True:
        with suppress(Unavailable, Busy):
            return ask()
        time.sleep(RETRY_S)


def _accept(name: str, instance: Instance) -> None:
    # A caller whose link is not answered asks again.
    with suppress(RoostError):
        link = Link(name)
        link.wait_for_peer(PAIR_WITHIN_S)
        Peer(link, instance.serve, lambda _: None).start()
