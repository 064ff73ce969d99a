"""Plays a probe's script to a client, by the same path as an upstream's stream."""

import asyncio

from relay import probe
from relay.errors import Failure
from relay.model import Head, Outcome, header_lines
from relay.proxy.response import Response


class _Player:
    """A Source that need not pause: a whole script is small."""

    def __init__(self) -> None:
        self.abandoned: asyncio.Future[Outcome] = asyncio.get_running_loop().create_future()

    def pause(self) -> None:
        pass

    def resume(self) -> None:
        pass

    def abandon(self, outcome: Outcome) -> None:
        if not self.abandoned.done():
            self.abandoned.set_result(outcome)


async def play_probe(header_value: bytes, response: Response) -> None:
    try:
        script = probe.script(header_value.decode("latin-1"))
    except ValueError as error:
        raise Failure("bad_request", str(error)) from None
    fields = header_lines([*script.headers, (b"Cache-Control", b"private, no-store, no-transform")])
    head_only = response.method == "HEAD"
    response.attach(player := _Player())
    response.start(Head(200, b"OK", fields, plain_events=True), b"", complete=head_only)
    for wait, frame in () if head_only else script.steps:
        await asyncio.wait([player.abandoned], timeout=wait)
        if player.abandoned.done():
            raise Failure.of(player.abandoned.result())
        response.send(frame)
    if script.cut:
        raise Failure.of(Outcome.STOPPED, "the probe asked for a cut")
