"""Writing one response to its client: framing, heartbeats, back-pressure and the ending."""

import asyncio
from email.utils import formatdate
from http import HTTPStatus
from os import write
from random import randbytes
from time import monotonic
from typing import cast

import orjson
from aiohttp import HttpVersion11, web

from relay import sse
from relay.errors import Failure
from relay.model import Head, Outcome, Record, Reply, Source, header_lines
from relay.proxy.chunks import CHUNK, LAST_CHUNK
from relay.proxy.client import ClientConnection, Written
from relay.proxy.sockets import reset_on_close, unacknowledged

_KEEP_ALIVE, _CLOSE = Written(keep_alive=True), Written(keep_alive=False)
_NO_DESCRIPTOR = -1
_DEFAULT_STALL_TIMEOUT = 60.0


class Response(Record):
    """A Sink that ends at the client's socket, and keeps the record of what it sent."""

    __slots__ = (
        "_blocked_at",
        "_chunked",
        "_complete",
        "_descriptor",
        "_drained",
        "_modern",
        "_request",
        "_source",
        "_spoke_at",
        "_tail",
        "_unsent",
        "_until_close",
        "connection",
        "fields",
        "heartbeat",
        "keep_alive",
        "lost",
        "stall_timeout",
    )

    def __init__(self, request: web.BaseRequest) -> None:
        self.connection = connection = cast(ClientConnection, request.protocol)
        super().__init__(randbytes(16).hex(), request.method, connection.peer, monotonic())
        self.fields = b""
        """Header lines that this response carries whatever it turns out to be."""
        self.heartbeat: float | None = None
        self.stall_timeout = _DEFAULT_STALL_TIMEOUT
        self._request = request
        self._modern = request.version >= HttpVersion11
        self.keep_alive = self._modern and request.keep_alive
        self._source: Source | None = None
        self._drained: asyncio.Future[None] | None = None
        self._chunked = self._until_close = self._complete = False
        self._blocked_at = self._spoke_at = 0.0
        self._unsent = 0
        self._tail = b""  # the last bytes sent, kept only where there are heartbeats
        transport = connection.transport
        # Frames skip the transport while it is open and holds nothing. It closes the descriptor
        # only after `on_disconnect`, so no frame can reach whoever gets that number next.
        self._descriptor = connection.descriptor if transport else _NO_DESCRIPTOR
        self.lost = None if transport else Outcome.CLIENT_LEFT
        """Why nothing more can reach the client."""
        self.outcome = self.lost or Outcome.COMPLETED
        connection.begin(request, self)

    # Sink

    def attach(self, source: Source | None) -> None:
        self._source = source
        if source and self.lost:
            source.abandon(self.lost)

    def start(
        self, head: Head, body: bytes, complete: bool, preceding: bytes = sse.STREAM_START
    ) -> None:
        self.status, self._complete = head.status, complete
        self.headers_at = self.last_byte_at = now = monotonic()
        framing = b""
        if head.length is not None and head.status != 204:
            framing = b"Content-Length: %d\r\n" % head.length
        elif self.method == "HEAD" or head.status in (204, 304):
            pass
        elif self._modern:
            self._chunked, framing = True, b"Transfer-Encoding: chunked\r\n"
        elif not complete:
            self._reset_on_close(True)
        if not complete:
            self.connection.keep_alive(True)  # frees aiohttp's idle timer until the stream ends
        if not self.keep_alive:
            framing += b"Connection: close\r\n"
        if self.heartbeat and head.plain_events and not complete:
            self._tail = (preceding + body[-sse.TAIL_SIZE :])[-sse.TAIL_SIZE :]
            self.connection.alarm.no_later_than(now + self.heartbeat)
        if body:
            self.sent, self.first_byte_at, self.longest_gap = len(body), now, 0.0
            if self._chunked:
                body = CHUNK % (self.sent, body)
        self._write(
            b"HTTP/1.1 %d %b\r\n%b%bX-Request-Id: %b\r\nX-Accel-Buffering: no\r\n%b\r\n%b%b"
            % (
                head.status,
                head.reason,
                head.fields,
                self.fields,
                self.request_id.encode(),
                framing,
                body,
                LAST_CHUNK if complete and self._chunked else b"",
            )
        )

    def send(self, body: bytes, chunk: bytes | None = None) -> None:
        size = len(body)
        wire = (chunk or CHUNK % (size, body)) if self._chunked else body
        try:
            written = write(self._descriptor, wire)
        except OSError:
            written = 0
        if written != len(wire):  # the transport keeps the rest, or reports the error
            self._write(wire[written:])
        self.sent += size
        now = monotonic()
        if now - self.last_byte_at > self.longest_gap:
            self._note_gap(now)
        self.last_byte_at = now
        if self._tail:
            self._tail = body[-3:] if size >= 3 else (self._tail + body)[-3:]

    def _note_gap(self, now: float) -> None:
        if self.first_byte_at:
            self.longest_gap = now - self.last_byte_at
        else:
            self.first_byte_at, self.longest_gap = now, 0.0

    def _write(self, data: bytes) -> None:
        if not self.lost and (transport := self.connection.transport):
            transport.write(data)

    # The relay's own answers

    def invite_body(self) -> None:
        if self._modern:
            self._write(b"HTTP/1.1 100 Continue\r\n\r\n")

    def reply(self, reply: Reply) -> None:
        if not self._request.content.is_eof():
            self.keep_alive = False
        date = formatdate(usegmt=True).encode()
        fields = header_lines([*reply.fields, (b"Cache-Control", b"no-store"), (b"Date", date)])
        head = Head(reply.status, HTTPStatus(reply.status).phrase.encode(), fields, len(reply.body))
        self.start(head, b"" if self.method == "HEAD" else reply.body, complete=True)

    def _reply_with_problem(self, failure: Failure) -> None:
        problem = {
            "title": HTTPStatus(failure.status).phrase,
            "status": failure.status,
            "code": failure.code,
            "detail": failure.detail,
            "request_id": self.request_id,
        }
        fields = [
            (b"Content-Type", b"application/problem+json"),
            (
                b"Proxy-Status",
                f'relay; error={failure.proxy_error}; details="{failure.code}"'.encode(),
            ),
            *failure.fields,
        ]
        self.reply(Reply(failure.status, fields, orjson.dumps(problem)))

    # The ending

    async def finish(self, failure: Failure | None) -> Written:
        """Ends the response, cleanly or visibly not, once the kernel has taken every byte."""
        self._source, self._tail = None, b""
        if failure or self.detached:
            self.outcome = failure.outcome if failure else Outcome.COMPLETED
        if self.lost:
            return self._leave(_CLOSE)
        if failure and not self.status:
            self._reply_with_problem(failure)
        elif not failure and not self._complete:
            self._complete = True
            if self._chunked:
                self._write(LAST_CHUNK)
        if self._blocked_at:
            self._drained = asyncio.get_running_loop().create_future()
            await self._drained
        if self._complete and self.keep_alive:
            return self._leave(_KEEP_ALIVE)
        if self._until_close and not self._complete:
            await self._reset_once_delivered()
        elif self._until_close:
            self._reset_on_close(False)
        self.connection.finish_sending()
        return self._leave(_CLOSE)

    def _leave(self, written: Written) -> Written:
        self.connection.end()
        return written

    def _reset_on_close(self, reset: bool) -> None:
        """An HTTP/1.0 body ends where its connection does, so only a reset shows a cut."""
        self._until_close = True
        if transport := self.connection.transport:
            reset_on_close(transport, reset)

    async def _reset_once_delivered(self) -> None:
        """A reset drops what the kernel still holds, and no event says when that is nothing."""
        give_up_at = monotonic() + self.stall_timeout
        while transport := self.connection.transport:
            if not unacknowledged(transport) or monotonic() > give_up_at:
                transport.abort()
            await asyncio.sleep(0.01)

    def shut_down(self) -> None:
        if self._source:
            self._source.abandon(Outcome.SHUTDOWN)

    def drop(self, outcome: Outcome) -> None:
        """Gives the client up, and whatever it has not yet taken."""
        if transport := self.connection.transport:
            self._lose(outcome)
            transport.abort()

    def _lose(self, outcome: Outcome) -> None:
        if self.lost:
            return
        if (self._blocked_at or not self.status) and self.outcome is Outcome.COMPLETED:
            self.outcome = outcome  # else it has had every byte so far, and its source decides
        self.lost, self._blocked_at = outcome, 0.0
        self._descriptor = _NO_DESCRIPTOR
        if self._source:
            self._source.abandon(outcome)
        self._wake()

    def _wake(self) -> None:
        if self._drained and not self._drained.done():
            self._drained.set_result(None)

    # Listener

    def on_blocked(self) -> None:
        self._descriptor = _NO_DESCRIPTOR
        self._blocked_at, self._unsent = monotonic(), self._buffered()
        self.connection.alarm.no_later_than(self._blocked_at + self.stall_timeout)
        if self._source:
            self._source.pause()

    def on_drained(self) -> None:
        if self.lost:
            return
        self._blocked_at, self._descriptor = 0.0, self.connection.descriptor
        if self._source:
            self._source.resume()
        self._wake()

    def on_disconnect(self) -> None:
        self._lose(Outcome.CLIENT_LEFT)

    def check_deadlines(self, now: float) -> None:
        alarm = self.connection.alarm
        if self._blocked_at:
            unsent = self._buffered()
            if unsent < self._unsent:
                self._blocked_at = now  # slow, but reading
            self._unsent = unsent
            if alarm.passed(self._blocked_at + self.stall_timeout, now):
                return self.drop(Outcome.CLIENT_STALLED)
            alarm.no_later_than(now + self.stall_timeout / 4)
        if self.heartbeat and self._tail:
            quiet_since = max(self.last_byte_at, self._spoke_at)
            if alarm.passed(quiet_since + self.heartbeat, now):
                self._spoke_at = now
                alarm.no_later_than(now + self.heartbeat)
                if sse.between_events(self._tail) and not self._blocked_at:
                    beat = sse.HEARTBEAT
                    self._write(CHUNK % (len(beat), beat) if self._chunked else beat)

    def _buffered(self) -> int:
        transport = self.connection.transport
        return transport.get_write_buffer_size() + unacknowledged(transport) if transport else 0
