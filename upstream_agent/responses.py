"""Reading a request and writing its response, on aiohttp."""

import json
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing, suppress
from typing import Any

from aiohttp import web

from upstream_agent.encoding import to_json

MAX_BODY = 8 * 2**20


class Refused(Exception):
    """A request that gets a problem document instead of a stream."""

    def __init__(self, status: int, code: str, detail: str) -> None:
        super().__init__(detail)
        self.status, self.code = status, code

    def response(self) -> web.Response:
        headers = {}
        if self.status == 401:
            headers["WWW-Authenticate"] = "Bearer"
        elif self.status in (429, 503):
            headers["Retry-After"] = "1"
        return web.Response(
            status=self.status,
            headers=headers,
            content_type="application/problem+json",
            text=to_json({"status": self.status, "code": self.code, "detail": str(self)}),
        )


async def read_object(request: web.Request) -> dict[str, Any]:
    """The JSON object in the body; no body is an empty object."""
    try:
        body = json.loads(await request.read() or "{}")
    except web.HTTPRequestEntityTooLarge:
        raise Refused(413, "too_large", f"The body is over {MAX_BODY >> 20} MiB.") from None
    except (ValueError, RecursionError, web.RequestPayloadError):
        body = None
    if not isinstance(body, dict):
        raise Refused(400, "bad_request", "The body must be a JSON object.")
    return body


async def stream(
    request: web.Request, chunks: AsyncGenerator[bytes, None], headers: Mapping[str, str]
) -> web.StreamResponse:
    """Write each chunk as it comes. When the client leaves, `chunks` is closed."""
    response = web.StreamResponse(headers=headers)
    with suppress(ConnectionError):
        async with aclosing(chunks):
            await response.prepare(request)
            async for chunk in chunks:
                await response.write(chunk)
    return response
