"""One connection to an upstream, and the pump: each read is parsed and written on at once.

A frame costs no task, future, timer or log call. `data_received` is all of its path.
"""

import asyncio
import os
import ssl
from contextlib import suppress
from time import monotonic
from typing import cast

from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser

from relay.alarm import Alarm
from relay.config.settings import RouteSettings
from relay.errors import Failure
from relay.model import Field, Outcome, Sink
from relay.proxy.chunks import SIZE_LINES, ends_a_chunk
from relay.proxy.response_fields import ResponseFilter
from relay.proxy.sockets import was_reset

MAX_HEAD_SIZE = 64 * 1024
# Below the keep-alive of common servers (gunicorn 2 s, uvicorn and Node 5 s): a request that
# meets a closing connection fails, since the relay never sends one twice.
POOLED_SECONDS = 1.5
# After this a connection is not reused, so that traffic follows a name to its new address.
REUSED_SECONDS = 30
MAX_POOLED = 256
# A frame sets a flag and reads no clock, so silence is noticed up to one look late.
_LOOKS_PER_IDLE_TIMEOUT = 16
_CR, _LF = b"\r\n"

Pool = dict["UpstreamConnection", None]


class UpstreamConnection(asyncio.Protocol):
    """Carries one exchange at a time, and returns to `pool` only after a whole, clean one."""

    __slots__ = (
        "_alarm",
        "_between_chunks",
        "_bodiless",
        "_body",
        "_complete",
        "_done",
        "_fault",
        "_fields",
        "_filter",
        "_framing_bytes",
        "_heard",
        "_heard_at",
        "_keep_alive",
        "_opened_at",
        "_parser",
        "_paused",
        "_pool",
        "_reason",
        "_route",
        "_sink",
        "_steady",
        "_tcp",
        "_transport",
        "_until_close",
        "_writable",
        "on_body",
        "started",
        "status",
        "uploading",
    )
    _tcp: asyncio.Transport
    _transport: asyncio.Transport
    _sink: Sink

    def __init__(self, route: RouteSettings, response_filter: ResponseFilter, pool: Pool) -> None:
        self._route = route
        self._filter = response_filter
        self._pool = pool
        self._body: list[bytes] = []
        self.on_body = self._body.append
        self._fields: list[Field] = []
        self._parser = HttpResponseParser(self)
        self._alarm = Alarm(self)
        self._done: asyncio.Future[Failure | None] | None = None
        self._writable: asyncio.Future[None] | None = None
        self._opened_at = self._heard_at = monotonic()
        self._framing_bytes = self.status = 0
        self._fault = ""
        self._reason = b""
        self._complete = True
        self._steady = self._paused = self._bodiless = self._keep_alive = self._until_close = False
        self._heard = self._between_chunks = self.started = self.uploading = False

    async def start_tls(self, context: ssl.SSLContext, host: str | None) -> None:
        """Reading is still paused below TLS: a paused TLS layer drops what it holds on a close."""
        loop = asyncio.get_running_loop()
        secured = await loop.start_tls(self._tcp, self, context, server_hostname=host)
        if not secured:
            raise ConnectionResetError("closed right after the TLS handshake")
        self._transport = secured

    def exchange(
        self, request: bytes, sink: Sink, head_only: bool, uploading: bool
    ) -> asyncio.Future[Failure | None]:
        """Sends `request` and pumps the response to `sink`. The result says how it ended."""
        self._done = done = asyncio.get_running_loop().create_future()
        self._sink = sink
        self._bodiless, self.uploading = head_only, uploading
        self._complete = self.started = False
        self._framing_bytes = self.status = 0
        self._heard_at = now = monotonic()
        self._alarm.no_later_than(now + self._route.first_byte_timeout)
        sink.attach(self)
        if self._tcp.is_closing():
            self.fail(Failure.of(Outcome.UPSTREAM_BROKE, "closed before the request"))
        else:
            self._transport.write(request)
        return done

    async def upload(self, piece: bytes, last: bool) -> None:
        """Sends more of the request, and waits until the upstream has room for the next piece."""
        if self._tcp.is_closing():
            return
        self._heard_at = monotonic()
        self.uploading = not last
        self._transport.write(piece)
        if self._writable and not last:
            await self._writable

    def data_received(self, data: bytes) -> None:
        # Most reads are one frame in one chunk, which leaves the parser just where it was.
        if self._between_chunks:
            line = SIZE_LINES[len(data)]
            if data.startswith(line) and data[-1] == _LF and data[-2] == _CR:
                self._heard = True
                return self._sink.send(data[len(line) : -2], data)
            self._between_chunks = False
        try:
            self._parser.feed_data(data)
        except (HttpParserError, HttpParserUpgrade) as error:
            self._steady, self._fault = False, f"malformed response ({type(error).__name__})"
        if self._steady and self._body:
            self._heard, self._between_chunks = True, ends_a_chunk(data, self._body[-1])
            self._sink.send(self._take_body())
        else:
            self._advance(len(data))

    def _take_body(self) -> bytes:
        body = b"".join(self._body)
        self._body.clear()
        return body

    def _advance(self, size: int) -> None:
        """Any read but a plain piece of body: the head, the end, bare framing or a fault."""
        if not self._done:
            return self._close()  # it spoke unasked
        body = self._take_body()
        if self.started:
            if body:
                self._sink.send(body)
            elif not self._complete:
                self._count_framing(size)
        elif self.status:
            self._start(body)
        else:
            self._count_framing(size)
        if self._complete:
            self._finish()
        elif self._fault:
            self.fail(Failure.of(Outcome.UPSTREAM_BROKE, self._fault))

    def _start(self, body: bytes) -> None:
        try:
            head = self._filter.apply(self.status, self._reason, self._fields)
        except Failure as failure:
            return self.fail(failure)
        if len(head.fields) > MAX_HEAD_SIZE:
            return self.fail(Failure.of(Outcome.UPSTREAM_BROKE, "headers too large"))
        if self._bodiless:
            # llhttp cannot be told that this answers HEAD, so the connection is not reused.
            body, self._complete, self._keep_alive = b"", True, False
        elif not self._keep_alive and head.length is None:
            names = [name.lower() for name, _ in self._fields]
            self._until_close = b"transfer-encoding" not in names
        self._fields.clear()
        self.started, self._steady = True, not self._complete
        if self._steady:
            self._heard = True
            self.check_deadlines(monotonic())
        self._sink.start(head, body, self._complete)

    def _count_framing(self, size: int) -> None:
        """Bounds what the parser may collect between two pieces of body: a head or trailers."""
        self._note_progress(monotonic())
        self._framing_bytes += size
        if self._framing_bytes > MAX_HEAD_SIZE:
            self._fault = "headers too large"

    def _note_progress(self, now: float) -> None:
        if self._heard:
            self._heard, self._heard_at, self._framing_bytes = False, now, 0

    # llhttp's callbacks. `on_body` is a list's `append`, which runs no Python.

    def on_message_begin(self) -> None:
        if self._complete:
            raise HttpParserError
        self._reason = b""
        self._fields.clear()

    def on_status(self, piece: bytes) -> None:
        self._reason += piece

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self.status:  # else a trailer
            self._fields.append((name, value))

    def on_headers_complete(self) -> None:
        status = self._parser.get_status_code()
        if status < 100 or status == 101:
            raise HttpParserError
        if status >= 200:  # interim responses are passed over
            self.status, self._keep_alive = status, self._parser.should_keep_alive()

    def on_message_complete(self) -> None:
        if self.status:
            self._complete, self._steady = True, False

    # How an exchange ends.

    def _finish(self) -> None:
        if not self._done:
            return
        reusable = self._keep_alive and not (self._fault or self.uploading or self._writable)
        self._settle(None)
        self._heard_at = now = monotonic()
        young = now - self._opened_at < REUSED_SECONDS
        if reusable and young and len(self._pool) < MAX_POOLED and not self._tcp.is_closing():
            self.resume()
            self._pool[self] = None
            self._alarm.no_later_than(now + POOLED_SECONDS)
        else:
            self._close()

    def fail(self, failure: Failure) -> None:
        if self._done:
            self._settle(failure)
            self._close()

    def _settle(self, result: Failure | None) -> None:
        assert self._done
        if not self._done.done():
            self._done.set_result(result)
        self._sink.attach(None)
        self._done = None
        self._steady = self._between_chunks = self._heard = False
        del self._sink

    def _close(self) -> None:
        self._pool.pop(self, None)
        self._tcp.abort()

    def check_deadlines(self, now: float) -> None:
        if not self._done:
            if self._alarm.passed(self._heard_at + POOLED_SECONDS, now):
                self._close()
            return
        if self._paused or (self.uploading and not self._writable):
            self._heard_at = now  # the wait is for the client, which has its own deadline
        if self.started:
            self._note_progress(now)
            self._alarm.no_later_than(now + self._route.idle_timeout / _LOOKS_PER_IDLE_TIMEOUT)
            if self._alarm.passed(self._heard_at + self._route.idle_timeout, now):
                self.fail(Failure.of(Outcome.UPSTREAM_STALLED, "idle_timeout"))
        elif self._alarm.passed(self._heard_at + self._route.first_byte_timeout, now):
            self.fail(Failure.of(Outcome.UPSTREAM_TIMEOUT, "first_byte_timeout"))

    # Source

    def pause(self) -> None:
        self._paused = True
        self._tcp.pause_reading()

    def resume(self) -> None:
        if self._paused:
            self._paused, self._heard_at = False, monotonic()
            self._tcp.resume_reading()

    def abandon(self, outcome: Outcome) -> None:
        self.fail(Failure.of(outcome))

    # asyncio.Protocol

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._tcp = self._transport = cast(asyncio.Transport, transport)

    def pause_writing(self) -> None:
        self._writable = asyncio.get_running_loop().create_future()

    def resume_writing(self) -> None:
        if self._writable and not self._writable.done():
            self._writable.set_result(None)
        self._writable = None

    def eof_received(self) -> None:
        self._pool.pop(self, None)
        # uvloop 0.22 reports a reset that comes right behind data as a plain end.
        if self._until_close and self._done and not was_reset(self._tcp):
            self._finish()
        self.fail(Failure.of(Outcome.UPSTREAM_BROKE, "closed early"))

    def connection_lost(self, exc: Exception | None) -> None:
        if self._done and exc:
            self._read_last_words()
        self.fail(Failure.of(Outcome.UPSTREAM_BROKE, type(exc).__name__ if exc else "closed early"))
        self._pool.pop(self, None)
        self._alarm.close()
        del self._parser  # it refers back to this object

    def _read_last_words(self) -> None:
        """An upstream that refuses an upload and closes fails the write before it is heard."""
        if self._transport is self._tcp and (sock := self._tcp.get_extra_info("socket")):
            with suppress(OSError):
                while self._done and (data := os.read(sock.fileno(), MAX_HEAD_SIZE)):
                    self.data_received(data)
