"""A run on a resumable route: it stands between the upstream and the client, and outlives it."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from types import TracebackType

from relay.config.settings import RouteSettings
from relay.errors import Failure
from relay.model import Head, Outcome, Source
from relay.proxy.response import Response
from relay.resume.chat import names_its_message
from relay.store.log import Log
from relay.store.logs import Logs
from relay.store.values import StoreUnavailable

_NOT_REPLAYED = (b"set-cookie:", b"cache-control:")


class Run:
    """The upstream's Sink and the client's Source. Bytes go to the client first, then the log."""

    __slots__ = (
        "_abandoned",
        "_client_full",
        "_grace",
        "_grace_timer",
        "_log",
        "_logs",
        "_registered",
        "_response",
        "_upstream",
    )

    def __init__(self, response: Response, route: RouteSettings, logs: Logs, log: Log) -> None:
        self._response = response
        self._logs = logs
        self._log = log
        self._grace = route.resume_grace
        self._grace_timer: asyncio.TimerHandle | None = None
        self._upstream: Source | None = None
        self._abandoned: Outcome | None = None
        self._registered = self._client_full = False

    async def replaces_a_run(self) -> bool:
        with suppress(StoreUnavailable):
            earlier = self._log.chat and await self._logs.find_chat(self._log.owner, self._log.chat)
            return bool(earlier and not earlier.ending)
        return False

    async def register(self) -> None:
        self._log.on_stop = lambda: self._close(Outcome.STOPPED)
        self._log.on_readers = self._reconsider
        self._registered = True
        self._response.attach(self)
        await self._logs.register(self._log)

    async def __aenter__(self) -> None:
        pass

    async def __aexit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if not self._registered:
            return
        log, response = self._log, self._response
        response.attach(None)
        if self._grace_timer:
            self._grace_timer.cancel()
        log.end(Outcome.COMPLETED if error is None else Failure.standing_for(error).outcome)
        self._logs.retire(log)
        if not response.lost or (log.size and response.sent == log.size):
            await settle_once_seen(self._logs, log)

    # Sink

    def attach(self, source: Source | None) -> None:
        self._upstream = source
        if source and self._abandoned:
            source.abandon(self._abandoned)

    def start(self, head: Head, body: bytes, complete: bool) -> None:
        fields = b"%bRelay-Stream-Id: %b\r\n" % (head.fields, self._log.id.encode())
        if not self._response.lost:
            self._response.start(replace(head, fields=fields), body, complete)
        lines = fields.splitlines(keepends=True)
        kept = [line for line in lines if not line.lower().startswith(_NOT_REPLAYED)]
        kept.append(b"Cache-Control: no-store, no-transform\r\n")
        self._log.start(replace(head, fields=b"".join(kept), length=None))
        self._log.append(body)

    def send(self, body: bytes, chunk: bytes | None = None) -> None:
        if not self._response.lost:
            self._response.send(body, chunk)
        self._log.append(body)
        if self._client_full:
            self._reconsider()

    # Source

    def pause(self) -> None:
        self._client_full = True
        self._reconsider()

    def resume(self) -> None:
        self._client_full = False
        self._reconsider()

    def abandon(self, outcome: Outcome) -> None:
        if outcome is Outcome.SHUTDOWN:
            return self._close(outcome)
        self._response.detached = True
        self.resume()

    def _reconsider(self) -> None:
        log, lost = self._log, self._response.lost
        # A client on a dead network must not hold up the one that replaced it. What it has yet
        # to take is then bounded by the log's cap.
        if self._upstream and self._client_full and (log.dropped or not log.readers):
            self._upstream.pause()
        elif self._upstream:
            self._upstream.resume()
        if lost and not log.readers and not self._grace_timer:
            loop = asyncio.get_running_loop()
            self._grace_timer = loop.call_later(self._grace, self._close, lost)
        elif log.readers and self._grace_timer:
            self._grace_timer.cancel()
            self._grace_timer = None

    def _close(self, outcome: Outcome) -> None:
        self._abandoned = self._abandoned or outcome
        if self._upstream:
            self._upstream.abandon(outcome)


async def settle_once_seen(logs: Logs, log: Log) -> None:
    """A chat's client has seen this run to its end: a replay must not show it a second time."""
    if log.chat and not log.settled and not names_its_message(log.data):
        with suppress(StoreUnavailable):
            await logs.settle(log)
