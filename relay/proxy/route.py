"""A route, ready to forward: the exchange with one of its upstreams, from connect to last byte."""

import asyncio
from collections.abc import Iterable

from aiohttp import StreamReader, web

from relay.config.settings import RouteSettings
from relay.errors import Failure
from relay.model import Outcome, Sink
from relay.proxy.balancer import Balancer
from relay.proxy.chunks import CHUNK, LAST_CHUNK
from relay.proxy.request_fields import RequestFields, RequestFilter
from relay.proxy.target import swap_prefix
from relay.proxy.upload import arrived_body, body_pieces
from relay.proxy.upstream import UpstreamConnection

_UPSTREAMS_FAULT = (Outcome.UPSTREAM_BROKE, Outcome.UPSTREAM_TIMEOUT)


class Route:
    def __init__(
        self, name: str, settings: RouteSettings, relay_does_cors: bool, also_strip: Iterable[bytes]
    ) -> None:
        self.name = name
        self.settings = settings
        self.audience = settings.audience or name
        # Read on every request, and a settings model is slower to ask.
        self.public, self.resume = settings.public, settings.resume
        self.heartbeat, self.stall_timeout = settings.heartbeat, settings.client_stall_timeout
        self.max_body = int(settings.max_body)
        self.restricted = bool(settings.require_scopes or settings.require_roles)
        self.prefix = settings.prefix.encode()
        self.filter = RequestFilter(settings, also_strip)
        self._balancer = Balancer(settings, relay_does_cors)

    async def forward(
        self, request: web.BaseRequest, path: bytes, query: bytes, fields: RequestFields, sink: Sink
    ) -> None:
        """Returns after the last byte, or raises."""
        body = fields.body
        if body is None:
            body = arrived_body(request.content, self.settings)
        upstream, connection = await self._balancer.connect()
        uploader = None
        try:
            ending = connection.exchange(
                b"%b %b%b HTTP/1.1\r\nHost: %b\r\n%b%b"
                % (
                    request.method.encode(),
                    swap_prefix(path, self.prefix, upstream.base),
                    query,
                    upstream.authority,
                    fields.lines,
                    _framed(fields, body),
                ),
                sink,
                head_only=request.method == "HEAD",
                uploading=body is None,
            )
            fields.lines, fields.body = b"", None  # a stream lives long, and needs neither
            if body is None:
                uploader = asyncio.create_task(
                    self._upload(request.content, fields.chunked, connection, ending)
                )
            del body
            failure = await ending
        finally:
            upstream.open_streams -= 1
            if uploader:
                uploader.cancel()
        if failure:
            if failure.outcome in _UPSTREAMS_FAULT and not connection.started:
                upstream.rest()
            raise failure

    async def _upload(
        self,
        content: StreamReader,
        chunked: bool,
        connection: UpstreamConnection,
        ending: asyncio.Future[Failure | None],
    ) -> None:
        try:
            async for piece in body_pieces(content, self.settings):
                if chunked:
                    await connection.upload(CHUNK % (len(piece), piece), last=False)
                else:
                    await connection.upload(piece, last=content.at_eof())
            if chunked:
                await connection.upload(LAST_CHUNK, last=True)
        except Failure as failure:
            if not ending.done():
                connection.fail(failure)


def _framed(fields: RequestFields, body: bytes | None) -> bytes:
    """The framing header, the blank line and, where it is all here, the body."""
    if fields.length is not None:
        return b"Content-Length: %d\r\n\r\n%b" % (fields.length, body or b"")
    if not fields.chunked:
        return b"\r\n"
    if body is None:
        return b"Transfer-Encoding: chunked\r\n\r\n"
    return b"Content-Length: %d\r\n\r\n%b" % (len(body), body)
