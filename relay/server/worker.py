"""One process that serves requests: its start, its reload and its drain."""

import asyncio
import gc
import os
import socket
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager, suppress
from time import monotonic
from typing import TYPE_CHECKING

from aiohttp import web

from relay.config.settings import Settings
from relay.model import Outcome
from relay.pipeline import Pipeline, Process
from relay.proxy.client import ClientConnection
from relay.server.listen import BACKLOG, streams_that_fit
from relay.store.open import open_store
from relay.telemetry.log import log, writer
from relay.telemetry.metrics import Snapshot

if TYPE_CHECKING:
    from relay.telemetry.traces import Traces

_LAG_SAMPLE_SECONDS = 0.25
_POLL_SECONDS = 0.02
_LAST_BYTES_SECONDS = 0.5
_OLD_LOGINS_SECONDS = 60


class Worker:
    def __init__(self, settings: Settings, process: Process) -> None:
        self._process = process
        self._pipeline = Pipeline(settings, process, None)
        self._adopt(settings)
        self._http = web.Server(self._handle)
        self._listening: asyncio.Server | None = None
        self._asked_to_stop = asyncio.Event()
        self._cut_at = 0.0
        self._chores: set[asyncio.Task[None]] = set()

    def _handle(self, request: web.BaseRequest) -> Awaitable[web.StreamResponse]:
        return self._pipeline.handle(request)

    def _adopt(self, settings: Settings) -> None:
        self._server = settings.server
        self._process.max_streams = fitting = streams_that_fit(self._server.max_streams)
        if fitting < self._server.max_streams:
            advice = "the open-file limit holds no more; raise it (ulimit -n)"
            log.warning("max_streams_lowered", max_streams=fitting, cause=advice)

    async def listen(self, sock: socket.socket) -> None:
        gc.freeze()  # what start-up made lives for ever, and need not be walked again
        self._sample_lag(monotonic())
        self._listening = await asyncio.get_running_loop().create_server(
            lambda: ClientConnection(self._http, self._server.header_timeout),
            sock=sock,
            backlog=BACKLOG,
        )

    def _sample_lag(self, due: float) -> None:
        now = monotonic()
        self._process.metrics.count_lag(max(0, now - due))
        loop = asyncio.get_running_loop()
        loop.call_later(_LAG_SAMPLE_SECONDS, self._sample_lag, now + _LAG_SAMPLE_SECONDS)

    def reload(self, settings: Settings) -> None:
        """New requests get the new settings; running ones keep those that they started with."""
        old, self._pipeline = self._pipeline, Pipeline(settings, self._process, self._pipeline)
        self._adopt(settings)
        chore = asyncio.create_task(self._retire(old))
        self._chores.add(chore)
        chore.add_done_callback(self._chores.discard)

    async def _retire(self, pipeline: Pipeline) -> None:
        await asyncio.sleep(_OLD_LOGINS_SECONDS)
        await pipeline.logins.close()

    async def snapshot(self) -> Snapshot:
        return self._process.metrics.snapshot(self._process.streams, writer.dropped)

    def drain(self) -> None:
        if not self._process.draining:
            self._process.draining = True
            self._cut_at = monotonic() + self._server.drain_timeout
            self._asked_to_stop.set()
            for response in self._process.requests:
                response.keep_alive = response.keep_alive and bool(response.status)

    def cut(self) -> None:
        self.drain()
        self._cut_at = 0

    def leave(self) -> None:
        """Drains this worker alone, leaving new connections to the others."""
        if not self._process.draining:
            self._stop_accepting()
            self.drain()

    def _stop_accepting(self) -> None:
        if self._listening:
            self._listening.close()

    async def wait_closed(self) -> None:
        await self._asked_to_stop.wait()
        requests = self._process.requests
        while requests and monotonic() < self._cut_at:
            await asyncio.sleep(_POLL_SECONDS)
        self._stop_accepting()
        give_up_at = monotonic() + _LAST_BYTES_SECONDS
        # At least one pause, so that a request which was just accepted gets its answer.
        while True:
            for response in list(requests):
                response.shut_down()
            await asyncio.sleep(_POLL_SECONDS)
            if not requests or monotonic() > give_up_at:
                break
        for response in list(requests):
            response.drop(Outcome.SHUTDOWN)
        for connection in self._http.connections:
            connection.force_close()
        await asyncio.sleep(0)
        await self._pipeline.logins.close()


def _traces() -> "Traces | None":
    if not any(os.environ.get(f"OTEL_EXPORTER_OTLP_{kind}ENDPOINT") for kind in ("", "TRACES_")):
        return None
    try:
        from relay.telemetry.traces import Traces
    except ImportError:
        log.warning("traces_off", cause="an OTLP endpoint is set; install the relay with [otel]")
        return None
    return Traces()


@asynccontextmanager
async def start_worker(settings: Settings) -> AsyncIterator[Worker]:
    traces = _traces()
    async with open_store(settings.store) as store:
        yield Worker(settings, Process(store, traces))
    if traces:
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.to_thread(traces.close), 2)
