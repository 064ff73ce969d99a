"""One connection from a client. aiohttp parses its requests; the relay writes the responses."""

import asyncio
from contextlib import suppress
from math import inf
from time import monotonic
from typing import Any, Protocol, cast

from aiohttp import EMPTY_PAYLOAD, StreamReader, web
from aiohttp.abc import AbstractStreamWriter
from aiohttp.http import RawRequestMessage
from aiohttp.http_exceptions import LineTooLong
from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser
from yarl import URL

from relay.alarm import Alarm
from relay.proxy.sockets import was_reset

MAX_HEAD_SIZE = 64 * 1024
MAX_HEADERS = 256
# Longer than nginx and load balancers keep theirs (60 s), so that they close first.
KEEP_ALIVE_SECONDS = 75
_LINGER_SECONDS = 1
_RESET_CHECK_SECONDS = 0.25
_HEAD_TOO_LARGE = f"The URL and headers are over {MAX_HEAD_SIZE // 1024} KiB."
_END_OF_HEAD = b"\r\n\r\n"


class Listener(Protocol):
    """The response in progress."""

    def on_blocked(self) -> None: ...

    def on_drained(self) -> None: ...

    def on_disconnect(self) -> None: ...

    def check_deadlines(self, now: float) -> None: ...


class Written(web.StreamResponse):
    """Tells aiohttp that the response is already on the wire, and whether another may follow."""

    def __init__(self, keep_alive: bool) -> None:
        super().__init__()
        self._reusable = keep_alive

    @property
    def keep_alive(self) -> bool:
        return self._reusable

    async def prepare(self, request: web.BaseRequest) -> None:
        pass

    async def write_eof(self, data: bytes = b"") -> None:
        pass


class _Malformed(Written):
    """Sends what aiohttp could not parse down the usual path, to be refused and logged."""

    def __init__(self, server: web.Server) -> None:
        super().__init__(keep_alive=False)
        self._server = server

    async def prepare(self, request: web.BaseRequest) -> None:
        await self._server.request_handler(request)
        # Closing on a client that is still sending resets it before it has read the answer.
        await asyncio.sleep(_LINGER_SECONDS)


class ClientConnection(web.RequestHandler):
    __slots__ = (
        "_after_head",
        "_chunk_checker",
        "_head_due",
        "_head_size",
        "_head_tail",
        "_header_timeout",
        "_held",
        "_request_body",
        "_server",
        "alarm",
        "descriptor",
        "listener",
        "malformed",
        "peer",
    )

    def __init__(self, server: web.Server, header_timeout: float) -> None:
        super().__init__(
            server,
            loop=asyncio.get_running_loop(),
            access_log=None,  # type: ignore[arg-type]  # documented, though not in the hint
            auto_decompress=False,
            keepalive_timeout=KEEP_ALIVE_SECONDS,
            max_line_size=MAX_HEAD_SIZE,
            max_field_size=MAX_HEAD_SIZE,
            max_headers=MAX_HEADERS,
        )
        self.alarm = Alarm(self)
        self.listener: Listener | None = None
        self.malformed = self.peer = ""
        self._server = server
        self._header_timeout = header_timeout
        self._head_due = inf
        self._head_size = 0
        self._held = False
        self._head_tail = self._after_head = b""
        # None from the end of a head until its request begins.
        self._request_body: StreamReader | None = EMPTY_PAYLOAD
        self._chunk_checker: HttpRequestParser | None = None

    def begin(self, request: web.BaseRequest, listener: Listener) -> None:
        self.listener = listener
        self._head_due = inf
        self._request_body = body = request.content
        self._chunk_checker = None
        rest, self._after_head = self._after_head, b""
        if not body.is_eof():
            self.alarm.no_later_than(monotonic() + _RESET_CHECK_SECONDS)
            if rest and "Transfer-Encoding" in request.headers:
                self._chunk_checker = HttpRequestParser(object())
                self._check_chunks(b"POST / HTTP/1.1\r\nTransfer-Encoding: chunked" + rest)
        elif len(rest) > (end := len(_END_OF_HEAD) + body.total_bytes):
            self._head_fits(b"" if "Transfer-Encoding" in request.headers else rest[end:])

    def end(self) -> None:
        self.listener = None
        if self._held and self.transport:
            self._held = False
            self.transport.resume_reading()

    def data_received(self, data: bytes) -> None:
        if self.malformed:
            return
        if not data:
            pass  # aiohttp's way to wake its parser
        elif self._request_body is None:
            self._after_head += data
            if self.listener and len(self._after_head) > MAX_HEAD_SIZE and self.transport:
                self._held = True  # pipelined: the rest can wait for its turn
                self.transport.pause_reading()
        elif not self._request_body.is_eof():
            self._check_chunks(data)
        elif not self._head_fits(data):
            # No head may hold a NUL, so this makes aiohttp give the request up.
            self.malformed, data = _HEAD_TOO_LARGE, b"\0"
        super().data_received(data)

    def _head_fits(self, data: bytes) -> bool:
        """aiohttp bounds each header, but neither their sum nor the time that they take."""
        recent = self._head_tail + data if self._head_size else data.lstrip(b"\r\n")
        end = recent.find(_END_OF_HEAD)
        if end >= 0:
            size = self._head_size + end
            self._head_size, self._request_body, self._after_head = 0, None, recent[end:]
            return size <= MAX_HEAD_SIZE
        if recent:
            self._head_size += len(data)
            self._head_tail = recent[-3:]
            self._expect_head()
        return self._head_size <= MAX_HEAD_SIZE

    def _check_chunks(self, data: bytes) -> None:
        """aiohttp leaves a body's reader waiting for ever after a malformed chunk."""
        if self._chunk_checker and self._request_body:
            try:
                self._chunk_checker.feed_data(data)
            except (HttpParserError, HttpParserUpgrade):
                self._chunk_checker = None
                asyncio.get_running_loop().call_soon(_fail_if_unfinished, self._request_body)

    def _expect_head(self) -> None:
        if self._head_due == inf and not self.listener:
            self._head_due = monotonic() + self._header_timeout
            self.alarm.no_later_than(self._head_due)

    def check_deadlines(self, now: float) -> None:
        if self.listener:
            self.listener.check_deadlines(now)
            self._check_for_reset(now)
        elif self.alarm.passed(self._head_due, now):
            self.force_close()

    def _check_for_reset(self, now: float) -> None:
        """While an upload waits for the upstream, nothing reads, so nothing would notice one."""
        if self.transport and self._request_body and not self._request_body.is_eof():
            self.alarm.no_later_than(now + _RESET_CHECK_SECONDS)
            if was_reset(self.transport):
                self.transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self.descriptor: int = transport.get_extra_info("socket").fileno()
        self.peer = (transport.get_extra_info("peername") or [""])[0]
        # The kernel's buffer is the only one: as soon as it is full, the source is paused.
        cast(asyncio.Transport, transport).set_write_buffer_limits(0)
        self._expect_head()

    def eof_received(self) -> None:
        if self.listener and self.transport:
            self.transport.abort()  # a plain close would wait for the client to read on
            self.listener.on_disconnect()

    def connection_lost(self, exc: BaseException | None) -> None:
        super().connection_lost(exc)
        self.alarm.close()
        if self.listener:
            self.listener.on_disconnect()

    def pause_writing(self) -> None:
        if self.listener:
            self.listener.on_blocked()

    def resume_writing(self) -> None:
        if self.listener:
            self.listener.on_drained()

    def handle_error(
        self,
        request: web.BaseRequest,
        status: int = 500,
        exc: BaseException | None = None,
        message: str | None = None,
    ) -> web.StreamResponse:
        # aiohttp's own message quotes the request, credentials and all.
        self.malformed = self.malformed or (
            _HEAD_TOO_LARGE
            if isinstance(exc, LineTooLong)
            else f"The request is not valid HTTP/1.1, or has over {MAX_HEADERS} headers."
        )
        return _Malformed(self._server)

    def log_exception(self, *args: Any, **kw: Any) -> None:
        if not isinstance(kw.get("exc_info"), web.RequestPayloadError):
            super().log_exception(*args, **kw)

    def finish_sending(self) -> None:
        """Lets the client see the end now, while aiohttp reads off the rest of its upload."""
        if self.transport and not self.transport.is_closing():
            with suppress(OSError):
                self.transport.write_eof()


def make_request(
    message: RawRequestMessage,
    payload: StreamReader,
    connection: web.RequestHandler,
    writer: AbstractStreamWriter,
    task: asyncio.Task[None],
) -> web.BaseRequest:
    loop = task.get_loop()
    try:
        return web.BaseRequest(message, payload, connection, writer, task, loop)
    except ValueError:  # left to aiohttp, this would leave the connection open and unanswered
        cast(ClientConnection, connection).malformed = "The URL's host is not valid."
        return web.BaseRequest(message._replace(url=URL()), payload, connection, writer, task, loop)


def _fail_if_unfinished(body: StreamReader) -> None:
    if not body.is_eof():
        body.set_exception(web.RequestPayloadError())
