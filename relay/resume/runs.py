"""The requests that start, replay and stop resumable runs."""

import re
from collections.abc import Mapping

from aiohttp import web

from relay import sse
from relay.config.settings import RouteSettings
from relay.errors import Failure
from relay.model import Identity, Outcome, Reply
from relay.proxy.request_fields import RequestFields
from relay.proxy.response import Response
from relay.proxy.upload import arrived_body, body_pieces
from relay.resume.chat import ChatPaths, chat_key, owner_key, posted_chat_id
from relay.resume.replay import Replay, gone
from relay.resume.run import Run, settle_once_seen
from relay.store.log import Log
from relay.store.logs import STREAM_ID_SIZE, Logs

MAX_ARRIVING_CHAT_BYTES = 256 * 2**20
_LONGEST_EVENT = 2**18  # of those that are waited for while half stored
_is_stream_id = re.compile(rb"[0-9a-f]{%d}" % STREAM_ID_SIZE).fullmatch
_is_offset = re.compile(r"[0-9]{1,18}").fullmatch
_NO_CONTENT = Reply(204)


class Runs:
    def __init__(self, routes: Mapping[str, RouteSettings], logs: Logs) -> None:
        self._routes = routes
        self._logs = logs
        self._chat_paths = ChatPaths(path for route in routes.values() for path in route.chat_paths)
        self._arriving = 0

    def chat_action(self, response: Response) -> tuple[bytes, str] | None:
        return self._chat_paths.action(response.method, response.path)

    async def prepare(
        self, request: web.BaseRequest, response: Response, user: Identity, fields: RequestFields
    ) -> Run | None:
        if fields.probe or response.method in ("HEAD", "OPTIONS"):
            return None
        route = self._routes[response.route]
        log = self._logs.new(owner_key(user))
        log.route, log.retention = response.route, route.resume_retention
        if chat_path := self._chat_paths.posted_to(response.method, response.path):
            fields.body = await self._read_body(request, route)
            if chat_id := posted_chat_id(fields.body):
                log.chat = chat_key(log.owner, chat_path, chat_id)
        return Run(response, route, self._logs, log)

    async def _read_body(self, request: web.BaseRequest, route: RouteSettings) -> bytes:
        if (arrived := arrived_body(request.content, route)) is not None:
            return arrived
        body = bytearray()
        try:
            async for piece in body_pieces(request.content, route):
                body += piece
                self._arriving += len(piece)
                if self._arriving > MAX_ARRIVING_CHAT_BYTES:
                    raise Failure("overloaded", "Too many large messages are arriving at once.")
            return bytes(body)
        finally:
            self._arriving -= len(body)

    async def serve_chat(self, response: Response, user: Identity, chat: tuple[bytes, str]) -> None:
        owner = owner_key(user)
        log = await self._logs.find_chat(owner, chat_key(owner, *chat))
        if log and response.method == "GET":
            try:
                await self._replay(log, 0, response)
            finally:
                if log.ending and response.sent == log.size and not response.lost:
                    await settle_once_seen(self._logs, log)
            return
        if log:
            await self._logs.stop(log)
        response.reply(_NO_CONTENT)

    async def serve_stream(
        self, request: web.BaseRequest, response: Response, user: Identity, stream_id: bytes
    ) -> None:
        log = _is_stream_id(stream_id) and await self._logs.find(
            owner_key(user), stream_id.decode()
        )
        if not log:
            raise Failure("no_stream", "There is no such stream, or it has expired.")
        response.route = log.route
        if response.method == "DELETE":
            await self._logs.stop(log)
            return response.reply(_NO_CONTENT)
        # EventSource reconnects to the URL that it was given, so its header is the newer word.
        if event_id := request.headers.get("Last-Event-ID"):
            offset = await self._offset_after(log, event_id.encode(errors="surrogateescape"))
            if offset == log.size and log.ending is Outcome.COMPLETED:
                return response.reply(_NO_CONTENT)  # the one answer that makes it stop
        else:
            offset = await self._checked_offset(log, request.query.get("offset", "0"))
        await self._replay(log, offset, response)

    async def _offset_after(self, log: Log, event_id: bytes) -> int:
        offset = sse.after_event(log.data, event_id)
        if offset is None and not (log.ending or log.dropped):
            recent = max(0, log.size - _LONGEST_EVENT)
            await log.wait(
                lambda: log.ending or sse.after_event(log.data[recent:], event_id), self._logs.lag
            )
            offset = sse.after_event(log.data, event_id)
        if offset is None:
            raise gone() if log.dropped else Failure("stream_gone", "No event has that id.")
        return offset

    async def _checked_offset(self, log: Log, text: str) -> int:
        if not _is_offset(text):
            raise Failure("bad_request", "offset must be a number of bytes, from 0.")
        offset = int(text)
        if offset > log.size:
            await log.wait(lambda: log.ending or log.dropped or offset <= log.size, self._logs.lag)
        if offset > log.size and not log.dropped:
            raise Failure(
                "bad_request",
                f"offset is past the {log.size} bytes stored. Heartbeats do not count.",
            )
        return offset

    async def _replay(self, log: Log, offset: int, response: Response) -> None:
        if route := self._routes.get(log.route):
            response.heartbeat, response.stall_timeout = route.heartbeat, route.client_stall_timeout
        response.resumed = True
        await Replay(log, offset, response).run()
