"""Reading a request's body, within its limits of size and time."""

import asyncio
from collections.abc import AsyncIterator
from time import monotonic

from aiohttp import StreamReader, web

from relay.config.settings import RouteSettings
from relay.errors import Failure
from relay.model import Outcome

MIN_BYTES_PER_SECOND = 500


def too_large(route: RouteSettings) -> Failure:
    return Failure("too_large", f"The body is over this route's limit of {route.max_body:d} bytes.")


def arrived_body(content: StreamReader, route: RouteSettings) -> bytes | None:
    """The whole body, if it is here already, as most are."""
    if not content.is_eof():
        return None
    if content.exception():
        raise Failure.of(Outcome.CLIENT_LEFT)
    body = content.read_nowait()
    if len(body) > route.max_body:
        raise too_large(route)
    return body


async def body_pieces(content: StreamReader, route: RouteSettings) -> AsyncIterator[bytes]:
    """Waiting uses up the client's time and bytes earn it back, so a dribble ends too."""
    size, patience = 0, route.client_stall_timeout
    while not content.at_eof():
        asked_at = monotonic()
        try:
            async with asyncio.timeout(patience):
                piece = await content.readany()
        except TimeoutError:
            raise Failure.of(Outcome.CLIENT_STALLED, "the upload stalled") from None
        except web.RequestPayloadError:
            raise Failure("bad_request", "The body's chunked encoding is malformed.") from None
        except OSError:
            raise Failure.of(Outcome.CLIENT_LEFT) from None
        size += len(piece)
        if size > route.max_body:
            raise too_large(route)
        earned = len(piece) / MIN_BYTES_PER_SECOND - (monotonic() - asked_at)
        patience = min(route.client_stall_timeout, patience + earned)
        if piece:
            yield piece
