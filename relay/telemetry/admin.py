"""The admin port, which serves /metrics."""

import asyncio
import socket
from collections.abc import Awaitable, Callable

from aiohttp import web

from relay.telemetry.metrics import Snapshot

_PROMETHEUS_TEXT = "text/plain; version=0.0.4; charset=utf-8"


def _as_text(snapshot: Snapshot) -> bytes:
    # On a thread and at the first scrape, so that neither the start nor a stream waits for it.
    from prometheus_client import generate_latest

    from relay.telemetry.exposition import Exposition

    return generate_latest(Exposition(snapshot))


async def serve_metrics(
    listener: socket.socket, snapshot: Callable[[], Awaitable[Snapshot]]
) -> web.AppRunner:
    async def metrics(request: web.Request) -> web.Response:
        text = await asyncio.to_thread(_as_text, await snapshot())
        return web.Response(body=text, headers={"Content-Type": _PROMETHEUS_TEXT})

    app = web.Application()
    app.router.add_get("/metrics", metrics)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    await web.SockSite(runner, listener).start()
    return runner
