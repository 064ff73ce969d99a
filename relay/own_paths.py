"""Everything under /_relay/."""

from dataclasses import dataclass

from aiohttp import web

from relay.auth.logins import Logins
from relay.config.settings import OWN_PREFIX
from relay.errors import Failure
from relay.model import Reply
from relay.process import Process, draining
from relay.proxy.response import Response
from relay.resume.runs import Runs

_JSON = (b"Content-Type", b"application/json")


@dataclass(frozen=True)
class OwnPaths:
    process: Process
    logins: Logins
    runs: Runs
    jwks: bytes

    async def answer(self, request: web.BaseRequest, response: Response) -> None:
        if sign_in := self.logins.paths.get(response.path):
            return response.reply(await sign_in(request))
        match response.method, *response.path[len(OWN_PREFIX) :].split(b"/", 1):
            case "GET" | "HEAD", b"readyz" if self.process.draining:
                raise draining()
            case "GET" | "HEAD", b"healthz" | b"readyz":
                response.reply(Reply(200, [_JSON], b'{"status":"ok"}'))
            case "GET" | "HEAD", b"jwks.json":
                response.reply(Reply(200, [_JSON], self.jwks))
            case "GET" | "DELETE", b"streams", bytes(stream_id):
                response.identity = user = await self.logins.identify(request)
                if response.method == "GET":
                    self.process.admit(response)
                await self.runs.serve_stream(request, response, user, stream_id)
            case _:
                raise Failure("no_route", "The relay has no such path, or not for this method.")
