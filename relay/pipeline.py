"""A request's life, top to bottom. Read this first.

route → authenticate → strip headers → take a slot → mint and inject → open the upstream →
send headers → pump → release and record, once.
"""

from __future__ import annotations

from asyncio import CancelledError
from dataclasses import dataclass, field
from time import monotonic
from typing import TYPE_CHECKING

from aiohttp import web

from relay.auth.logins import Logins, authorize
from relay.auth.origins import Cors
from relay.auth.service_token import ServiceTokens
from relay.config.settings import OWN_PREFIX, Settings
from relay.errors import Failure
from relay.limits import Limits
from relay.model import Identity, Outcome, Reply
from relay.proxy.forwarded import TrustedProxies
from relay.proxy.request_fields import RequestFields
from relay.proxy.response import Response
from relay.proxy.route import Route
from relay.proxy.scripted import play_probe
from relay.proxy.target import PrefixTable, split_target
from relay.proxy.upload import too_large
from relay.resume.run import Run
from relay.resume.runs import Runs
from relay.store.open import Store
from relay.store.slots import Slot
from relay.store.values import StoreUnavailable
from relay.telemetry.log import describe, log_request
from relay.telemetry.metrics import Metrics

if TYPE_CHECKING:
    from relay.telemetry.traces import Traces

_OWN = OWN_PREFIX.encode()
_STREAMS = _OWN + b"streams/"
_JSON = (b"Content-Type", b"application/json")
_RETRY_SOON = (b"Retry-After", b"1")


@dataclass
class Process:
    """What a worker keeps when its settings are loaded again."""

    store: Store
    traces: Traces | None
    metrics: Metrics = field(default_factory=Metrics)
    requests: set[Response] = field(default_factory=set)
    streams: set[Response] = field(default_factory=set)
    """The requests that count against `max_streams`."""
    max_streams: int = 0
    draining: bool = False
    port_is_open: bool = True
    """Once it is not, a request that was on its way is served: no proxy would send it elsewhere."""


class Pipeline:
    def __init__(self, settings: Settings, process: Process, previous: Pipeline | None) -> None:
        server, store = settings.server, process.store
        self.logins: Logins = Logins(settings, store.values, previous.logins if previous else None)
        self._process = process
        self._tokens = ServiceTokens(settings.service_token)
        self._cors = Cors(server) if server.allowed_origins else None
        self._proxies = TrustedProxies(server.trusted_proxies)
        self._limits = Limits(settings.limits, store.slots) if settings.limits.any else None
        self._runs = Runs(settings.routes, store.logs)
        replaced = [b"traceparent"] if process.traces else []
        routes = [Route(*each, bool(self._cors), replaced) for each in settings.routes.items()]
        self._routes = PrefixTable({route.prefix: route for route in routes})
        process.metrics.add_routes(settings.routes)

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        process, response, failure = self._process, Response(request), None
        process.requests.add(response)
        if process.traces:
            process.traces.begin(request, response)
        try:
            try:
                await self._answer(request, response)
            except Failure as error:
                failure = error.with_traceback(None)
            except StoreUnavailable:
                failure = Failure("store_unavailable", "Try again soon.", fields=[_RETRY_SOON])
            except Exception as error:
                failure = Failure.of(Outcome.INTERNAL, describe(error))
            return await response.finish(failure)
        except CancelledError:
            response.outcome = Outcome.SHUTDOWN
            raise
        finally:
            process.requests.discard(response)
            process.streams.discard(response)
            now = monotonic()
            log_request(response, failure, now)
            process.metrics.count(response, now)
            if process.traces:
                process.traces.end(response)

    async def _answer(self, request: web.BaseRequest, response: Response) -> None:
        if problem := response.connection.malformed:
            response.keep_alive = False
            raise Failure("bad_request", problem)
        if self._process.draining:
            response.keep_alive = False
        self._proxies.identify_client(request, response)
        if self._cors:
            response.fields = self._cors.fields(request)
            if preflight := self._cors.preflight(request):
                return response.reply(preflight)
        response.path, query = split_target(request)
        route = self._routes.match(response.path)
        if response.path.startswith(_OWN):
            return await self._answer_own_path(request, response)
        if route is None:
            raise Failure("no_route", "No route has this path.")

        settings, user = route.settings, None
        response.route = route.name
        response.heartbeat, response.stall_timeout = route.heartbeat, route.stall_timeout
        fields = route.filter.apply(request.raw_headers)
        if not route.public:
            response.identity = user = await self.logins.identify(request)
            if route.restricted:
                authorize(user, settings)
            if route.resume and (
                chat := self._runs.chat_paths.action(request.method, response.path)
            ):
                if request.method == "GET":
                    self._admit(response)
                return await self._runs.serve_chat(response, user, chat)

        if self._process.draining and self._process.port_is_open:
            raise Failure("draining", "This relay is shutting down.", fields=[_RETRY_SOON])
        self._admit(response)
        if fields.length and fields.length > settings.max_body:
            raise too_large(settings)
        if fields.expects_continue:
            response.invite_body()
        if user and route.resume and not fields.probe and request.method not in ("HEAD", "OPTIONS"):
            run = await self._runs.prepare(request, response, user, fields)
            async with run:
                return await self._relay(request, response, route, query, fields, run)
        await self._relay(request, response, route, query, fields, None)

    async def _relay(
        self,
        request: web.BaseRequest,
        response: Response,
        route: Route,
        query: bytes,
        fields: RequestFields,
        run: Run | None,
    ) -> None:
        user, limits = response.identity, self._limits
        slot = await _take_slot(limits, user, run) if limits and user else None
        try:
            if user and fields.probe:
                return await play_probe(fields.probe, response)
            if run:
                await run.register()
            fields.lines += b"%b%bX-Request-Id: %b\r\n%b" % (
                self._tokens.fields(user, route.audience) if user else b"",
                self._proxies.forwarded_lines(request, response, fields.host),
                response.request_id.encode(),
                self._process.traces.traceparent_line(response) if self._process.traces else b"",
            )
            await route.forward(request, response.path, query, fields, run or response)
        finally:
            if limits and slot:
                await limits.release(slot)

    def _admit(self, response: Response) -> None:
        streams = self._process.streams
        if len(streams) >= self._process.max_streams:
            response.keep_alive = False
            raise Failure(
                "overloaded", "The relay is full.", cause="max_streams", fields=[_RETRY_SOON]
            )
        streams.add(response)

    async def _answer_own_path(self, request: web.BaseRequest, response: Response) -> None:
        path, method = response.path, request.method
        if sign_in := self.logins.paths.get(path):
            return response.reply(await sign_in(request))
        if path.startswith(_STREAMS) and method in ("GET", "DELETE"):
            response.identity = user = await self.logins.identify(request)
            if method == "GET":
                self._admit(response)
            return await self._runs.serve_stream(request, response, user, path[len(_STREAMS) :])
        match path.removeprefix(_OWN) if method in ("GET", "HEAD") else None:
            case b"readyz" if self._process.draining:
                raise Failure("draining", "This relay is shutting down.")
            case b"healthz" | b"readyz":
                response.reply(Reply(200, [_JSON], b'{"status":"ok"}'))
            case b"jwks.json":
                response.reply(Reply(200, [_JSON], self._tokens.jwks))
            case _:
                raise Failure("no_route", "The relay has no such path, or not for this method.")


async def _take_slot(limits: Limits, user: Identity, run: Run | None) -> Slot:
    try:
        return await limits.take(user)
    except Failure:
        # A chat's new message stops its earlier run, whose slot is then as good as free.
        if run and await run.replaces_a_run():
            return await limits.take(user, spare=1)
        raise
