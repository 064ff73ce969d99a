"""A request's life, top to bottom. Read this first.

route → strip headers → authenticate → take a slot → mint and inject → open the upstream →
send headers → pump → release and record, once.
"""

from __future__ import annotations

from asyncio import CancelledError
from collections.abc import Awaitable
from contextlib import nullcontext
from time import monotonic

from aiohttp import web

from relay.auth.logins import Logins, authorize
from relay.auth.origins import Cors
from relay.auth.service_token import ServiceTokens
from relay.config.settings import OWN_PREFIX, Settings
from relay.errors import RETRY_SOON, Failure
from relay.limits import Limits
from relay.model import Identity, Outcome, Reply
from relay.own_paths import OwnPaths
from relay.process import Process
from relay.proxy.forwarded import TrustedProxies
from relay.proxy.response import Response
from relay.proxy.route import Route
from relay.proxy.scripted import play_probe
from relay.proxy.target import PrefixTable, split_target
from relay.proxy.upload import too_large
from relay.resume.run import Run
from relay.resume.runs import Runs
from relay.store.slots import Slot
from relay.store.values import StoreUnavailable
from relay.telemetry.log import describe, log_request

_OWN = OWN_PREFIX.encode()
_NO_RUN = nullcontext()


class Pipeline:
    """Everything that one version of the settings decides. A reload makes a new one."""

    def __init__(self, settings: Settings, process: Process, previous: Pipeline | None) -> None:
        server, store = settings.server, process.store
        self.logins: Logins = Logins(settings, store.values, previous.logins if previous else None)
        self._process = process
        self._tokens = ServiceTokens(settings.service_token)
        self._cors = Cors(server) if server.allowed_origins else None
        self._proxies = TrustedProxies(server.trusted_proxies)
        self._limits = Limits(settings.limits, store.slots) if settings.limits.any else None
        self._runs = Runs(settings.routes, store.logs)
        self._own_paths = OwnPaths(process, self.logins, self._runs, self._tokens.jwks)
        replaced = [b"traceparent"] if process.traces else []
        routes = [Route(*each, bool(self._cors), replaced) for each in settings.routes.items()]
        self._routes = PrefixTable({route.prefix: route for route in routes})
        process.metrics.add_routes(settings.routes)

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        process, response, failure = self._process, Response(request), None
        process.requests[response] = None
        if process.traces:
            process.traces.begin(request, response)
        try:
            try:
                await self._dispatch(request, response)
            except Failure as error:
                failure = error.with_traceback(None)
            except StoreUnavailable:
                failure = Failure("store_unavailable", "Try again soon.", fields=[RETRY_SOON])
            except Exception as error:
                failure = Failure.of(Outcome.INTERNAL, describe(error))
            return await response.finish(failure)
        except CancelledError:
            response.outcome = Outcome.SHUTDOWN
            raise
        finally:
            del process.requests[response]
            process.streams.pop(response, None)
            now = monotonic()
            log_request(response, failure, now)
            process.metrics.count(response, now)
            if process.traces:
                process.traces.end(response)

    def _dispatch(self, request: web.BaseRequest, response: Response) -> Awaitable[None]:
        if self._process.draining or response.connection.malformed:
            response.keep_alive = False
        if problem := response.connection.malformed:
            raise Failure("bad_request", problem)
        self._proxies.identify_client(request, response)
        response.path, query = split_target(request)
        if self._cors:
            response.fields = self._cors.fields(request)
            if preflight := self._cors.preflight(request):
                return _reply(response, preflight)
        route = self._routes.match(response.path)
        if response.path.startswith(_OWN):
            return self._own_paths.answer(request, response)
        if route is None:
            raise Failure("no_route", "No route has this path.")
        response.route = route.name
        response.heartbeat, response.stall_timeout = route.heartbeat, route.stall_timeout
        return self._relay(request, response, route, query)

    async def _relay(
        self, request: web.BaseRequest, response: Response, route: Route, query: bytes
    ) -> None:
        process, user, run, slot = self._process, None, None, None
        fields = route.filter.apply(request.raw_headers)

        if not route.public or fields.probe:
            response.identity = user = await self.logins.identify(request)
            if route.restricted:
                authorize(user, route.settings)
            if route.resume and (chat := self._runs.chat_action(response)):
                if response.method == "GET":
                    process.admit(response)
                return await self._runs.serve_chat(response, user, chat)

        process.admit_run(response)
        if fields.length and fields.length > route.max_body:
            raise too_large(route.settings)
        if fields.expects_continue:
            response.invite_body()
        if user and route.resume:
            run = await self._runs.prepare(request, response, user, fields)
        if user and self._limits:
            slot = await _take_slot(self._limits, user, run)

        async with run or _NO_RUN:
            try:
                if fields.probe:
                    return await play_probe(fields.probe, response)
                if run:
                    await run.register()
                fields.lines += b"%b%bX-Request-Id: %b\r\n%b" % (
                    self._tokens.fields(user, route.audience) if user else b"",
                    self._proxies.forwarded_lines(request, response, fields.host),
                    response.request_id.encode(),
                    process.traces.traceparent_line(response) if process.traces else b"",
                )
                await route.forward(request, response.path, query, fields, run or response)
            finally:
                # Before the run's end is known, so that whoever waits for that finds the slot free.
                if slot:
                    await process.store.slots.release(slot)


async def _reply(response: Response, reply: Reply) -> None:
    response.reply(reply)


async def _take_slot(limits: Limits, user: Identity, run: Run | None) -> Slot:
    try:
        return await limits.take(user)
    except Failure:
        # A chat's new message stops its earlier run, whose slot is then as good as free.
        if run and await run.replaces_a_run():
            return await limits.take(user, spare=1)
        raise
