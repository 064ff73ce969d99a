"""Real servers to measure through: a paced source, and proxies that spoil a stream."""

import asyncio
import zlib
from contextlib import asynccontextmanager

import aiohttp
from aiohttp import web

SSE = {"Content-Type": "text/event-stream"}

# (proxy_http_version, proxy_buffering, gzip): what becomes of a stream
NGINX_ROWS = {
    ("1.0", "on", "off"): "held to the end",
    ("1.0", "on", "on"): "held to the end",
    ("1.0", "off", "off"): "streams",
    ("1.0", "off", "on"): "streams",
    ("1.1", "on", "off"): "streams",
    ("1.1", "on", "on"): "held to the end",
    ("1.1", "off", "off"): "streams",
    ("1.1", "off", "on"): "streams",
}


@asynccontextmanager
async def serving(handler):
    """The URL of a server on the running loop."""
    runner = web.ServerRunner(web.Server(handler, handler_cancellation=True), shutdown_timeout=0.01)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    try:
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


def frame(number, size=60):
    return f"data: {number} ".encode().ljust(size - 2, b"x") + b"\n\n"


def paced(count=10, interval=0.2, size=60):
    return [(interval, frame(number, size)) for number in range(count)]


def source(steps, *, cut=False, headers=SSE):
    """A handler that plays (seconds to wait, bytes) steps."""

    async def handler(request):
        response = web.StreamResponse(headers=headers)
        await response.prepare(request)
        for wait, data in steps:
            if wait:
                await asyncio.sleep(wait)
            await response.write(data)
        if cut:
            request.transport.close()
        return response

    return handler


def proxy(upstream, spoil, *, headers=None, lazy_headers=False):
    """A handler that passes the upstream's body through `spoil`, an async generator."""

    async def handler(request):
        sent = {k: v for k, v in request.headers.items() if k not in ("Host", "Content-Length")}
        async with (
            aiohttp.ClientSession(auto_decompress=False) as session,
            session.request(
                request.method, upstream + request.path_qs, headers=sent, data=await request.read()
            ) as answer,
        ):
            kept = {k: v for k, v in answer.headers.items() if k != "Transfer-Encoding"}
            response = web.StreamResponse(status=answer.status, headers=kept | (headers or {}))
            if not lazy_headers:
                await response.prepare(request)
            async for data in spoil(answer.content.iter_any()):
                if spoil is collect and lazy_headers:
                    response.content_length = len(data)
                await response.prepare(request)
                await response.write(data)
            return response

    return handler


async def untouched(pieces):
    async for data in pieces:
        yield data


async def collect(pieces):
    yield b"".join([data async for data in pieces])


def collecting_proxy(upstream):
    """`await upstream.read()`, then answer: the relay that people write first."""
    return proxy(upstream, collect, lazy_headers=True)


def gzip_proxy(upstream, *, flush=False, headers=None):
    async def compress(pieces):
        compressor = zlib.compressobj(wbits=31)
        async for data in pieces:
            yield compressor.compress(data) + (
                compressor.flush(zlib.Z_SYNC_FLUSH) if flush else b""
            )
        yield compressor.flush()

    return proxy(upstream, compress, headers={"Content-Encoding": "gzip", **(headers or {})})


def in_blocks(size):
    async def spoil(pieces):
        held = b""
        async for data in pieces:
            held += data
            while len(held) >= size:
                yield held[:size]
                held = held[size:]
        yield held

    return spoil


def nginx_location(*directives):
    return f"server {{ listen 80; location / {{ proxy_pass http://app; {' '.join(directives)} }} }}"


def nginx_row(version, buffering, gzip):
    """An nginx that obeys only its own settings, as with an upstream that sends it no hint."""
    return nginx_location(
        f"proxy_http_version {version}; proxy_buffering {buffering}; gzip {gzip};",
        "gzip_types text/event-stream; proxy_ignore_headers X-Accel-Buffering;",
    )
